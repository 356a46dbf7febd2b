/* Bringing a source's config into the one form that every runtime reads: flat, and with nothing
 * left implied. */
#ifndef NPK_MODEL_CONFIG_H
#define NPK_MODEL_CONFIG_H

#include "model/model.h"

/* Spells out `rope_parameters` as the older keys: rope_theta, rope_scaling (absent if there is
 * none), partial_rotary_factor and rope_local_base_freq. */
void npk_rope_flatten(npk_json *config);

/* Gives `config` the members of the JSON text `defaults` that it lacks. That may be NULL. */
npk_status npk_config_fill(npk_json *config, const char *defaults, npk_error *err);

/* Writes what `model->arch` worked out into the config, where a runtime would assume otherwise. */
void npk_config_spell_out(npk_model *model);

/* Warns of the keys in `keys`, each of which follows ", ", if there are any. Frees the text. */
void npk_notice_unknown_keys(npk_job *job, const char *origin, npk_text *keys);

#endif
