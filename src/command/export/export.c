#include "command/export/export.h"

#include "base/files.h"
#include "base/output.h"
#include "command/export/mark.h"
#include "command/verify/verify.h"
#include "q4nx/container.h"
#include "source/open.h"
#include "text/files.h"

typedef struct {
    npk_job *job;
    const char *out_dir;
    npk_float_type type;

    npk_model *model;
    npk_arena arena;
    npk_notes refusals;
    npk_export_weights weights;
    npk_tokenizer_files *tokenizer;
    npk_json *config;
    npk_output output;
    npk_loss loss;
} exporting;

static npk_status check_source(const npk_model *model, npk_error *err)
{
    if (!model->container)
        return npk_refuse(err, "%s is not a Q4NX model; export takes what import writes",
                          model->path);
    return npk_notes_refuse(&model->refusals, model->path, err);
}

static npk_status plan(exporting *e, npk_error *err)
{
    const npk_model *model = e->model;
    NPK_TRY(check_source(model, err));
    NPK_TRY(npk_export_lay_out(&e->weights, model, e->type, &e->arena, err));
    NPK_TRY(npk_tokenizer_files_plan(e->job, model, &e->arena, &e->refusals, &e->tokenizer, err));
    NPK_TRY(npk_notes_refuse(&e->refusals, model->path, err));
    NPK_TRY(npk_export_config(model, &e->config, err));
    npk_json_put_bool(e->config, "tie_word_embeddings", !e->weights.has_head);
    npk_json_put_string(e->config, "torch_dtype",
                        e->type == NPK_FLOAT_F32 ? "float32" : "bfloat16");
    if (model->tied && e->weights.has_head)
        npk_notice(e->job, "the container holds the tied head apart from the embedding, as the "
                           "runtime uses it; both are exported, untied");
    return NPK_OK;
}

/* --force is advised only where it would help. */
static npk_status check_replaceable(exporting *e, npk_error *err)
{
    const char *dir = e->output.final.text;
    npk_list names = {0};
    if (npk_os_kind(dir) != NPK_MISSING)
        NPK_TRY(npk_os_list(dir, &e->arena, &names, err));
    if (!names.count)
        return NPK_OK;

    npk_path source;
    NPK_TRY(npk_os_resolve(&source, e->model->input.file.text, err));
    if (npk_path_contains(dir, source.text))
        return npk_fail(err, NPK_ERR_USAGE, "%s holds the source; choose another directory",
                        e->out_dir);
    bool is_export;
    NPK_TRY(npk_is_export(dir, &is_export, err));
    if (!is_export)
        return npk_fail(err, NPK_ERR_USAGE,
                        "%s is neither empty nor an earlier export, so not even --force replaces "
                        "it; choose another directory",
                        e->out_dir);
    if (!e->job->options.force)
        return npk_fail(err, NPK_ERR_USAGE, "%s exists; give --force to replace it", e->out_dir);
    return NPK_OK;
}

static uint64_t weights_bytes(const exporting *e)
{
    return e->weights.header.length + e->weights.data_bytes;
}

static npk_status write_folder(exporting *e, npk_error *err)
{
    const char *work = e->output.work.text;
    npk_path path;
    NPK_TRY(npk_model_check_tail(e->model, err));
    NPK_TRY(npk_output_begin_dir(&e->output, e->out_dir, true,
                                 weights_bytes(e) + npk_tokenizer_files_bytes(e->tokenizer),
                                 &e->job->notices, err));
    NPK_TRY(check_replaceable(e, err));
    NPK_TRY(npk_verify_before_use(e->job, e->model, err));
    NPK_TRY(npk_path_join(&path, work, NPK_CONFIG_FILE, err));
    NPK_TRY(npk_json_save(path.text, e->config, err));
    NPK_TRY(npk_tokenizer_files_write(e->tokenizer, work, err));
    NPK_TRY(npk_path_join(&path, work, NPK_EXPORT_WEIGHTS, err));
    NPK_TRY(npk_export_write(&e->weights, e->job, path.text, &e->loss, err));
    NPK_TRY(npk_files_check_unchanged(&e->model->arena, err));
    return npk_commit_export(&e->output, err);
}

static npk_json *make_report(const exporting *e)
{
    npk_json *report = npk_json_object();
    npk_json_put_string(report, "output", e->out_dir);
    npk_json_put_string(report, "family", e->model->family->name);
    npk_json_put_string(report, "encoding", e->model->encoding->name);
    npk_json_put_bool(report, "unfolded", e->model->fold != NULL);
    npk_json_put_string(report, "dtype", e->type == NPK_FLOAT_F32 ? "f32" : "bf16");
    npk_json_put_int(report, "tensors", e->weights.entry_count);
    npk_json_put_int(report, "bytes", weights_bytes(e));
    npk_json_put(report, "rounding_error", npk_json_real(npk_relative_error(&e->loss), 3));
    return report;
}

npk_status npk_export_folder(npk_job *job, const npk_export_request *request, npk_json **report,
                             npk_error *err)
{
    bool f32 = npk_equal(request->dtype, "f32");
    *report = NULL;
    if (!request->path || !request->dir)
        return npk_fail(err, NPK_ERR_USAGE, "an export needs `path` and `dir`");
    if (request->dtype && !f32 && !npk_equal(request->dtype, "bf16"))
        return npk_fail(err, NPK_ERR_USAGE, "--dtype is '%s'; expected bf16 or f32",
                        request->dtype);

    exporting e = {
        .job = job, .out_dir = request->dir, .type = f32 ? NPK_FLOAT_F32 : NPK_FLOAT_BF16};
    npk_status status =
        npk_source_open(job, request->path, npk_open_options_of(job), &e.model, err);
    if (status == NPK_OK)
        status = plan(&e, err);
    if (status == NPK_OK)
        status = write_folder(&e, err);
    *report = status == NPK_OK ? make_report(&e) : NULL;

    npk_output_release(&e.output);
    npk_json_free(e.config);
    npk_text_free(&e.weights.header);
    npk_notes_free(&e.refusals);
    npk_arena_free(&e.arena);
    npk_model_free(e.model);
    return status;
}
