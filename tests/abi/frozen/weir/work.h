/* Work hooks: how a collective layer tells Weir which buffers are in flight. A buffer freed meanwhile is
 * held. Weir lets an item go once its work has ended; hooks on it are then harmless, though a failure still
 * counts. */
#ifndef WEIR_WORK_H
#define WEIR_WORK_H

#include <weir/status.h>
#include <weir/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEIR_WORK_NAME_SIZE 32

typedef struct weir_work {
    uint64_t id;
} weir_work;

typedef enum weir_work_kind {
    WEIR_WORK_COLLECTIVE = 0,
    /* A send or a receive, which may end only after this thread's later work. A communication pool skips its
     * buffers until weir_work_waited. */
    WEIR_WORK_POINT_TO_POINT = 1
} weir_work_kind;

enum {
    /* The work runs on the stream that its buffers are used on, like any kernel, and needs no wait. Once it
     * is enqueued it holds nothing, and it costs no event, unless a buffer was freed before that, or there is
     * no context fence and the stream is not retained. */
    WEIR_WORK_ON_CURRENT_STREAM = 1,
    /* Measures the time on the stream from the begin hook to the enqueued hook, with two more events. */
    WEIR_WORK_TIMED = 2
};

typedef struct weir_work_info {
    size_t struct_size; /* sizeof(weir_work_info) */
    int device;
    weir_work_kind kind;
    weir_stream stream;   /* where the work will be enqueued */
    weir_comm comm;       /* an attached communicator, or NULL for work that is not NCCL's */
    void *const *buffers; /* starts of live blocks, of any pool; NULL entries are ignored */
    size_t buffer_count;
    uint32_t flags;
    const char *name; /* for the records, cut to fit; may be NULL */
    uint64_t bytes;   /* for the records; 0 means the sum of the buffers' sizes */
} weir_work_info;

/* Call before enqueuing, on the communicator's thread. Registers any segment that comm has not seen.
 *
 * If stream is capturing, the item stands for every launch of the graph, and holds its buffers until
 * weir_work_retired. NCCL registers whatever a captured collective touches, so one may use the compute pool,
 * whose pages move, only under NCCL_GRAPH_REGISTER=0. */
weir_status weir_work_begin(weir_allocator *allocator, const weir_work_info *info, weir_work *work);

/* Call after the outermost ncclGroupEnd, and even if enqueuing failed. Waits until a non-blocking
 * communicator has put the work on its stream, and takes the work's fence. If NCCL reports an error, the work
 * counts as failed. */
weir_status weir_work_enqueued(weir_allocator *allocator, weir_work work);

/* Says that the caller has made stream wait for the work. That stream may then reuse its buffers at once. For
 * captured work it does nothing. */
weir_status weir_work_waited(weir_allocator *allocator, weir_work work, weir_stream stream);

/* Says that captured work's graph has been destroyed, and that stream comes after all of its launches. */
weir_status weir_work_retired(weir_allocator *allocator, weir_work work, weir_stream stream);

typedef enum weir_work_failure {
    WEIR_FAILURE_NONE = 0,
    WEIR_FAILURE_TIMEOUT = 1,
    WEIR_FAILURE_NCCL = 2,
    WEIR_FAILURE_REMOTE = 3,
    WEIR_FAILURE_ABORTED = 4
} weir_work_failure;

/* The two completion hooks make no CUDA call and take no lock, so a watchdog thread may call them. Neither is
 * required.
 *
 * Report a failure before aborting the communicator. It puts the pools of the work's buffers and
 * communicator, or else the default one, in an error state until weir_comm_reset. The buffers are held until
 * the work's fence has passed and no peer can write to them: until its communicator is aborted or detached,
 * or those pools reset. */
weir_status weir_work_completed(weir_allocator *allocator, weir_work work);
weir_status weir_work_failed(weir_allocator *allocator, weir_work work, weir_work_failure failure);

/* Asks the device which work has ended, and lets it go. Weir does this by itself only when it needs to. */
weir_status weir_work_poll(weir_allocator *allocator, int device);

typedef enum weir_work_state {
    WEIR_WORK_BEGUN = 0,     /* not yet enqueued */
    WEIR_WORK_ENQUEUED = 1,  /* and not yet known to have ended */
    WEIR_WORK_UNTRACKED = 2, /* enqueued on the current stream, with no event to tell when it ends */
    WEIR_WORK_CAPTURED = 3,
    WEIR_WORK_COMPLETED = 4,
    WEIR_WORK_FAILED = 5
} weir_work_state;

typedef struct weir_work_record {
    uint64_t sequence; /* from 1, on its device */
    char name[WEIR_WORK_NAME_SIZE];
    uint64_t bytes;
    weir_work_state state;
    weir_work_failure failure;
    uint64_t age_ns;      /* since it began */
    uint64_t duration_ns; /* of timed work that Weir has let go; otherwise 0 */
} weir_work_record;

typedef void (*weir_work_visitor)(void *context, const weir_work_record *record);

/* Visits a device's items in order of sequence: every unfinished one, and at least the 128 that ended last.
 * This and weir_work_dump make no CUDA call and take no lock, so any thread may call them while CUDA is
 * stuck. */
weir_status weir_work_visit(weir_allocator *allocator, int device, weir_work_visitor visitor, void *context);

/* Writes every device's items to a file descriptor, as a table. */
weir_status weir_work_dump(weir_allocator *allocator, int descriptor);

#ifdef __cplusplus
}
#endif
#endif
