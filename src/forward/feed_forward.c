/* The gated feed-forward block: down(activation(gate(x)) * up(x)). */
#include "base/checked.h"
#include "forward/layers.h"

enum { GATE, UP }; /* in net->parts */

void npk_gate(const npk_net *net, float *out, const float *up, float *gate, size_t count)
{
    const npk_arch *arch = &net->model->arch;
    if (net->model->family->clamps_gates) {
        float limit = (float)arch->gate_limit, slope = (float)arch->gate_slope;
        for (size_t i = 0; i < count; i++) {
            float x = NPK_MIN(gate[i], limit);
            out[i] = (NPK_MAX(NPK_MIN(up[i], limit), -limit) + 1) * x;
            gate[i] = slope * x;
        }
    } else if (arch->activation == NPK_GELU_TANH) { /* (1 + tanh(u)) / 2 is sigmoid(2 u) */
        for (size_t i = 0; i < count; i++) {
            float x = gate[i];
            out[i] = up[i] * x;
            gate[i] = 1.5957691216f * (x + 0.044715f * x * x * x);
        }
    } else {
        net->ops->silu_gate(out, up, gate, count);
        return;
    }
    net->ops->sigmoid_gate(out, out, gate, count);
}

static npk_status gate_token(void *context, size_t token, int worker, npk_error *err)
{
    (void)worker, (void)err;
    const npk_net *net = context;
    size_t ffn = net->block->out.cols;
    npk_gate(net, net->mixed + token * ffn, npk_row(net->parts[UP], token),
             npk_row(net->parts[GATE], token), ffn);
    return NPK_OK;
}

static npk_status combine(npk_net *net, void *state, npk_error *err)
{
    (void)state;
    return npk_net_parallel(net, net->run.count, gate_token, net, err);
}

npk_status npk_feed_forward_open(npk_net *net, int layer, npk_block *block, npk_error *err)
{
    static const char *const in[] = {"mlp.gate_proj", "mlp.up_proj", NULL};
    static const char *const out[] = {"mlp.down_proj", NULL};
    block->combine = combine;
    NPK_TRY(npk_linear_open(net, layer, in, &block->in, err));
    return npk_linear_open(net, layer, out, &block->out, err);
}
