/* Failing with a sentence: where, what was found, what was expected, what to do next. */
#ifndef NPK_BASE_ERROR_H
#define NPK_BASE_ERROR_H

#include "npupack/core.h"

/* On Windows, GCC takes "printf" to mean Microsoft's, which has no %zu. */
#ifdef __clang__
#define NPK_PRINTF(format_arg, first_arg) __attribute__((format(printf, format_arg, first_arg)))
#else
#define NPK_PRINTF(format_arg, first_arg) __attribute__((format(gnu_printf, format_arg, first_arg)))
#endif

/* Returns a failure to the caller. Only for code that holds nothing it must release. */
#define NPK_TRY(call)                                                                              \
    do {                                                                                           \
        npk_status tried = (call);                                                                 \
        if (tried != NPK_OK)                                                                       \
            return tried;                                                                          \
    } while (0)

/* Macros, so that the compiler and the analyser see which status comes back. */
#define npk_fail(err, status, ...) (npk_error_set(err, status, __VA_ARGS__), (npk_status)(status))
#define npk_refuse(err, ...)       npk_fail(err, NPK_ERR_INPUT, __VA_ARGS__)
#define npk_no_memory(err)         npk_fail(err, NPK_ERR_SYSTEM, "out of memory")

void npk_error_set(npk_error *err, npk_status status, const char *format, ...) NPK_PRINTF(3, 4);

/* Puts "<context>: " in front of the message. */
void npk_error_prefix(npk_error *err, const char *format, ...) NPK_PRINTF(2, 3);

#endif
