/* A config's account of how its checkpoint was quantised. */
#include <string.h>
#include <strings.h>

#include "base/checked.h"
#include "format/foreign.h"
#include "source/hf/quantised.h"

static npk_status unsupported(const npk_quant_scheme *s, const char *key, const char *value,
                              npk_error *err)
{
    return npk_refuse(err,
                      "this %s checkpoint has %s%s%.40s, which we do not read; import the model "
                      "that it was made from",
                      s->label, key, *value ? " " : "", value);
}

/* `accepted` are the values that we read, the default first. */
static npk_status expect(const npk_quant_scheme *s, const npk_json *settings, const char *key,
                         const char *accepted, npk_error *err)
{
    const char *value = npk_json_get_string(settings, key, NULL);
    return !value || npk_matches_any(value, accepted) ? NPK_OK : unsupported(s, key, value, err);
}

static npk_status expect_unset(const npk_quant_scheme *s, const npk_json *settings, const char *key,
                               npk_error *err)
{
    return npk_json_is_set(npk_json_get(settings, key)) ? unsupported(s, key, "", err) : NPK_OK;
}

static uint32_t count_of(const npk_json *value)
{
    int64_t count = npk_json_as_int(value, 0);
    return count > 0 && count <= UINT32_MAX ? (uint32_t)count : 0;
}

static void read_block(npk_quant_scheme *s, const npk_json *block)
{
    s->block_rows = count_of(npk_json_at(block, 0));
    s->group = s->block_rows ? count_of(npk_json_at(block, 1)) : s->group;
}

/* AutoGPTQ lost the zero points that were 0, and only GPTQModel 0.9 says that it does not. */
static bool has_sound_zeros(const npk_json *settings)
{
    const npk_json *tools = npk_json_get(npk_json_get(settings, "meta"), "quantizer");
    const char *tool =
        npk_json_as_string(npk_json_length(tools) ? npk_json_at(tools, 0) : tools, "");
    return npk_json_get_bool(settings, "sym", true) ||
           (npk_starts_with(tool, "gptqmodel:") &&
            !(npk_starts_with(tool, "gptqmodel:0.") && tool[12] < '9' && tool[13] == '.'));
}

static npk_status read_gptq(npk_quant_scheme *s, const npk_json *settings, npk_error *err)
{
    const char *key = npk_json_get(settings, "checkpoint_format") ? "checkpoint_format" : "format";
    NPK_TRY(expect(s, settings, key, "gptq gptq_v2", err));
    NPK_TRY(expect(s, settings, "pack_dtype", "int32", err));
    NPK_TRY(expect_unset(s, settings, "rotation", err));
    NPK_TRY(expect_unset(s, settings, "is_marlin_format", err));
    s->zeros_less_one = !npk_equal(npk_json_get_string(settings, key, NULL), "gptq_v2");
    if (s->zeros_less_one && !has_sound_zeros(settings))
        return unsupported(s, "sym false in the first format, whose zero points may be wrong", "",
                           err);
    return NPK_OK;
}

static npk_status read_auto_round(npk_quant_scheme *s, const npk_json *settings, npk_error *err)
{
    const char *key = npk_json_get(settings, "packing_format") ? "packing_format" : "backend";
    const char *packing = npk_json_get_string(settings, key, "auto_round:auto_gptq");
    NPK_TRY(expect(s, settings, key, "auto_round auto_round:auto_gptq auto_round:auto_awq", err));
    NPK_TRY(expect(s, settings, "data_type", "int", err));
    s->zeros_less_one = npk_ends_with(packing, "gptq");
    s->interleaved = npk_ends_with(packing, "awq");
    s->method = s->interleaved ? NPK_BY_AWQ : NPK_BY_GPTQ;
    return NPK_OK;
}

static npk_status read_pack_method(npk_quant_scheme *s, const npk_json *settings, npk_error *err)
{
    s->interleaved = !npk_equal(npk_json_get_string(settings, "pack_method", NULL), "order");
    return expect(s, settings, "pack_method", "reorder order", err);
}

