#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"

/* Guards the handler and its context. Nothing is locked under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static weir_log_handler installed;
static void *installed_context;

void weir_set_log_handler(weir_log_handler handler, void *context)
{
    pthread_mutex_lock(&lock);
    installed = handler;
    installed_context = context;
    pthread_mutex_unlock(&lock);
}

void weir_log(weir_log_level level, const char *format, ...)
{
    char text[WEIR_ERROR_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&lock);
    if (installed)
        installed(installed_context, level, text);
    else if (level == WEIR_LOG_WARNING)
        fprintf(stderr, "weir: %s\n", text);
    pthread_mutex_unlock(&lock);
}
