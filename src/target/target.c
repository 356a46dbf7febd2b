#include "target/target.h"

#include "base/checked.h"
#include "model/rope_tensors.h"

const npk_target *const npk_targets[] = {&npk_flm, &npk_oflm, &npk_onebit, NULL};

const npk_target *npk_target_named(const char *name)
{
    const npk_target *const *row = npk_targets;
    while (*row && !npk_equal((*row)->name, name))
        row++;
    return *row;
}

npk_status npk_target_parse(const char *name, const npk_target **target, npk_error *err)
{
    if (!name)
        return NPK_OK;
    if (npk_target_named(name)) {
        *target = npk_target_named(name);
        return NPK_OK;
    }
    npk_text choices = {0};
    for (size_t i = 0; npk_targets[i]; i++)
        npk_text_printf(&choices, "%s%s",
                        !i                   ? ""
                        : npk_targets[i + 1] ? ", "
                                             : " or ",
                        npk_targets[i]->name);
    npk_status status = npk_fail(err, NPK_ERR_USAGE, "the target is '%s'; expected %s", name,
                                 npk_text_get(&choices));
    npk_text_free(&choices);
    return status;
}

const npk_support *npk_target_support(const npk_target *target, const char *family)
{
    const npk_support *support = target->families;
    while (support->family && !npk_equal(support->family, family))
        support++;
    return support;
}

/* Every family has a target. */
static const npk_target *first_target(const npk_family *family)
{
    const npk_target *const *target = npk_targets;
    while (target[1] && !npk_target_support(*target, family->name)->family)
        target++;
    return *target;
}

const npk_target *npk_default_target(const npk_model *model)
{
    if (model->encoding)
        return model->encoding->target;
    for (const npk_target *const *target = npk_targets; *target; target++)
        if ((*target)->claims && (*target)->claims(model))
            return *target;
    return first_target(model->family);
}

const npk_target *npk_likely_target(const npk_model *model, const npk_safetensors *header)
{
    for (const npk_target *const *target = npk_targets; *target; target++)
        if ((*target)->recognise && (*target)->recognise(model, header))
            return *target;
    return first_target(model->family);
}

const npk_encoding *npk_encoding_find(const npk_family *family, const npk_target *target,
                                      const char *name)
{
    const char *const *listed = npk_target_support(target, family->name)->encodings;
    while (name && *listed && !npk_equal(*listed, name))
        listed++;
    for (const npk_encoding *row = target->encodings; row->name; row++)
        if (npk_equal(row->name, *listed) &&
            (!row->only_for || npk_equal(row->only_for, family->name)))
            return row;
    return NULL;
}

static npk_status refuse_encoding(const npk_family *family, const npk_target *target,
                                  const char *name, npk_error *err)
{
    const char *const *names = npk_target_support(target, family->name)->encodings;
    if (!*names)
        return npk_refuse(err, "a %s model cannot be made for the target %s; use --target %s",
                          family->name, target->name, first_target(family)->name);
    npk_text choices = {0};
    for (size_t i = 0; names[i]; i++)
        npk_text_printf(&choices, "%s%s", i ? ", " : "", names[i]);
    npk_status status =
        npk_fail(err, NPK_ERR_USAGE, "%s has no encoding '%s' for the target %s; it has %s",
                 family->name, name, target->name, npk_text_get(&choices));
    npk_text_free(&choices);
    return status;
}

npk_status npk_encoding_choose(const npk_model *model, const npk_target *target, const char *name,
                               const npk_model *like, const npk_encoding **encoding, npk_error *err)
{
    bool follows = like && like->encoding->target == target && !like->encoding->read_only;
    const char *const wishes[] = {follows ? like->encoding->name : NULL,
                                  target->prefer ? target->prefer(model) : NULL};
    for (size_t i = 0; !name && i < NPK_COUNT(wishes); i++)
        if (npk_encoding_find(model->family, target, wishes[i]))
            name = wishes[i];
    *encoding = npk_encoding_find(model->family, target, name);
    return *encoding ? NPK_OK : refuse_encoding(model->family, target, name, err);
}

npk_status npk_encoding_check(const npk_encoding *encoding, const npk_model *model, npk_error *err)
{
    if (encoding->read_only)
        return npk_refuse(err, "the encoding %s is obsolete; we read it, but do not write it",
                          encoding->name);
    if (model->fold && !encoding->ternary && !encoding->target->adapt)
        return npk_refuse(err,
                          "%s is folded with a Hadamard transform, and %s; use --target oflm, or "
                          "--target 1bit with its default encoding",
                          model->path, encoding->target->no_fold_reason);
    if (encoding->ternary && !model->ternary && !npk_notes_count(&model->refusals))
        return npk_refuse(err, "%s is not a ternary model, so it cannot be stored as t2",
                          model->path);
    return encoding->target->admit ? encoding->target->admit(model, err) : NPK_OK;
}

npk_sizes npk_padded_sizes(const npk_model *model, const npk_target *target)
{
    uint32_t unit =
        npk_target_support(target, model->family->name)->pads_ffn ? NPK_FFN_MULTIPLE : 1;
    return (npk_sizes){NPK_ROUND_UP(model->dims.ffn, unit), model->dims.vocab};
}

npk_sizes npk_fitted_sizes(const npk_model *model, const npk_target *target, const npk_model *like)
{
    npk_sizes sizes = npk_padded_sizes(model, target);
    if (target->fit)
        target->fit(model, like, &sizes);
    return sizes;
}

void npk_check_rope_is_stated(const npk_model *model, npk_notes *faults)
{
    npk_json *implied = npk_json_object();
    bool stated;
    if (npk_rope_state(model, implied, &stated, NULL) == NPK_OK &&
        npk_json_next(implied, &(npk_json_member){0}))
        npk_notes_add(faults, "config.json",
                      "does not state the rope_scaling that the container's tensors have, and %s "
                      "goes by the config alone",
                      model->encoding->target->label);
    npk_json_free(implied);
}

uint64_t npk_chunk_width(const npk_safetensors_entry *entry)
{
    bool tiled = entry && entry->rank >= 2 &&
                 (npk_equal(entry->dtype, "I8") || npk_equal(entry->dtype, "U8"));
    return tiled ? entry->shape[entry->rank - 1] : 0;
}
