/* The kernels at every level against SHA-256 digests of another implementation's results: the
 * 1bit engine's converters and its scalar C loops. */
#include "base/checked.h"
#include "base/random.h"
#include "kernel/hadamard.h"
#include "kernel/matmul.h"
#include "kernel/quantise.h"
#include "support/sha256.h"
#include "support/ternary_cases.h"

#ifdef NPK_EMULATE_AVX512 /* linked with SIMDe's AVX-512, which needs AVX2 */
#define FIRST_LEVEL NPK_CPU_AVX512
#define LAST_LEVEL  (npk_cpu_native() >= NPK_CPU_AVX2 ? NPK_CPU_AVX512 : NPK_CPU_SCALAR)
#else
#define FIRST_LEVEL NPK_CPU_SCALAR
#define LAST_LEVEL  npk_cpu_native()
#endif

enum { ROWS = TERNARY_CASE_ACTIVATION_ROWS, WIDEST = 17408 };

typedef struct {
    const char *name;
    size_t block;
    const char *sums_of_one, *sums, *scaled, *projection;
} product_digests;

static const product_digests products[] = {
    {"smallest", 0, "37985f88ef0aa41ed0a2d2088729bce71994af70ead38344b5c7b01b8364e188",
     "4025e4f141d5cc6d94462a6ab8c344fd5a79d8e62caa66d929e309768b59c604",
     "e3bf7eef86b08bce5c2a5d3da0ffb960044704b40c488c7092b99ad7a7a9d5e8",
     "2d5fc320dbd057a4279e244ea71b795eefe0106b1bac31d02d64d2b92b4c4da0"},
    {"negative", 0, "b4a31d884fcd36b0ae64433e16ecec49be2419ce2d9a9a3fbde864a466eec251",
     "99299a4787eea1fd3e9677dca5af9566b45f21cfec83cdf4307e759074c15424",
     "847e48259fa7f3a46518042cb0d330cb02977433282afd6eed00508f3453b9a6",
     "1bad0122bd452e2d3fd002663a21625c992a2df3a9f7d4ef0d9247e259aa85d6"},
    {"subnormal", 1024, "e8d2ae0ea5ef36cff8e5effde8ef1678aed7e088057dc0cbb2baf2d2fac69274",
     "96315befe850ad416a23b4c7464ce2d0102dd5ff048975a55e5657cd2770b3fc",
     "6d534102f224b209ac5b16de74e8abb9f293b3614bbcf46c50596f023bab2b68",
     "85b92f1ae066f947f4e39e9433d027c44c391e3b391478a2c719fdb8d145214b"},
    {"paired", 0, "2a1f74613b0f4533b056d207b39bb138c681ac2d07f7196f284362f6480722f4",
     "8a6cb38f0162a5dc08787367beca7ff52bb5fa04072455df28dfe27a4f721a0b",
     "07efd224f029a37d62db7a64ff9a784a4b56a17bd971e3e72e6e4b195f0140ba",
     "84a072d7a026d732b5857762af2c83f257a49e11662f05ca495d67ea198935f7"},
    {"pad_rows", 0, "7d3ff67b1fdd573ee92cb588087388c63d3239e4deef077add587f3b6f4b08e5",
     "5536e1967f799c5ceb53c99be62b9668683ac62c70453ed59df88f83f148dee0",
     "134c49aaf35b8bb3cbcb499f4f28485be762a2e0121f129527e30a397340fa53",
     "313b67d286770795ce1316e0bae306e1943d4388a7f247a47c72875fa43b004e"},
    {"pad_k", 0, "d4017e8f207a9ccad9bfb9b73110bcc3f97d8cd326a89e1c617a6e75a67cd549",
     "e9102f295577554d8f7690ef2c8bf95d208ae945c4ff7b630f6af5d84f8f33f7",
     "b3e31f625e29243b5719605328619b8a3b365423a7ac86b12009e4bace864252",
     "7a41b225ab7f4158747ae2637e8c5c116ca4a8b41671b9c78b688b6d01f3fa99"},
    {"zero_blocks", 1024, "22c836b752055e3a0767277d20f3f7f14acee23b6059c0744b8517984c76a3f7",
     "3fb518038826cc17f411cdfd222e643121c7fe012a850cacb12e72851e75aa5a",
     "396670af6439c72b995e1d747e35b0fb6c2b83f1cebd2cfdf2e226ffd60d670e",
     "6467c9b2c52ec4007891ac6d38a768c0688f3184def5cef1c4920c38732e6874"},
    {"mode1", 1024, "2c758f0b5baf0e806000d555ef3d15601e7276c43f6a7de3bfe6abe9ef2b80ff",
     "0a65b56f7eacdc3c2e353b04aed30228528b36a5a035145a356a033159337b70",
     "f61255faddf9966ce7f0923769844f26eb11472441ff58816d47649661d0f0fb",
     "57d0ca0acf8b80ad3f4d0103cef1ad6e4094b16138df1aa63146af84f94723aa"},
    {"ffn_gate", 1024, "e6ef4224a0f9d92368a751c80e75cb887afcd65af09bd4c2ff5269158325e56d",
     "be896f56c5045fa30122ce414d0b4cd72b2cd1ca22f1b3febcdf6f5ba6c06fac",
     "0a90d950aeab8acca9e27e8dd667cbf59aeb164acc4e0efb54a44d0779b8a53b",
     "70ae04e44e301b7048b66ab04517dfbcb5c3a2bcfa104ba51aa6c1ed27144be2"},
};

