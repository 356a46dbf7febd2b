/* A pack as a model: the steps in order, and the config that an import writes. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/files.h"
#include "base/half.h"
#include "model/family.h"
#include "model/rope_tensors.h"
#include "source/ryzen/pack.h"

static npk_status find_files(npk_ryzen_pack *pack)
{
    const npk_input *input = &pack->model->input;
    npk_path name;
    pack->dir = pack->model->dir = input->dir.text;
    if (!input->is_folder) {
        NPK_TRY(npk_path_name(&name, input->file.text, pack->err));
        pack->graph_name = npk_arena_printf(pack->arena, "%s", name.text);
        if (!pack->graph_name)
            return npk_no_memory(pack->err);
    }
    NPK_TRY(npk_ryzen_read_config(pack));
    if (pack->token_path && !npk_dir_has(pack->dir, pack->graph_name))
        return NPK_OK; /* only the embedding is lost with it */
    npk_json_put_string(pack->facts, "graph", pack->graph_name);
    return npk_ryzen_graph_open(pack, pack->graph_name, &pack->graph);
}

static npk_status set_geometry(npk_ryzen_pack *pack, const npk_onnx_tensor *embedding)
{
    npk_json *config = pack->config;
    const char *type = npk_json_get_string(config, "model_type", NULL);
    if (npk_equal(type, "gemma2"))
        return npk_ryzen_unsupported(pack,
                                     "%s: model_type is gemma2, whose packs convert without an "
                                     "error into models that answer nonsense; the cause is unknown",
                                     pack->config_path);
    NPK_TRY(npk_ryzen_require_geometry(pack));
    if (embedding && !npk_json_get(config, "vocab_size"))
        npk_json_put_int(config, "vocab_size", embedding->dims[0]);
    if (!npk_json_get(config, "intermediate_size"))
        return npk_ryzen_unsupported(pack,
                                     "%s: intermediate_size is missing, and the graph does not "
                                     "show it; put the original model's config.json in the pack",
                                     pack->config_path);

    const npk_family *family = type ? npk_family_by_model_type(type) : NULL;
    if (!type)
        npk_json_put_string(config, "model_type", npk_plainest_family->types[0].name);
    if (!family)
        npk_notice(pack->job, "model_type is %s, so the pack is read as Llama's layers",
                   type ? "not a family that we know" : "not stated");
    NPK_TRY(npk_model_set_config(pack->model, family ? family : npk_plainest_family,
                                 npk_json_share(config), pack->config_path, pack->err));
    npk_json_put_int(config, "num_key_value_heads", pack->model->dims.kv_heads);
    npk_json_put_int(config, "head_dim", pack->model->dims.head_dim);
    return NPK_OK;
}

static npk_status add_token_genre(npk_ryzen_pack *pack)
{
    npk_fconst_survey survey;
    NPK_TRY(npk_ryzen_survey(pack, &survey));
    double measured = npk_bf16_to_f32(survey.epsilon);
    double stated = npk_json_get_real(pack->config, "rms_norm_eps", 0);
    npk_json_put(npk_json_get(pack->facts, "token"), "epsilon", npk_json_real(measured, 3));
    if (stated == 0)
        npk_json_put(pack->config, "rms_norm_eps", npk_json_real(measured, 17));
    else if (fabs(stated - measured) > measured / 64)
        npk_notice(pack->job, "rms_norm_eps is stated as %g, but the Token file has %.3g", stated,
                   measured);
    return npk_ryzen_add_token_tensors(pack, &survey);
}

static npk_status add_graph_genre(npk_ryzen_pack *pack)
{
    float epsilon = pack->graph.onnx.epsilon;
    if (!npk_json_get(pack->config, "rms_norm_eps"))
        npk_json_put(pack->config, "rms_norm_eps", npk_json_real(epsilon > 0 ? epsilon : 1e-6, 6));
    return npk_ryzen_add_graph_tensors(pack);
}

/* The matmul shapes that the engine builds kernels for, as <K>x<N>. */
static npk_json *designs(const npk_dims *dims)
{
    uint64_t q = (uint64_t)dims->heads * dims->head_dim;
    uint64_t qkv = q + 2 * (uint64_t)dims->kv_heads * dims->head_dim;
    uint64_t hidden = dims->hidden, ffn = dims->ffn;
    return npk_json_stringf("QKV:%" PRIu64 "x%" PRIu64 ",O:%" PRIu64 "x%" PRIu64 ",GU:%" PRIu64
                            "x%" PRIu64 ",D:%" PRIu64 "x%" PRIu64,
                            NPK_ROUND_UP(hidden, 256), NPK_ROUND_UP(qkv, 512), NPK_ROUND_UP(q, 256),
                            NPK_ROUND_UP(hidden, 512), NPK_ROUND_UP(hidden, 256),
                            NPK_ROUND_UP(2 * ffn, 512), NPK_ROUND_UP(ffn, 256),
                            NPK_ROUND_UP(hidden, 512));
}

