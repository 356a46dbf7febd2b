/* Numbers as text, and as Linux computes them. printf, strtod and the mathematics are mingw-w64's
 * own, linked in, so they are the same on every Windows. The build has the linker send calls of
 * localeconv, fmaf and roundf to the functions at the end. */
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/os.h"

int npk_os_format(char *to, size_t size, const char *format, va_list args)
{
    return vsnprintf(to, size, format, args);
}

double npk_os_parse_real(const char *text, char **end)
{
    return strtod(text, end);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
const struct lconv *__wrap_localeconv(void);
float __wrap_fmaf(float a, float b, float c);
float __wrap_roundf(float x);

/* Where printf and strtod get the decimal point, whatever locale the caller's program has set. */
const struct lconv *__wrap_localeconv(void)
{
    static const struct lconv plain = {.decimal_point = ".", .thousands_sep = "", .grouping = ""};
    return &plain;
}

/* mingw-w64's rounds more than once. The product is exact as a double, and a sum that is rounded to
 * an odd last bit then rounds to the right float. */
float __wrap_fmaf(float a, float b, float c)
{
    double product = (double)a * b, sum = product + c, taken = sum - product;
    double lost = (product - (sum - taken)) + (c - taken);
    uint64_t bits;
    memcpy(&bits, &sum, sizeof bits);
    if (isfinite(sum) && lost != 0)
        bits = (bits - ((lost < 0) != (sum < 0))) | 1;
    memcpy(&sum, &bits, sizeof sum);
    return (float)sum;
}

/* mingw-w64's rounds the float below one half up. */
float __wrap_roundf(float x)
{
    return (float)trunc(x + copysign(0.5, x));
}
/* NOLINTEND(bugprone-reserved-identifier) */
