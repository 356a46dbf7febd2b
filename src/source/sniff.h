/* What a path holds, judged by its bytes and not by its extension. */
#ifndef NPK_SOURCE_SNIFF_H
#define NPK_SOURCE_SNIFF_H

#include "base/path.h"

typedef enum {
    NPK_INPUT_GGUF,             /* a file, or a folder that holds one model's GGUF */
    NPK_INPUT_SAFETENSORS_FILE, /* without chunks */
    NPK_INPUT_HF_FOLDER,
    NPK_INPUT_Q4NX_FILE, /* the same framing, with chunks or with nothing in it */
    NPK_INPUT_Q4NX_DIR,
    NPK_INPUT_RYZEN_PACK /* a folder with an ONNX graph, or that graph */
} npk_input_kind;

typedef struct {
    npk_input_kind kind;
    npk_path file; /* the GGUF, safetensors file, container or graph; "" for a folder without one */
    npk_path dir;  /* the folder given, or else the file's, found without following links */
} npk_input;

/* A path that does not exist is NPK_ERR_SYSTEM. What we cannot read is refused with a sentence
 * that says what it is instead, and what to use. */
npk_status npk_sniff(const char *path, npk_input *input, npk_error *err);

#endif
