/* What AMD's compiler declares about each matmul, in cache/<name>_meta.json. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "format/foreign.h"
#include "source/ryzen/pack.h"

enum { MAX_SIZES = 8 };

/* How many operations have each block size. */
typedef struct {
    int64_t size[MAX_SIZES];
    size_t count[MAX_SIZES], kinds;
} tally;

typedef struct {
    tally layers, head;
    size_t operations, contradictions;
} declarations;

static void count_size(tally *t, int64_t size)
{
    size_t i = 0;
    while (i < t->kinds && t->size[i] != size)
        i++;
    if (!size || i == MAX_SIZES)
        return;
    t->kinds = NPK_MAX(t->kinds, i + 1);
    t->size[i] = size;
    t->count[i]++;
}

/* 0 if it is not declared. */
static int64_t attribute(const npk_json *op, const char *name)
{
    const npk_json *values = npk_json_get(npk_json_get(npk_json_get(op, "attrs"), name), "value");
    const npk_json *value = npk_json_at(values, 0);
    return npk_json_as_int(value, strtoll(npk_json_as_string(value, "0"), NULL, 10));
}

static void check_shape(npk_ryzen_pack *pack, const char *name, const npk_json *op, declarations *d)
{
    const npk_dims *dims = &pack->model->dims;
    int64_t q = (int64_t)dims->heads * dims->head_dim,
            kv = (int64_t)dims->kv_heads * dims->head_dim;
    const struct {
        const char *part;
        int64_t n, k;
    } shapes[] = {{"/q_proj", q, dims->hidden},           {"/k_proj", kv, dims->hidden},
                  {"/v_proj", kv, dims->hidden},          {"/qkv_proj", q + 2 * kv, dims->hidden},
                  {"/o_proj", dims->hidden, q},           {"/gate_proj", dims->ffn, dims->hidden},
                  {"/up_proj", dims->ffn, dims->hidden},  {"/down_proj", dims->hidden, dims->ffn},
                  {"/lm_head", dims->vocab, dims->hidden}};
    int64_t n = attribute(op, "N"), k = attribute(op, "K");
    for (size_t i = 0; i < NPK_COUNT(shapes); i++) {
        bool n_fits =
            !n || n == shapes[i].n || n == NPK_ROUND_UP(shapes[i].n, NPK_FCONST_UNIT_ROWS);
        if (!strstr(name, shapes[i].part) || (n_fits && (!k || k == shapes[i].k)))
            continue;
        if (!d->contradictions++)
            npk_notice(pack->job,
                       "%s is declared with N %" PRId64 " and K %" PRId64
                       ", but the geometry gives %" PRId64 " and %" PRId64,
                       npk_quoted(name).text, n, k, shapes[i].n, shapes[i].k);
    }
}

static npk_status read_operations(npk_ryzen_pack *pack, const char *path, const npk_json *list,
                                  declarations *d)
{
    for (size_t i = 0; i < npk_json_length(list); i++) {
        const npk_json *op = npk_json_at(list, i);
        if (!npk_equal(npk_json_get_string(op, "type", NULL), "MladfMatMul"))
            continue;
        const char *name = npk_json_get_string(op, "name", "");
        int64_t bits = attribute(op, "bits");
        if (bits && bits != 4)
            return npk_ryzen_unsupported(
                pack, "%s: %s is declared with %" PRId64 " bits; only 4-bit packs can be imported",
                path, npk_quoted(name).text, bits);
        d->operations++;
        count_size(npk_starts_with(name, "/lm_head") ? &d->head : &d->layers,
                   attribute(op, "block_size"));
        check_shape(pack, name, op, d);
    }
    return NPK_OK;
}

static npk_status read_files(npk_ryzen_pack *pack, declarations *d)
{
    npk_path cache, path;
    npk_list names = {0};
    NPK_TRY(npk_path_join(&cache, pack->dir, "cache", pack->err));
    if (npk_os_kind(cache.text) == NPK_DIRECTORY)
        NPK_TRY(npk_os_list(cache.text, pack->arena, &names, pack->err));
    for (size_t i = 0; i < names.count; i++) {
        npk_json *tree;
        NPK_TRY(npk_path_join(&path, cache.text, names.items[i], pack->err));
        if (!npk_ends_with(path.text, "_meta.json"))
            continue;
        npk_status status = npk_json_load(path.text, NULL, &tree, pack->err);
        if (status == NPK_ERR_INPUT)
            continue; /* these files are optional, and the anchors vouch for the layout */
        NPK_TRY(status);
        status = read_operations(pack, path.text, npk_json_get(tree, "op_list"), d);
        npk_json_free(tree);
        NPK_TRY(status);
    }
    return NPK_OK;
}

static void print_tally(npk_text *text, const tally *t)
{
    for (size_t i = 0; i < t->kinds; i++)
        npk_text_printf(text, "%s%zu at %" PRId64, i ? ", " : "", t->count[i], t->size[i]);
    npk_text_printf(text, "%s", t->kinds ? "" : "none");
}

static npk_status choose_blocks(npk_ryzen_pack *pack, const declarations *d)
{
    int64_t layers = d->layers.kinds ? d->layers.size[0] : 128;
    int64_t head = d->head.kinds ? d->head.size[0] : 128;
    if (d->layers.kinds <= 1 && d->head.kinds <= 1 &&
        ((layers == 128 && head == 128) || ((layers == 128 || layers == 32) && head == 32))) {
        pack->block = (uint32_t)layers;
        pack->head_block = (uint32_t)head;
        return NPK_OK;
    }
    npk_text counts = {0};
    print_tally(&counts, &d->layers);
    npk_text_printf(&counts, "; for the head, ");
    print_tally(&counts, &d->head);
    npk_status status = npk_ryzen_unsupported(
        pack,
        "%s/cache declares these block sizes: for the layers, %s. The known "
        "layouts are 128 throughout, 32 throughout, and 128 with a head at 32",
        pack->dir, npk_text_get(&counts));
    npk_text_free(&counts);
    return status;
}

npk_status npk_ryzen_read_declarations(npk_ryzen_pack *pack)
{
    declarations d = {0};
    NPK_TRY(read_files(pack, &d));
    npk_json *facts = npk_json_object();
    npk_json_put_int(facts, "operations", d.operations);
    npk_json_put_int(facts, "contradictions", d.contradictions);
    npk_json_put(pack->facts, "declared", facts);
    if (d.contradictions > 1)
        npk_notice(pack->job, "%zu more declarations contradict the geometry",
                   d.contradictions - 1);
    return pack->token_path ? choose_blocks(pack, &d) : NPK_OK;
}
