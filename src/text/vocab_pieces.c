/* A SentencePiece tokenizer.model. It is a protobuf message, of which these fields are read:
 *
 *     1 pieces        1 text, 3 type
 *     2 trainer_spec  3 model_type, 40 unk_id */
#include "base/checked.h"
#include "text/vocab.h"

enum { VARINT, FIXED_64, BYTES, FIXED_32 = 5 };
enum { UNIGRAM = 1, BPE };

typedef struct {
    const uint8_t *at, *end;
} message;

typedef struct {
    uint64_t number, value; /* the value of a varint */
    message bytes;
} field;

static bool read_varint(message *m, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64 && m->at < m->end; shift += 7) {
        *value |= (uint64_t)(*m->at & 0x7F) << shift;
        if (*m->at++ < 0x80)
            return true;
    }
    return false;
}

static npk_status next_field(const npk_vocab *vocab, message *m, field *f, npk_error *err)
{
    uint64_t key, size = 0;
    *f = (field){0};
    bool sound = read_varint(m, &key);
    if (key % 8 == VARINT)
        sound = sound && read_varint(m, &f->value);
    else if (key % 8 == BYTES)
        sound = sound && read_varint(m, &size);
    else
        sound = sound && (size = key % 8 == FIXED_32 ? 4 : key % 8 == FIXED_64 ? 8 : 0);
    if (!sound || size > (uint64_t)(m->end - m->at))
        return npk_refuse(err, "%s is cut short, or is not a SentencePiece model", vocab->file);
    f->number = key / 8;
    f->bytes = (message){m->at, m->at + size};
    m->at += size;
    return NPK_OK;
}

static npk_status read_piece(npk_vocab *vocab, message piece, npk_error *err)
{
    message text = {piece.at, piece.at};
    uint64_t type = 1;
    for (field f; piece.at < piece.end;) {
        NPK_TRY(next_field(vocab, &piece, &f, err));
        text = f.number == 1 ? f.bytes : text;
        type = f.number == 3 ? f.value : type;
    }
    size_t length = (size_t)(text.end - text.at);
    return npk_vocab_put(vocab, (int64_t)vocab->count,
                         npk_arena_copy(vocab->arena, (const char *)text.at, length), length,
                         npk_token_flags((int64_t)NPK_MIN(type, 255)), err);
}

npk_status npk_vocab_read_pieces(npk_vocab *vocab, const void *data, size_t size, npk_error *err)
{
    uint64_t kind = UNIGRAM, unknown = 0;
    field f, setting;
    for (message all = {data, (const uint8_t *)data + size}; all.at < all.end;) {
        NPK_TRY(next_field(vocab, &all, &f, err));
        if (f.number == 1)
            NPK_TRY(read_piece(vocab, f.bytes, err));
        while (f.number == 2 && f.bytes.at < f.bytes.end) {
            NPK_TRY(next_field(vocab, &f.bytes, &setting, err));
            kind = setting.number == 3 ? setting.value : kind;
            unknown = setting.number == 40 ? setting.value : unknown;
        }
    }
    if (kind != BPE || !vocab->count)
        return npk_refuse(err,
                          "%s is cut short, or is a SentencePiece model of another kind than BPE; "
                          "save the tokenizer with transformers, to get a tokenizer.json",
                          vocab->file);
    vocab->unknown = unknown < vocab->count ? (int64_t)unknown : -1;
    return NPK_OK;
}
