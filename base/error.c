#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <weir/types.h>

static _Thread_local char last_error[WEIR_ERROR_TEXT_SIZE];

void weir_set_error(const char *format, ...)
{
    char text[sizeof last_error];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(last_error, text, strlen(text) + 1);
}

const char *weir_last_error(void)
{
    return last_error;
}

#define NAME(status)                                                                                         \
    case status:                                                                                             \
        return #status

const char *weir_status_name(weir_status status)
{
    switch (status) {
        NAME(WEIR_OK);
        NAME(WEIR_ERROR_OUT_OF_MEMORY);
        NAME(WEIR_ERROR_OUT_OF_HOST_MEMORY);
        NAME(WEIR_ERROR_INVALID_ARGUMENT);
        NAME(WEIR_ERROR_INVALID_POINTER);
        NAME(WEIR_ERROR_INVALID_DEVICE);
        NAME(WEIR_ERROR_INVALID_OPTION);
        NAME(WEIR_ERROR_INVALID_STATE);
        NAME(WEIR_ERROR_NO_DRIVER);
        NAME(WEIR_ERROR_NO_NCCL);
        NAME(WEIR_ERROR_CUDA);
        NAME(WEIR_ERROR_NCCL);
        NAME(WEIR_ERROR_DEVICE_LOST);
        NAME(WEIR_ERROR_CAPTURING);
        NAME(WEIR_ERROR_WORK_FAILED);
        NAME(WEIR_ERROR_TIMEOUT);
        NAME(WEIR_ERROR_RANKS_DIFFER);
    }
    return "an unknown status";
}

#define TEXT(number) #number
#define VERSION(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

const char *weir_version(void)
{
    return VERSION(WEIR_VERSION_MAJOR, WEIR_VERSION_MINOR, WEIR_VERSION_PATCH);
}
