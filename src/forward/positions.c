/* Which RoPE a net has: one for the layers that see everything, and perhaps one for the others. */
#include "forward/layers.h"
#include "model/rope_tensors.h"
#include "target/flm_bases.h"

npk_status npk_positions_open(npk_net *net, npk_error *err)
{
    const npk_model *model = net->model;
    const npk_tensor *stored = npk_model_find(model, NPK_ROPE_DIVISORS);
    uint32_t head_dim =
        net->dims->global_head_dim ? net->dims->global_head_dim : net->dims->head_dim;
    npk_arch arch = model->arch;
    /* A Phi GGUF has its two lists as tensors alone. */
    if (arch.rope.type == NPK_ROPE_PLAIN && npk_model_find(model, "rope.short.weight"))
        NPK_TRY(npk_rope_stated_arch(model, net->arena, NULL, &arch, err));
    npk_rope rope = arch.rope, local = {.theta = model->arch.local_theta, .share = 1, .gain = 1};
    if (net->arithmetic == NPK_AS_FLM && npk_flm_built_in_rope(model, &rope, &local.theta))
        stored = NULL;
    else if (net->arithmetic == NPK_AS_FLM)
        npk_notice(net->job, "we know of no FastFlowLM engine's RoPE for this shape, so the "
                             "simulation keeps the model's own");

    uint32_t pairs = npk_rope_pairs(&rope, head_dim);
    if (stored && stored->cols != pairs)
        return npk_refuse(err, "%s: %s has %u values, but the config gives it %u", model->path,
                          stored->name, stored->cols, pairs);
    const float *divisors;
    NPK_TRY(npk_net_read(net, stored, &divisors, err));
    NPK_TRY(npk_rotary_open(&net->rotaries[0], model, &rope, head_dim, divisors, net->arena, err));
    if (local.theta != 0)
        NPK_TRY(npk_rotary_open(&net->rotaries[1], model, &local, net->dims->head_dim, NULL,
                                net->arena, err));
    for (npk_rotary *rotary = net->rotaries; rotary < net->rotaries + 2; rotary++)
        if (!(rotary->turns = npk_net_allocate(net, net->room.batch, 2 * (uint64_t)rotary->pairs)))
            return npk_no_memory(err);
    return NPK_OK;
}
