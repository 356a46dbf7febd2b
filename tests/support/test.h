/* cmocka with the headers that it needs first, and what most tests want. */
#ifndef NPK_TESTS_TEST_H
#define NPK_TESTS_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "support/host.h"

/* Unlike cmocka's own failures, this one is known to the analyser not to return. */
#define require(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fail_msg("required: %s", #condition);                                                  \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

/* Both expect an `npk_error err` in scope, which `call` is given. */
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != NPK_OK) {                                                                    \
            fail_msg("%s: %s", #call, err.message);                                                \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define assert_fails(call, expected_status, words)                                                 \
    do {                                                                                           \
        assert_int_equal(call, expected_status);                                                   \
        if (!strstr(err.message, words))                                                           \
            fail_msg("'%s' is not in: %s", words, err.message);                                    \
    } while (0)

/* Setup and teardown for a test that wants an empty directory, and a path inside it. */
int scratch_setup(void **state);
int scratch_teardown(void **state);
npk_path scratch_path(void **state, const char *name);

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_setup, scratch_teardown)

/* A path under the reference material beside the checkout; skips the test if it is not there. */
npk_path shared_path(const char *name);

#endif
