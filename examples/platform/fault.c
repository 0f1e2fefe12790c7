#include "fault.h"

#include <stdarg.h>
#include <stdio.h>

void fault_set(struct fault *fault, const char *format, ...)
{
    if (atomic_exchange(&fault->claimed, true))
        return;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(fault->text, sizeof fault->text, format, arguments);
    va_end(arguments);
    atomic_store(&fault->written, true);
}

const char *fault_text(struct fault *fault)
{
    return atomic_load(&fault->written) ? fault->text : NULL;
}