/* Only Quark writes AWQ without zero points, and its codes are then signed. */
static npk_status read_awq(npk_quant_scheme *s, const npk_json *settings, npk_error *err)
{
    const char *version =
        npk_json_get_string(settings, "version", npk_json_get_string(settings, "format", "gemm"));
    if (strcasecmp(version, "gemm") != 0)
        return unsupported(s, "version", version, err);
    if (npk_json_get_int(settings, "bits", 4) != 4)
        return unsupported(s, "bits", "other than 4", err);
    s->is_signed = !npk_json_get_bool(settings, "zero_point", true);
    if (s->is_signed && !npk_json_get(settings, "pack_method"))
        return unsupported(s, "zero_point", "false", err);
    return read_pack_method(s, settings, err);
}

static npk_status read_compressed_tensors(npk_quant_scheme *s, const npk_json *settings,
                                          npk_error *err)
{
    static const char formats[] =
        "pack-quantized float-quantized int-quantized naive-quantized mixed-precision";
    NPK_TRY(expect(s, settings, "format", formats, err));
    NPK_TRY(expect_unset(s, settings, "transform_config", err));
    NPK_TRY(expect_unset(s, settings, "sparsity_config", err));
    for (npk_json_member m = {0}; npk_json_next(npk_json_get(settings, "config_groups"), &m);) {
        const npk_json *weights = npk_json_get(m.value, "weights");
        NPK_TRY(expect(s, m.value, "format", formats, err));
        if (npk_json_get(weights, "group_size"))
            s->group = count_of(npk_json_get(weights, "group_size"));
        if (npk_json_get(weights, "block_structure"))
            read_block(s, npk_json_get(weights, "block_structure"));
    }
    return NPK_OK;
}

static bool overrides_weights(const npk_json *by_layer)
{
    for (npk_json_member m = {0}; npk_json_next(by_layer, &m);)
        if (npk_json_get(m.value, "weight"))
            return true;
    return false;
}

static npk_status read_quark(npk_quant_scheme *s, const npk_json *settings, npk_error *err)
{
    const npk_json *weight = npk_json_get(npk_json_get(settings, "global_quant_config"), "weight");
    const npk_json *algorithms = npk_json_get(settings, "algo_config"),
                   *export = npk_json_get(settings, "export");
    if (npk_json_type_of(weight) != NPK_JSON_OBJECT ||
        overrides_weights(npk_json_get(settings, "layer_quant_config")) ||
        overrides_weights(npk_json_get(settings, "layer_type_quant_config")))
        return unsupported(s, "other than one scheme for all its weights", "", err);
    for (size_t i = 0; i < npk_json_length(algorithms); i++)
        if (npk_matches_any(npk_json_get_string(npk_json_at(algorithms, i), "name", ""),
                            "rotation quarot"))
            return unsupported(s, "rotations", "", err);
    NPK_TRY(expect(s, weight, "dtype", "uint4 int4 fp8_e4m3", err));
    NPK_TRY(expect(s, weight, "qscheme", "per_group per_channel per_tensor", err));
    NPK_TRY(expect(s, weight, "zero_point_type", "int32", err));
    NPK_TRY(expect(s, export, "weight_format", "real_quantized", err));
    s->is_signed = npk_equal(npk_json_get_string(weight, "dtype", NULL), "int4");
    s->group = count_of(npk_json_get(weight, "group_size"));
    return read_pack_method(s, export, err);
}

static npk_status read_fp8(npk_quant_scheme *s, const npk_json *settings, npk_error *err)
{
    read_block(s, npk_json_get(settings, "weight_block_size"));
    return expect(s, settings, "fmt", "e4m3", err);
}

static npk_status read_mlx(npk_quant_scheme *s, const npk_json *settings, npk_error *err)
{
    for (npk_json_member m = {0}; npk_json_next(settings, &m);)
        NPK_TRY(expect(s, m.value, "mode", "affine", err));
    return expect(s, settings, "mode", "affine", err);
}

static npk_status read_bitsandbytes(npk_quant_scheme *s, const npk_json *settings, npk_error *err)
{
    return expect_unset(s, settings, "load_in_8bit", err);
}

