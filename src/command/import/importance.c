#include "command/import/importance.h"

#include <inttypes.h>
#include <stdio.h>

#include "format/imatrix.h"

static const npk_imatrix_entry *entry_of(const npk_index *entries, const npk_tensor *tensor)
{
    npk_name name;
    snprintf(name.text, sizeof name.text, "blk.%d.%s", tensor->layer, tensor->rule->gguf);
    const npk_imatrix_entry *entry =
        npk_index_get(entries, tensor->layer < 0 ? tensor->rule->gguf : name.text);
    bool is_head = tensor->rule->storage == NPK_AS_HEAD;
    return !entry && is_head ? npk_index_get(entries, "token_embd.weight") : entry;
}

static uint32_t experts_in(const npk_model *model, const npk_tensor *tensor)
{
    return npk_rule_is_routed(tensor->rule) ? model->dims.experts : 1;
}

npk_status npk_importance_open(npk_plan *plan, const char *path, npk_index *entries, npk_error *err)
{
    const npk_model *model = plan->model;
    size_t known = 0;
    NPK_TRY(npk_imatrix_open(&plan->arena, path, entries, err));
    for (size_t i = 0; i < model->tensors.count; i++) {
        const npk_tensor *tensor = model->tensors.items[i];
        const npk_imatrix_entry *entry =
            npk_rule_is_matrix(tensor->rule) ? entry_of(entries, tensor) : NULL;
        uint64_t wanted = (uint64_t)tensor->cols * experts_in(model, tensor);
        if (entry && entry->count != wanted)
            return npk_refuse(
                err, "%s was made for another model: %s has %" PRIu64 " values, not %" PRIu64, path,
                entry->name, entry->count, wanted);
        known += entry != NULL;
    }
    return known ? NPK_OK : npk_refuse(err, "%s names none of this model's matrices", path);
}

/* Leaves out a matrix that the file lacks, or an expert that no token reached. */
static npk_status write_matrix(const npk_model *model, const npk_imatrix_entry *entry,
                               npk_writer *writer, npk_matrix matrix, npk_arena *arena,
                               npk_error *err)
{
    const npk_rule *rule = matrix.tensor->rule;
    uint32_t cols = matrix.tensor->cols;
    float *squares = npk_arena_alloc(arena, cols, 2 * sizeof *squares);
    if (!squares)
        return npk_no_memory(err);
    NPK_TRY(npk_imatrix_read(entry, (uint64_t)matrix.expert * cols, cols, squares + cols, err));
    npk_order order = npk_gguf_order(rule->reorder, rule->cols, &model->dims);
    bool varies = false;
    for (uint32_t j = 0; j < cols; j++) {
        squares[j] = squares[cols + npk_order_source(&order, j)];
        varies |= squares[j] != squares[0];
    }
    npk_guide guide;
    NPK_TRY(npk_guide_of_squares(squares, cols, arena, &guide, err));
    return varies ? npk_write_guided(writer, matrix, &guide, NPK_CHOSEN_BY_IMATRIX, err) : NPK_OK;
}

npk_status npk_importance_write(const npk_plan *plan, const npk_index *entries, npk_writer *writer,
                                bool *all, npk_error *err)
{
    const npk_model *model = plan->model;
    *all = true;
    for (size_t i = 0; i < model->tensors.count; i++) {
        npk_tensor one = *(const npk_tensor *)model->tensors.items[i];
        uint32_t experts = experts_in(model, &one);
        one.rows /= experts;
        for (npk_matrix matrix = {&one, 0}; matrix.expert < experts; matrix.expert++) {
            const npk_imatrix_entry *entry =
                npk_writer_wants(writer, matrix) ? entry_of(entries, &one) : NULL;
            npk_arena arena = {0};
            npk_status status =
                entry ? write_matrix(model, entry, writer, matrix, &arena, err) : NPK_OK;
            npk_arena_free(&arena);
            NPK_TRY(status);
            *all &= !npk_writer_wants(writer, matrix);
        }
    }
    return NPK_OK;
}
