#include "target/oflm_kernels.h"

#include "base/checked.h"
#include "base/files.h"
#include "base/shell.h"
#include "target/oflm_signs.h"
#include "target/target.h"
#include "text/language.h"

#define SET_MANIFEST "manifest.json"

/* From OpenFlowLM's own list: how the hash of each set that it builds starts. */
static const struct {
    const char *name, *hash;
} stock_sets[] = {
    {"qwen3-0.6b", "sha256:5d56a494a2801314"},   {"qwen3-1.7b", "sha256:b6f3b56210d57ec0"},
    {"qwen3-4b", "sha256:602fa1836b218cfd"},     {"qwen3-8b", "sha256:04374f23aede126f"},
    {"llama31-8b", "sha256:e4baa37e429635bc"},   {"qwen25-3b", "sha256:e32bfd7e950ccd7b"},
    {"qwen35-9b", "sha256:4105149d2111c0c7"},    {"gemma3-4b", "sha256:3496169f71a4b2d6"},
    {"lfm2-1.2b", "sha256:fd500fa0be3851a4"},    {"lfm2.5-it-1.2b", "sha256:71f56e8cb363850e"},
    {"granite42-3b", "sha256:695134de825eb93e"}, {"hy-mt2-7b", "sha256:857e09843a229d25"},
};

/* A set masks the logits past its count of tokens. So the tokenizer's own count will do, and so
 * will one that leaves out only fillers, or none. */
enum { COUNTS = 3 };

/* Leaves the counts 0 if the tokenizer cannot be read, as on the hub, where it is not fetched. */
static npk_status count_tokens(const npk_job *job, const npk_model *model, size_t vocab,
                               npk_arena *arena, size_t counts[COUNTS], npk_error *err)
{
    npk_job quiet = {.options = job->options, .cpu = job->cpu};
    npk_language language;
    npk_status status = npk_language_skim(&language, &quiet, model, arena, err);
    npk_job_free(&quiet);
    if (status != NPK_OK)
        return status == NPK_ERR_INPUT ? NPK_OK : status;
    counts[1] = language.vocab.count ? npk_vocab_used(&language.vocab) : vocab;
    counts[0] = language.folder && language.vocab.count ? language.vocab.count : counts[1];
    counts[2] = vocab;
    return NPK_OK;
}

/* Takes the set in `dir` if it has one of `hashes`, or with none given if it is there. */
static npk_status try_set(const char *dir, const npk_oflm_hash *hashes, npk_arena *arena,
                          npk_oflm_kernels *kernels, npk_error *err)
{
    npk_path set;
    npk_json *manifest = NULL;
    if (kernels->set.text[0] || npk_path_join(&set, dir, NPK_OFLM_SET, NULL) != NPK_OK ||
        !npk_dir_has(set.text, SET_MANIFEST))
        return NPK_OK;
    npk_status status = npk_json_load_in(set.text, SET_MANIFEST, arena, &manifest, err);
    if (status != NPK_OK)
        return status == NPK_ERR_INPUT ? NPK_OK : status;
    bool fits = !hashes;
    for (size_t i = 0; hashes && i < COUNTS; i++)
        fits |= npk_equal(npk_json_get_string(manifest, "spec_hash", NULL), hashes[i].text);
    return fits ? npk_os_resolve(&kernels->set, set.text, err) : NPK_OK;
}