static void finish_config(npk_ryzen_pack *pack)
{
    const npk_model *model = pack->model;
    npk_json *config = pack->config, *end = npk_json_get(config, "eos_token_id");
    if (npk_json_type_of(end) == NPK_JSON_INTEGER) {
        npk_json *list = npk_json_array();
        npk_json_push(list, npk_json_share(end));
        npk_json_put(config, "eos_token_id", list);
    }
    npk_json_put_bool(config, "attention_bias", pack->has_bias);
    if (!npk_json_get(config, "tie_word_embeddings")) /* the engine would take it as true */
        npk_json_put_bool(config, "tie_word_embeddings", false);
    npk_json_put(config, "q4nx_designs", designs(&model->dims));

    npk_json *source = npk_json_object();
    npk_json_put_string(source, "converter", "npu-pack");
    npk_json_put_string(source, "pack", model->name);
    npk_json_put_string(source, "layout", "q4nx-2");
    npk_json_put_int(source, "incomplete", npk_notes_count(&model->refusals));
    npk_json_put_string(source, "text_artifacts",
                        npk_dir_has(pack->dir, "tokenizer.json") ? "copied from the pack"
                                                                 : "tokenizer.json is missing");
    npk_json_put(config, "q4nx_source", source);
}

npk_status npk_ryzen_open(npk_ryzen_pack *pack)
{
    npk_model *model = pack->model;

    model->has_f32_scales = true;
    pack->facts = npk_json_object();
    NPK_TRY(npk_json_own(pack->arena, pack->facts, pack->err));

    NPK_TRY(npk_fconst_orders_load(model->options.rules, pack->arena, &pack->orders, pack->err));
    NPK_TRY(find_files(pack));
    if (!npk_json_get(pack->config, "intermediate_size"))
        NPK_TRY(npk_ryzen_infer_ffn(pack));
    NPK_TRY(npk_ryzen_find_genre(pack));

    npk_ryzen_graph *graph;
    const npk_onnx_tensor *embedding;
    NPK_TRY(npk_ryzen_find_embedding(pack, &graph, &embedding));
    NPK_TRY(set_geometry(pack, embedding));
    NPK_TRY(npk_ryzen_read_declarations(pack));
    NPK_TRY(npk_ryzen_add_embedding(pack, graph, embedding));
    NPK_TRY(pack->token_path ? add_token_genre(pack) : add_graph_genre(pack));
    NPK_TRY(npk_ryzen_check_rope(pack));
    NPK_TRY(npk_regions_check_tails(&pack->last_matrices, pack->err));
    NPK_TRY(npk_rope_add_tensors(model, pack->err));
    if (pack->rounds_zeros)
        npk_notice(pack->job, "the scales are f32, so zero point * scale is rounded to an f32: a "
                              "weight may differ in its last bits");
    finish_config(pack);
    return NPK_OK;
}

static npk_status load(npk_model *model, npk_job *job, npk_error *err)
{
    npk_ryzen_pack pack = {.job = job, .model = model, .arena = &model->arena, .err = err};
    return npk_ryzen_open(&pack);
}

/* Field 1, a small ir_version, then the tag of one of the fields that writers put next. */
static bool takes_file(const npk_file_probe *file)
{
    const uint8_t *head = file->head;
    return !file->framed && file->size > sizeof file->head && head[0] == 0x08 && head[1] > 0 &&
           head[1] < 32 && head[2] && strchr("\x12\x1A\x22\x28\x32\x3A\x42", head[2]);
}

/* Many Hugging Face folders carry an ONNX export beside their weights, and are no packs. */
static npk_status find_models(const npk_folder_probe *folder, npk_list *models, npk_error *err)
{
    const char *graph = npk_first_with_extension(folder, ".onnx");
    bool has_parts = graph || npk_dir_has(folder->dir, "model_config.json") ||
                     npk_first_with_extension(folder, ".fconst");
    bool found = npk_dir_has(folder->dir, "genai_config.json") ||
                 (has_parts && !npk_has_safetensors(folder));
    return found ? npk_list_push(models, folder->arena, (void *)(graph ? graph : ""), err) : NPK_OK;
}

static npk_name tensor_name(const npk_model *model, const npk_rule *rule, int layer)
{
    return npk_rule_name(rule, &model->dims, layer);
}

const npk_source npk_ryzen_source = {
    .name = "ryzen-ai",
    .takes_file = takes_file,
    .find_models = find_models,
    .load = load,
    .tensor_name = tensor_name,
    .describe = npk_ryzen_describe,
};
