/* The one error convention: a function returns a weir_status, and whoever first sees a failure words it. */
#ifndef WEIR_BASE_ERROR_H
#define WEIR_BASE_ERROR_H

#include <weir/status.h>

#define WEIR_ERROR_TEXT_SIZE 1024

/* Sets the thread's error text. The arguments may include weir_last_error(). */
__attribute__((format(printf, 1, 2), cold, noinline)) void weir_set_error(const char *format, ...);

/* Sets the thread's error text and yields status. */
#define WEIR_FAIL(status, ...) (weir_set_error(__VA_ARGS__), (status))

#define WEIR_FAIL_HOST_MEMORY() WEIR_FAIL(WEIR_ERROR_OUT_OF_HOST_MEMORY, "out of host memory")

/* For a teardown that goes on past failures: keeps the latest, whose text the thread has. */
static inline void weir_keep_failure(weir_status *kept, weir_status status)
{
    if (status != WEIR_OK)
        *kept = status;
}

#define WEIR_TRY(call)                                                                                       \
    do {                                                                                                     \
        weir_status tried_ = (call);                                                                         \
        if (tried_ != WEIR_OK)                                                                               \
            return tried_;                                                                                   \
    } while (0)

#endif
