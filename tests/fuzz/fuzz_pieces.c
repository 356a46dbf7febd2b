/* The input is a SentencePiece tokenizer.model. What is built from it must be JSON. */
#include "harness.h"
#include "text/vocab.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    npk_arena arena = {0};
    npk_notes mended = {0};
    npk_vocab vocab = {.arena = &arena, .mended = &mended, .file = "tokenizer.model"};
    npk_text written = {0};
    npk_error err;
    if (fuzz_accepted(npk_vocab_read_pieces(&vocab, data, size, &err), &err) &&
        fuzz_accepted(npk_vocab_write(&vocab, &written, NULL, &err), &err)) {
        /* Scanned, as every vocabulary is: a token may hold a NUL, which a tree's key cannot. */
        npk_json_scanner scanner = npk_json_scan(written.data, written.length, "built");
        fuzz_require(npk_json_skip(&scanner, NULL, &err) == NPK_OK &&
                     npk_json_scan_end(&scanner, &err) == NPK_OK);
    }
    npk_text_free(&written);
    npk_notes_free(&mended);
    npk_arena_free(&arena);
    return 0;
}
