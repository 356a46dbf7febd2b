/* A GGUF as `info` lists it. */
#include <math.h>

#include "base/checked.h"
#include "format/limits.h"
#include "source/gguf/source.h"
#include "source/roles.h"

/* What a file that does not open as a model says of its sizes, under a config's keys. */
static npk_json *stated_dims(const npk_gguf *gguf)
{
    static const char *const sizes[][2] = {
        {"hidden_size", "embedding_length"},
        {"intermediate_size", "feed_forward_length"},
        {"num_hidden_layers", "block_count"},
        {"num_attention_heads", "attention.head_count"},
        {"num_key_value_heads", "attention.head_count_kv"},
        {"head_dim", "attention.key_length"},
        {"vocab_size", "vocab_size"},
        {"rope_theta", "rope.freq_base"},
    };
    npk_json *dims = npk_json_object();
    const char *architecture = npk_gguf_get_string(gguf, "general.architecture", NULL);
    for (size_t i = 0; architecture && i < NPK_COUNT(sizes); i++) {
        char key[NPK_MAX_NAME_BYTES + 1];
        snprintf(key, sizeof key, "%s.%s", architecture, sizes[i][1]);
        double value = npk_gguf_get_real(gguf, key, NAN);
        if (fabs(value) < 1e15)
            npk_json_put(dims, sizes[i][0],
                         value == floor(value) ? npk_json_int((int64_t)value)
                                               : npk_json_real(value, 7));
    }
    const npk_gguf_tensor *embedding = npk_gguf_find_tensor(gguf, "token_embd.weight");
    if (embedding)
        npk_json_put_int(dims, "vocab_size", embedding->dims[1]);
    if (architecture)
        npk_json_put_string(dims, "model_type", architecture);
    return dims;
}

static void describe_header(npk_json *section, const npk_gguf *gguf)
{
    static const char *const keys[][2] = {{"architecture", "general.architecture"},
                                          {"name", "general.name"},
                                          {"tokenizer", "tokenizer.ggml.model"}};

    npk_json_put_int(section, "version", gguf->version);
    npk_json_put_int(section, "alignment", gguf->alignment);
    npk_json_put_int(section, "keys", gguf->values.count);
    for (size_t i = 0; i < NPK_COUNT(keys); i++) {
        const char *text = npk_gguf_get_string(gguf, keys[i][1], NULL);
        if (text)
            npk_json_put(section, keys[i][0], npk_json_stringf("%.*s", NPK_MAX_NAME_BYTES, text));
        else
            npk_json_put_null(section, keys[i][0]);
    }
}

static npk_status list_tensors(npk_listing *listing, const npk_gguf *gguf, npk_error *err)
{
    NPK_TRY(npk_listing_reserve(listing, gguf->tensor_count, err));
    for (size_t i = 0; i < listing->count; i++) {
        const npk_gguf_tensor *tensor = &gguf->tensors[i];
        npk_listed *item = &listing->items[i];
        *item = (npk_listed){.stored = {.name = tensor->name,
                                        .dtype = tensor->type_name,
                                        .rank = tensor->rank,
                                        .file = tensor->file,
                                        .offset = tensor->offset,
                                        .size = tensor->size},
                             .role = npk_source_role_of(tensor->name),
                             .kind = tensor->type_name,
                             .weights = tensor->weights,
                             .block_weights = tensor->block_weights,
                             .block_bytes = tensor->block_bytes};
        for (uint32_t axis = 0; axis < tensor->rank; axis++)
            item->stored.shape[axis] = tensor->dims[tensor->rank - 1 - axis];
    }
    return NPK_OK;
}

npk_status npk_gguf_list(npk_listing *listing, const npk_input *input, const npk_model *model,
                         npk_error *err)
{
    npk_gguf *opened = NULL;
    if (!model) {
        int group = listing->job->options.q2_0_group;
        NPK_TRY(npk_gguf_open(&listing->arena, input->file.text, group ? group : NPK_GGUF_ANY_GROUP,
                              &opened, err));
        npk_json *stated = stated_dims(opened);
        NPK_TRY(npk_json_own(&listing->arena, stated, err));
        listing->stated = stated;
        if (opened->q2_0_undecided)
            npk_notice(listing->job, "type 42 is listed as if it had groups of 128");
    }
    const npk_gguf *gguf = model ? model->gguf : opened;
    NPK_TRY(list_tensors(listing, gguf, err));
    describe_header(listing->section, gguf);
    listing->section_key = "gguf";
    listing->files = &gguf->files;
    listing->config = model ? model->config : NULL;
    return NPK_OK;
}
