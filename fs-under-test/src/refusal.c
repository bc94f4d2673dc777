#include "refusal.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int refuse(struct simurgh_cause *cause, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (cause)
        vsnprintf(cause->text, sizeof cause->text, format, arguments);
    va_end(arguments);
    return -code;
}

int refuse_errno(struct simurgh_cause *cause, const char *action)
{
    int code = errno ? errno : EIO;
    return refuse(cause, code, "cannot %s: %s", action, strerror(code));
}
