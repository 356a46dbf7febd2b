/* A mixture of experts: a router picks a few feed-forward blocks for each token, and weighs them.
 * There may be one more that every token uses. */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "forward/layers.h"

enum { GATE, UP, DOWN, MATRICES };

/* Turns a token's scores into weights, 0 for the experts that it does not use. */
static void route(const npk_net *net, const float *scores, float *weights)
{
    const npk_arch *arch = &net->model->arch;
    uint32_t count = net->dims->experts, active = (uint32_t)arch->active_experts;
    float *left = net->scratch, total = 0;
    memcpy(left, scores, count * sizeof *left);
    memset(weights, 0, count * sizeof *weights);
    float all = net->ops->exponentials(left, 1, count);
    for (uint32_t i = 0; i < active; i++) {
        uint32_t best = npk_largest(left, count);
        total += weights[best] = left[best];
        left[best] = -1;
    }
    for (uint32_t i = 0; i < count; i++)
        weights[i] /= arch->normalises_routing != 0 ? total : all;
}

static float shared_weight(const npk_net *net, const npk_mixture *m, float *x)
{
    float score, one = 1;
    size_t width = net->dims->hidden;
    if (!m->shared_gate)
        return 1;
    net->ops->dots((npk_rows){&score, 1}, (npk_rows){x, width},
                   (npk_rows){(float *)m->shared_gate, width}, 1, 1, width);
    net->ops->sigmoid_gate(&score, &one, &score, 1);
    return score;
}

npk_status npk_expert_mix(npk_net *net, const npk_expert *e, uint32_t count, npk_error *err)
{
    size_t ffn = e->out.cols;
    NPK_TRY(npk_linear_apply(net, &e->in, net->gathered, count, net->wide, err));
    for (size_t i = 0; i < count; i++)
        npk_gate(net, net->mixed + i * ffn, npk_row(net->parts[UP], i),
                 npk_row(net->parts[GATE], i), ffn);
    return NPK_OK;
}

/* `weights` has this expert's weight for each token. */
static npk_status add_expert(npk_net *net, const npk_expert *e, npk_rows weights, npk_error *err)
{
    size_t width = net->dims->hidden;
    uint32_t tokens[NPK_LARGEST_BATCH], count = 0;
    for (uint32_t token = 0; token < net->count; token++) {
        if (*npk_row(weights, token) != 0) {
            memcpy(net->gathered + count * width, net->normed + token * width,
                   width * sizeof(float));
            tokens[count++] = token;
        }
    }
    if (!count)
        return NPK_OK;
    NPK_TRY(npk_expert_mix(net, e, count, err));
    NPK_TRY(npk_linear_apply(net, &e->out, net->mixed, count, net->gathered, err));
    for (size_t i = 0; i < count; i++) {
        float weight = *npk_row(weights, tokens[i]), *sum = net->change + tokens[i] * width;
        for (size_t j = 0; j < width; j++)
            sum[j] += weight * net->gathered[i * width + j];
    }
    return NPK_OK;
}

npk_status npk_route_tokens(npk_net *net, const npk_mixture *m, npk_error *err)
{
    size_t width = net->dims->hidden, routed = net->dims->experts;
    NPK_TRY(npk_linear_apply(net, &m->router, net->normed, net->count, net->wide, err));
    for (size_t token = 0; token < net->count; token++) {
        float *weights = net->routing + token * (routed + 1);
        route(net, npk_row(net->parts[0], token), weights);
        weights[routed] = shared_weight(net, m, net->normed + token * width);
    }
    return NPK_OK;
}

static npk_status run(npk_net *net, const npk_block *block, npk_error *err)
{
    const npk_mixture *m = block->state;
    size_t width = net->dims->hidden, routed = net->dims->experts;
    NPK_TRY(npk_route_tokens(net, m, err));
    memset(net->change, 0, net->count * width * sizeof(float));
    for (size_t i = 0; i < m->count; i++)
        NPK_TRY(add_expert(net, &m->all[i], (npk_rows){net->routing + i, routed + 1}, err));
    return NPK_OK;
}

