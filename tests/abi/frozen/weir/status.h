/* Errors and logging. A call that fails changes nothing, and the allocator stays usable. */
#ifndef WEIR_STATUS_H
#define WEIR_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

typedef enum weir_status {
    WEIR_OK = 0,
    WEIR_ERROR_OUT_OF_MEMORY = 1,      /* the card, or the limit option, has no room */
    WEIR_ERROR_OUT_OF_HOST_MEMORY = 2, /* malloc failed */
    WEIR_ERROR_INVALID_ARGUMENT = 3,
    WEIR_ERROR_INVALID_POINTER = 4, /* not the start of a live block */
    WEIR_ERROR_INVALID_DEVICE = 5,  /* no such device, or a stream or buffer of another one */
    WEIR_ERROR_INVALID_OPTION = 6,  /* an unknown name or a bad value */
    WEIR_ERROR_INVALID_STATE = 7,   /* the call is out of order, or comes too late */
    WEIR_ERROR_NO_DRIVER = 8,       /* no usable CUDA driver or GPU */
    WEIR_ERROR_NO_NCCL = 9,         /* no usable NCCL */
    WEIR_ERROR_CUDA = 10,           /* a driver call failed */
    WEIR_ERROR_NCCL = 11,           /* an NCCL call failed */
    WEIR_ERROR_DEVICE_LOST = 12,    /* a sticky CUDA error: the process must restart */
    WEIR_ERROR_CAPTURING = 13,      /* the stream is capturing a graph */
    WEIR_ERROR_WORK_FAILED = 14,    /* the communication pool awaits weir_comm_reset */
    WEIR_ERROR_TIMEOUT = 15,        /* a non-blocking communicator did not become ready */
    WEIR_ERROR_RANKS_DIFFER = 16    /* from weir_comm_verify */
} weir_status;

/* The constant's name, such as "WEIR_ERROR_OUT_OF_MEMORY". */
const char *weir_status_name(weir_status status);

/* The cause of the calling thread's latest failed call. Valid until that thread's next call. */
const char *weir_last_error(void);

/* The loaded library's version, as "major.minor.patch". */
const char *weir_version(void);

typedef enum weir_log_level {
    WEIR_LOG_WARNING = 1,
    WEIR_LOG_INFO = 2
} weir_log_level;

/* May run on any thread with Weir's locks held, so it must not call Weir. */
typedef void (*weir_log_handler)(void *context, weir_log_level level, const char *message);

/* Sends the process's messages to handler. NULL restores the default, which prints warnings to stderr. */
void weir_set_log_handler(weir_log_handler handler, void *context);

#ifdef __cplusplus
}
#endif
#endif