static npk_status search_root(const char *root, const npk_oflm_hash *hashes, npk_arena *arena,
                              npk_oflm_kernels *kernels, npk_error *err)
{
    npk_list names = {0};
    if (npk_os_kind(root) == NPK_DIRECTORY)
        NPK_TRY(npk_os_list(root, arena, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        npk_path dir;
        NPK_TRY(npk_path_join(&dir, root, names.items[i], err));
        NPK_TRY(try_set(dir.text, hashes, arena, kernels, err));
    }
    return NPK_OK;
}

static npk_status find(npk_job *job, const npk_model *model, const npk_flm_home *home,
                       npk_arena *arena, npk_oflm_kernels *kernels, npk_error *err)
{
    /* How a rotation enters the hash is not known. */
    if (npk_oflm_keeps_rotation(model))
        return model->container ? try_set(model->dir, NULL, arena, kernels, err) : NPK_OK;
    size_t counts[COUNTS] = {0};
    npk_oflm_hash hashes[COUNTS];
    NPK_TRY(count_tokens(job, model, kernels->sizes.vocab, arena, counts, err));
    if (!counts[0])
        return NPK_OK;
    for (size_t i = 0; i < COUNTS; i++) {
        npk_status status = NPK_OK;
        if (i && counts[i] == counts[i - 1])
            hashes[i] = hashes[i - 1];
        else
            status = npk_oflm_spec_hash(model, kernels->sizes, counts[i], &hashes[i], err);
        if (status != NPK_OK)
            return status == NPK_ERR_INPUT ? NPK_OK : status;
        for (size_t row = 0; row < NPK_COUNT(stock_sets); row++)
            if (!kernels->stock && npk_starts_with(hashes[i].text, stock_sets[row].hash))
                kernels->stock = stock_sets[row].name;
    }
    kernels->hash = hashes[0];
    if (model->container)
        NPK_TRY(try_set(model->dir, hashes, arena, kernels, err));
    if (!home)
        return NPK_OK;
    NPK_TRY(search_root(home->kernels.text, hashes, arena, kernels, err));
    return search_root(home->stock_kernels.text, hashes, arena, kernels, err);
}

npk_status npk_oflm_find_kernels(npk_job *job, const npk_model *model, const npk_flm_home *home,
                                 npk_oflm_kernels *kernels, npk_error *err)
{
    *kernels = (npk_oflm_kernels){0};
    if (npk_oflm_admit(model, &kernels->refusal) != NPK_OK)
        return NPK_OK;
    bool is_stored = model->container && model->encoding->target == &npk_oflm;
    kernels->sizes = is_stored ? model->stated : npk_fitted_sizes(model, &npk_oflm, NULL);
    npk_oflm_check_shape(model, kernels->sizes, &kernels->unchecked);
    npk_arena arena = {0};
    npk_status status = find(job, model, home, &arena, kernels, err);
    npk_arena_free(&arena);
    return status;
}

static void summarise(npk_text *text, const npk_oflm_kernels *kernels, const npk_model *model,
                      const char *command)
{
    if (kernels->refusal.status != NPK_OK)
        npk_text_printf(text, "Cannot run: %s.", kernels->refusal.message);
    else if (kernels->set.text[0])
        npk_text_printf(text, "The kernels in %s fit it.", kernels->set.text);
    else if (kernels->stock)
        npk_text_printf(text, "Its own kernels for %s fit it.", kernels->stock);
    else if (kernels->unchecked.status != NPK_OK)
        npk_text_printf(text, "Cannot run: it builds no kernels for %s yet.",
                        kernels->unchecked.message);
    else
        npk_text_printf(text, "Needs kernels built, in its checkout: %s", command);
    if (kernels->sizes.ffn > model->dims.ffn)
        npk_text_printf(text, " (intermediate_size is padded from %u to %u)", model->dims.ffn,
                        kernels->sizes.ffn);
}

npk_json *npk_oflm_kernels_json(const npk_oflm_kernels *kernels, const npk_model *model,
                                const char *dir)
{
    bool admitted = kernels->refusal.status == NPK_OK;
    bool buildable = admitted && kernels->unchecked.status == NPK_OK;
    npk_text command = {0}, summary = {0};
    if (!buildable)
        npk_shell_add_setting(&command, "OPEN_KERNELS_UNVALIDATED", "1");
    npk_text_printf(&command, "python open_kernels/export_qwen36_kernels.py --model-dir %s --out ",
                    npk_shell_word(dir).text);
    npk_shell_add_below(&command, dir, NPK_OFLM_SET);
    summarise(&summary, kernels, model, npk_text_get(&command));
    npk_json *verdict = command.failed || summary.failed ? NULL : npk_json_object();
    npk_json_put_optional(verdict, "spec_hash", kernels->hash.text[0] ? kernels->hash.text : NULL);
    npk_json_put_bool(verdict, "buildable", buildable);
    npk_json_put_optional(verdict, "kernels", kernels->set.text[0] ? kernels->set.text : NULL);
    npk_json_put_optional(verdict, "command", admitted ? npk_text_get(&command) : NULL);
    npk_json_put_string(verdict, "summary", npk_text_get(&summary));
    npk_text_free(&command);
    npk_text_free(&summary);
    return verdict;
}