/* Families name these tensors as they please, but their GGUFs agree. */
static const npk_tensor *find(const npk_net *net, int layer, const char *gguf_name)
{
    npk_rules rules = npk_family_rules(net->model->family);
    for (const npk_rule **rule = rules.at; *rule; rule++)
        if (npk_equal((*rule)->gguf, gguf_name))
            return npk_model_find_in_layer(net->model, (uint32_t)layer, (*rule)->name);
    return NULL;
}

static npk_status open_expert(npk_net *net, const npk_tensor *const *matrices, npk_expert *e,
                              npk_error *err)
{
    NPK_TRY(npk_linear_of(net, matrices, DOWN, &e->in, err));
    return npk_linear_of(net, matrices + DOWN, 1, &e->out, err);
}

static npk_status open_routed(npk_net *net, int layer, npk_mixture *m, npk_error *err)
{
    static const char *const stacks[] = {"ffn_gate_exps.weight", "ffn_up_exps.weight",
                                         "ffn_down_exps.weight"};
    static const char *const bias_names[] = {"ffn_gate_exps.bias", "ffn_up_exps.bias",
                                             "ffn_down_exps.bias"};
    const npk_tensor *stacked[MATRICES];
    const float *biases[MATRICES];
    for (size_t i = 0; i < MATRICES; i++) {
        stacked[i] = find(net, layer, stacks[i]);
        NPK_TRY(npk_net_read(net, find(net, layer, bias_names[i]), &biases[i], err));
    }
    for (; m->count < net->dims->experts; m->count++) {
        npk_expert *e = &m->all[m->count];
        npk_tensor *own = npk_arena_alloc(net->arena, MATRICES, sizeof *own);
        if (!own)
            return npk_no_memory(err);
        for (size_t i = 0; i < MATRICES; i++) {
            /* An order repeats with each expert, or is none within one. */
            own[i] = *stacked[i];
            own[i].rows /= net->dims->experts;
            own[i].first_row += npk_order_source(&own[i].row_order, m->count * own[i].rows);
            const float *bias = biases[i] ? biases[i] + (size_t)m->count * own[i].rows : NULL;
            *(i == DOWN ? e->out.biases : e->in.biases + i) = bias;
        }
        NPK_TRY(open_expert(net, (const npk_tensor *[]){own, own + UP, own + DOWN}, e, err));
    }
    return NPK_OK;
}

npk_status npk_experts_open(npk_net *net, int layer, npk_block *block, npk_error *err)
{
    uint32_t routed = net->dims->experts;
    double active = net->model->arch.active_experts;
    if (!(active >= 1 && active <= routed))
        return npk_refuse(err, "%s: num_experts_per_tok is %g; expected 1 to %u", net->model->path,
                          active, routed);
    npk_mixture *m = block->state = npk_arena_alloc(net->arena, 1, sizeof *m);
    if (!m || !(m->all = npk_arena_alloc(net->arena, routed + 1, sizeof *m->all)))
        return npk_no_memory(err);
    block->run = run;
    net->scratch_floats = NPK_MAX(net->scratch_floats, routed);

    const npk_tensor *router = find(net, layer, "ffn_gate_inp.weight");
    NPK_TRY(npk_linear_of(net, &router, 1, &m->router, err));
    NPK_TRY(npk_net_read(net, find(net, layer, "ffn_gate_inp.bias"), m->router.biases, err));
    NPK_TRY(open_routed(net, layer, m, err));

    const npk_tensor *shared[] = {find(net, layer, "ffn_gate_shexp.weight"),
                                  find(net, layer, "ffn_up_shexp.weight"),
                                  find(net, layer, "ffn_down_shexp.weight")};
    if (!shared[GATE] || !shared[UP] || !shared[DOWN])
        return NPK_OK;
    NPK_TRY(npk_net_read(net, find(net, layer, "ffn_gate_inp_shexp.weight"), &m->shared_gate, err));
    return open_expert(net, shared, &m->all[m->count++], err);
}