npk_status npk_quant_scheme_read(npk_quant_scheme *scheme, const npk_json *config, const char *dir,
                                 npk_arena *arena, npk_error *err)
{
    static const struct {
        const char *names, *label;
        npk_quant_method method;
        npk_status (*read)(npk_quant_scheme *, const npk_json *, npk_error *);
    } methods[] = {
        {"gptq", "GPTQ", NPK_BY_GPTQ, read_gptq},
        {"auto-round intel/auto-round", "AutoRound", NPK_BY_GPTQ, read_auto_round},
        {"awq", "AWQ", NPK_BY_AWQ, read_awq},
        {"compressed-tensors", "compressed-tensors", NPK_BY_COMPRESSED_TENSORS,
         read_compressed_tensors},
        {"quark", "Quark", NPK_BY_QUARK, read_quark},
        {"fp8 fbgemm_fp8", "FP8", NPK_BY_FP8, read_fp8},
        {"mlx", "MLX", NPK_BY_MLX, read_mlx},
        {"bitsandbytes", "bitsandbytes", NPK_BY_BITSANDBYTES, read_bitsandbytes},
    };
    npk_json *settings = npk_json_get(config, "quantization_config");
    if (!settings)
        settings = npk_json_get(npk_json_get(config, "text_config"), "quantization_config");
    const char *name = npk_json_get_string(settings, "quant_method", NULL);
    if (!name && npk_json_get(config, "quantization")) {
        settings = npk_json_get(config, "quantization");
        name = "mlx";
    }
    if (!settings) {
        NPK_TRY(npk_read_model_json(dir, "quantize_config.json", arena, &settings, err));
        name = npk_json_get_string(settings, "quant_method", "gptq");
    }
    if (!settings || npk_equal(name, "mxfp4"))
        return NPK_OK;
    for (size_t i = 0; name && i < NPK_COUNT(methods); i++) {
        if (npk_matches_any(name, methods[i].names)) {
            *scheme = (npk_quant_scheme){methods[i].method, methods[i].label,
                                         .group = count_of(npk_json_get(settings, "group_size"))};
            return methods[i].read(scheme, settings, err);
        }
    }
    return npk_refuse(err,
                      "this checkpoint is quantised by %s, which we do not read; import the model "
                      "that it was made from",
                      name ? npk_quoted(name).text : "an unnamed method");
}

const npk_safetensors_entry *npk_quant_part(const npk_quant_module *module, const char *ending)
{
    const char *name = module->codes->name, *dot = strrchr(name, '.');
    npk_path whole;
    bool named =
        dot && npk_path_printf(&whole, NULL, "%.*s.%s", (int)(dot - name), name, ending) == NPK_OK;
    return named ? npk_safetensors_find(module->set, whole.text) : NULL;
}

npk_status npk_quant_check_floats(const npk_safetensors_entry *entry, uint64_t count,
                                  npk_float_type *type, npk_error *err)
{
    if (!entry)
        return npk_refuse(err, "is quantised, but its scales are missing");
    *type = npk_equal(entry->dtype, "F32")   ? NPK_FLOAT_F32
            : npk_equal(entry->dtype, "F16") ? NPK_FLOAT_F16
                                             : NPK_FLOAT_BF16;
    if (!npk_matches_any(entry->dtype, "F32 F16 BF16"))
        return npk_refuse(err, "its scales are %.32s; expected BF16, F16 or F32", entry->dtype);
    if (!count || entry->size != count * npk_float_bytes(*type) || entry->row_stride ||
        entry->col_stride)
        return npk_refuse(err, "%s does not have the shape that config.json implies",
                          npk_quoted(entry->name).text);
    return NPK_OK;
}

npk_status npk_quant_store(const npk_quant_module *module, const npk_store **store, npk_error *err)
{
    const char *dtype = module->codes->dtype;
    bool is_float = npk_matches_any(dtype, "F32 F16 BF16");
    if (!module->scheme->method &&
        (npk_matches_any(dtype, "F8* I32 U32") || npk_quant_part(module, "weight.absmax")))
        return npk_refuse(err,
                          "has the dtype %.32s, but config.json has no quantization_config to say "
                          "what that means",
                          dtype);
    if (npk_quant_part(module, "weight.absmax"))
        return npk_bitsandbytes_store(module, store, err);
    if (is_float &&
        (npk_quant_part(module, "weight_scale") || npk_quant_part(module, "weight_scale_inv")))
        return npk_refuse(err,
                          "has scales, but holds floats and no codes; save the model compressed");
    if (is_float || !module->scheme->method)
        return npk_hf_store(module->arena, module->codes, store, err);
    return (npk_matches_any(dtype, "I32 U32") ? npk_packed_store : npk_byte_store)(module, store,
                                                                                   err);
}
