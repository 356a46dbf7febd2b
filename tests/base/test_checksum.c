#include "support/test.h"

#include "base/checksum.h"

enum { SIZE = 10000, PIECE = 4096 };

/* The header's formula, worked out with the Python package xxhash. */
#define EXPECTED 0x83a19fa62df73a85u

static void fill(uint8_t *data)
{
    for (size_t i = 0; i < SIZE; i++)
        data[i] = (uint8_t)(i * 7 % 251);
}

static void pieces_add_up_at_every_level(void **state)
{
    (void)state;
    uint8_t data[SIZE];
    fill(data);
    for (npk_cpu cpu = NPK_CPU_SCALAR; cpu <= npk_cpu_native(); cpu++) {
        assert_int_equal(npk_checksum(cpu, data, SIZE, PIECE, 0), EXPECTED);
        assert_int_equal(npk_checksum(cpu, data + PIECE, SIZE - PIECE, PIECE, 1) +
                             npk_checksum(cpu, data, PIECE, PIECE, 0),
                         EXPECTED);
    }
}

static void a_changed_bit_or_a_moved_piece_shows(void **state)
{
    (void)state;
    uint8_t data[SIZE];
    fill(data);
    npk_cpu cpu = npk_cpu_native();
    assert_int_not_equal(npk_checksum(cpu, data, PIECE, PIECE, 0),
                         npk_checksum(cpu, data, PIECE, PIECE, 1));
    for (size_t i = 0; i < SIZE; i++) {
        data[i] ^= 1;
        assert_int_not_equal(npk_checksum(cpu, data, SIZE, PIECE, 0), EXPECTED);
        data[i] ^= 1;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_add_up_at_every_level),
        cmocka_unit_test(a_changed_bit_or_a_moved_piece_shows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
