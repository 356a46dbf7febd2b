#include "base/error.h"

#include <stdarg.h>
#include <string.h>

#include "base/os.h"

void npk_error_set(npk_error *err, npk_status status, const char *format, ...)
{
    if (!err)
        return;
    char message[sizeof err->message]; /* an argument may be the old message */
    va_list args;
    va_start(args, format);
    npk_os_format(message, sizeof message, format, args);
    va_end(args);
    err->status = status;
    memcpy(err->message, message, strlen(message) + 1);
}

void npk_error_prefix(npk_error *err, const char *format, ...)
{
    if (!err)
        return;
    char context[sizeof err->message / 2];
    va_list args;
    va_start(args, format);
    npk_os_format(context, sizeof context, format, args);
    va_end(args);
    npk_error_set(err, err->status, "%s: %s", context, err->message);
}
