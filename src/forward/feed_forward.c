/* The gated feed-forward block: down(silu(gate(x)) * up(x)). */
#include "forward/layers.h"

enum { GATE, UP }; /* in net->parts */

static npk_status gate_token(void *context, size_t token, int worker, npk_error *err)
{
    (void)worker, (void)err;
    npk_net *net = context;
    size_t ffn = net->dims->ffn;
    net->ops->silu_gate(net->mixed + token * ffn, npk_row(net->parts[UP], token),
                        npk_row(net->parts[GATE], token), ffn);
    return NPK_OK;
}

static npk_status combine(npk_net *net, void *state, npk_error *err)
{
    (void)state;
    return npk_net_parallel(net, net->count, gate_token, net, err);
}

npk_status npk_feed_forward_open(npk_net *net, int layer, npk_block *block, npk_error *err)
{
    static const char *const in[] = {"mlp.gate_proj", "mlp.up_proj", NULL};
    static const char *const out[] = {"mlp.down_proj", NULL};
    block->combine = combine;
    NPK_TRY(npk_linear_open(net, layer, in, &block->in, err));
    return npk_linear_open(net, layer, out, &block->out, err);
}