static const struct {
    uint64_t seed;
    size_t count, block;
    uint32_t scale_bits;
    const char *forward, *inverse, *quantised;
} rotations[] = {
    {20, 8, 4, 0x3D8E6682, "372274fbbc788cd3d66b6074377aef97461f51535151c93d3a6220a4af48fc43",
     "2592659c8e02e88c1e4162a1b994cb5a3c6a352b530989ad8fac3784fa34b9de",
     "f9e201ea698a8b607455bd4468640d7d77a21a1aaa2f076ad2d3f82ec491b512"},
    {21, 5120, 1024, 0x3E1BB541, "d3cfb8ee637c9e4a0149937ffe4a58bca90814e818bd9aff26d70c7d09990ef7",
     "a25bf3d7a05c0587b22217283ae060d2e0bfbf12928be1133cc48fbe475ca636",
     "9e3fa398e7e5941972afb6c98d4098df8fd84d4b68ad7f03ed35d27a4d8d3e6b"},
    {22, 6144, 1024, 0x3E0AFD64, "a7daebb10d1f5d035b57db3bb01d410b09bd8eab61b7275bed040c9f54f33e15",
     "ea72ad317cd6b522c41b4a07d4e24404d827c339d35b74e2fc42f79eb9cef7c3",
     "01f8cfe50080b0292cbc336432a9eab7c8b76589a8f58b5fe10007350bb472e6"},
    {23, 17408, 1024, 0x3E0E49EE,
     "f07791669bf25668e2b963fc0a27ecb6420e034b3b0c4b42dbfe7081b21a134b",
     "ba46dfa6f8bed863efa4e07cfcb2ca6bcb167f09eee013342fc2356c0e0b92a9",
     "e68c231a0646cc0ccfb77388ed8b8b273bd229bde056e1e7afcc318cdf4378aa"},
    {24, 2048, 512, 0x3E0108C8, "97fb7572cc3226c2790dc1403fd0f9789b834096b124766c4f3108c916c799e2",
     "576d0ea3dea6ce573e0dfa9bc64d055931807e442a99fec7e85c3cdd19c3ef0f",
     "c3a406d35b71b004f63a7587622e9ced521a429a42791d412662b6dd6fe1fa44"},
};

static const struct {
    size_t count;
    uint32_t bits[8], scale_bits;
    int8_t q[8];
} roundings[] = {
    {8,
     {0x42FE0000, 0x3F000000, 0xBF000000, 0x3FC00000, 0x40200000, 0xC0200000, 0x3EFFFFFF,
      0xC2FD0000},
     0x3F800000,
     {127, 1, -1, 2, 3, -3, 0, -127}},
    {4, {0x00000000, 0x00000000, 0x00000000, 0x00000000}, 0x3F800000, {0, 0, 0, 0}},
    {6,
     {0x3DCCCCCD, 0xBE4CCCCD, 0x3E99999A, 0x3D4CCCCD, 0xBE19999A, 0x3A83126F},
     0x3B1ACF38,
     {42, -85, 127, 21, -64, 0}},
};

static float x[WIDEST], signs[WIDEST];

static void draw_input(uint64_t seed, size_t count)
{
    for (size_t k = 0; k < count; k++) {
        x[k] = (float)((int32_t)(npk_draw(seed, 3, k) >> 40) - (1 << 23)) * 0x1p-20f;
        signs[k] = npk_draw(seed, 4, k) >> 63 ? -1.0f : 1.0f;
    }
}

