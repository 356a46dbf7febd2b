/* The tokens are the 256 bytes, then words of two letters, three and so on, then three control
 * tokens. A word may start with a space, and is the merge of a shorter one with its last letter. */
#include <stdio.h>

#include "base/checked.h"
#include "command/lab/sample_model.h"

enum { BYTES = 256, LETTERS = 26, TYPE_NORMAL = 1, TYPE_CONTROL = 3 };

static const char *const controls[] = {"<|endoftext|>", "<|im_start|>", "<|im_end|>"};

static const char chat_template[] =
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

typedef struct {
    char text[16];
} spelling;

/* Byte-level BPE spells the bytes that do not print as U+0100 and up, in order. */
static spelling spell_byte(unsigned byte)
{
    unsigned point = byte;
    if (byte <= ' ')
        point = 0x100 + byte;
    else if (byte >= 0x7F && byte <= 0xA0)
        point = 0x121 + byte - 0x7F;
    else if (byte == 0xAD)
        point = 0x143;
    if (point < 0x80)
        return (spelling){{(char)point}};
    return (spelling){{(char)(0xC0 | point >> 6), (char)(0x80 | (point & 0x3F))}};
}

/* Word `index`, with `joint` before its last letter. */
static spelling spell_word(uint32_t index, const char *joint)
{
    uint32_t tail = 1;
    for (uint32_t words = (LETTERS + 1) * LETTERS; index >= words; words *= LETTERS, tail++)
        index -= words;
    char letters[8] = {0};
    for (uint32_t i = tail; i-- > 0; index /= LETTERS)
        letters[i] = (char)('a' + index % LETTERS);
    spelling word;
    snprintf(word.text, sizeof word.text, "%.2s%.*s%.1s%c",
             spell_byte(index ? 'a' + index - 1 : ' ').text, (int)tail - 1, letters, joint,
             letters[tail - 1]);
    return word;
}

void npk_sample_put_tokenizer(npk_gguf_writer *writer, uint32_t count)
{
    uint32_t first_control = count - (uint32_t)NPK_COUNT(controls), words = first_control - BYTES;
    npk_gguf_put_string(writer, "tokenizer.ggml.model", "gpt2");
    npk_gguf_put_string(writer, "tokenizer.ggml.pre", "qwen2");

    npk_gguf_put_array(writer, "tokenizer.ggml.tokens", NPK_GGUF_STRING, count);
    for (unsigned byte = 0; byte < BYTES; byte++)
        npk_gguf_push_string(writer, spell_byte(byte).text);
    for (uint32_t word = 0; word < words; word++)
        npk_gguf_push_string(writer, spell_word(word, "").text);
    for (size_t i = 0; i < NPK_COUNT(controls); i++)
        npk_gguf_push_string(writer, controls[i]);

    npk_gguf_put_array(writer, "tokenizer.ggml.token_type", NPK_GGUF_I32, count);
    for (uint32_t id = 0; id < count; id++)
        npk_gguf_push_i32(writer, id < first_control ? TYPE_NORMAL : TYPE_CONTROL);
    npk_gguf_put_array(writer, "tokenizer.ggml.merges", NPK_GGUF_STRING, words);
    for (uint32_t word = 0; word < words; word++)
        npk_gguf_push_string(writer, spell_word(word, " ").text);

    npk_gguf_put_u32(writer, "tokenizer.ggml.bos_token_id", first_control);
    npk_gguf_put_u32(writer, "tokenizer.ggml.padding_token_id", first_control);
    npk_gguf_put_u32(writer, "tokenizer.ggml.eos_token_id", count - 1);
    npk_gguf_put_bool(writer, "tokenizer.ggml.add_bos_token", false);
    npk_gguf_put_string(writer, "tokenizer.chat_template", chat_template);
}