static void check_product(const product_digests *want, const ternary_case *c, npk_cpu cpu,
                          const npk_weights *weights)
{
    npk_error err;
    npk_workspace space = {.cpu = cpu, .threads = 2};
    size_t width = weights->rows;
    int8_t *a = ternary_case_activations(c);
    int64_t *sums = malloc(ROWS * width * sizeof *sums);
    float *y = malloc(ROWS * width * sizeof *y), ones[ROWS];
    require(sums && y);

    assert_ok(npk_kernel_sums(&space, weights, a, 1, sums, &err));
    assert_sha256(sums, width * sizeof *sums, want->sums_of_one);
    assert_ok(npk_kernel_sums(&space, weights, a, ROWS, sums, &err));
    assert_sha256(sums, ROWS * width * sizeof *sums, want->sums);

    for (size_t m = 0; m < ROWS; m++)
        ones[m] = 1;
    npk_activations given = {.rows = ROWS, .cols = weights->cols, .values = a, .scales = ones};
    assert_ok(npk_kernel_project(&space, weights, &given, weights->rows, y, width, &err));
    assert_sha256(y, ROWS * width * sizeof *y, want->scaled);

    npk_activations quantised = {0};
    draw_input(c->seed, c->cols);
    assert_ok(npk_activations_set(&quantised, &space, x, 1, c->cols, signs, want->block, &err));
    assert_ok(npk_kernel_project(&space, weights, &quantised, weights->rows, y, width, &err));
    assert_sha256(y, width * sizeof *y, want->projection);

    npk_activations_free(&quantised);
    npk_workspace_free(&space);
    free(y);
    free(sums);
    free(a);
}

static void check_layout(const product_digests *want, const ternary_case *c, const uint8_t *t2,
                         const npk_layout *layout)
{
    npk_error err;
    npk_cpu native = npk_cpu_native();
    uint32_t rows = ternary_case_padded_rows(c), cols = ternary_case_padded_cols(c);
    uint8_t *image = malloc(npk_weights_bytes(layout, rows, cols));
    uint8_t *ref = malloc(npk_image_ref_bytes(rows));
    require(image && ref);
    if (layout)
        assert_ok(npk_image_encode(native, layout, t2, rows, cols, image, ref, &err));
    npk_weights weights;
    assert_ok(npk_weights_init(&weights, &(npk_workspace){.cpu = native, .threads = 2}, layout,
                               rows, cols, layout ? image : t2, ref, &err));
    for (npk_cpu cpu = FIRST_LEVEL; cpu <= LAST_LEVEL; cpu++) {
        /* Plain and emulated code are slow, so they take the full-size matrix in one layout. */
        bool slow = cpu == NPK_CPU_SCALAR || cpu > native;
        if (!slow || rows < WIDEST || layout == &npk_layouts[NPK_T2S2])
            check_product(want, c, cpu, &weights);
    }
    npk_weights_release(&weights);
    free(ref);
    free(image);
}

static void sums_and_projections_match_in_every_layout(void **state)
{
    (void)state;
    for (size_t i = 0; i < NPK_COUNT(products); i++) {
        const ternary_case *c = ternary_case_named(products[i].name);
        uint8_t *t2 = ternary_case_t2(c);
        check_layout(&products[i], c, t2, NULL);
        for (size_t layout = 0; layout < NPK_LAYOUTS; layout++)
            check_layout(&products[i], c, t2, &npk_layouts[layout]);
        free(t2);
    }
}

static void rotations_match(void **state)
{
    (void)state;
    static int8_t q[WIDEST];
    for (npk_cpu cpu = FIRST_LEVEL; cpu <= LAST_LEVEL; cpu++) {
        for (size_t i = 0; i < NPK_COUNT(rotations); i++) {
            size_t count = rotations[i].count;
            draw_input(rotations[i].seed, count);
            npk_unrotate(cpu, x, signs, count, rotations[i].block);
            assert_sha256(x, count * sizeof *x, rotations[i].inverse);
            draw_input(rotations[i].seed, count);
            npk_rotate(cpu, x, signs, count, rotations[i].block);
            assert_sha256(x, count * sizeof *x, rotations[i].forward);
            float scale = npk_quantise_activations(cpu, x, count, q);
            assert_int_equal(npk_load_u32(&scale), rotations[i].scale_bits);
            assert_sha256(q, count, rotations[i].quantised);
        }
    }
}

/* Repeating the values leaves the scale alone, and brings them to the vector code too. */
static void roundings_match(void **state)
{
    (void)state;
    enum { COUNT = 72 };
    int8_t q[COUNT];
    for (npk_cpu cpu = FIRST_LEVEL; cpu <= LAST_LEVEL; cpu++) {
        for (size_t i = 0; i < NPK_COUNT(roundings); i++) {
            for (size_t k = 0; k < COUNT; k++)
                x[k] = npk_load_f32(&roundings[i].bits[k % roundings[i].count]);
            float scale = npk_quantise_activations(cpu, x, COUNT, q);
            assert_int_equal(npk_load_u32(&scale), roundings[i].scale_bits);
            for (size_t k = 0; k < COUNT; k++)
                assert_int_equal(q[k], roundings[i].q[k % roundings[i].count]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sums_and_projections_match_in_every_layout),
        cmocka_unit_test(rotations_match),
        cmocka_unit_test(roundings_match),
    };
    return LAST_LEVEL < FIRST_LEVEL ? 77 : cmocka_run_group_tests(tests, NULL, NULL);
}
