/* Work hooks: how a collective layer tells Weir which buffers are in flight. A buffer freed meanwhile is
 * held. Weir forgets an item once its work has ended; hooks on a forgotten item are harmless. */
#ifndef WEIR_WORK_H
#define WEIR_WORK_H

#include <weir/status.h>
#include <weir/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weir_work {
    uint64_t id;
} weir_work;

typedef enum weir_work_kind {
    WEIR_WORK_COLLECTIVE = 0,
    /* A send or a receive, which may end only after this thread's later work. The communication pool skips
     * its buffers until weir_work_waited. */
    WEIR_WORK_POINT_TO_POINT = 1
} weir_work_kind;

typedef struct weir_work_info {
    size_t struct_size; /* sizeof(weir_work_info) */
    int device;
    weir_work_kind kind;
    weir_stream stream;   /* where the work will be enqueued */
    weir_comm comm;       /* an attached communicator, or NULL for work that is not NCCL's */
    void *const *buffers; /* starts of live blocks, of either pool; NULL entries are ignored */
    size_t buffer_count;
} weir_work_info;

/* Call before enqueuing, on the communicator's thread. Registers any segment that comm has not seen. */
weir_status weir_work_begin(weir_allocator *allocator, const weir_work_info *info, weir_work *work);

/* Call once the work is on its stream, so after the outermost ncclGroupEnd, and even if enqueuing failed.
 * Takes the work's fence. */
weir_status weir_work_enqueued(weir_allocator *allocator, weir_work work);

/* Says that the caller has made stream wait for the work. That stream may then reuse its buffers at once. */
weir_status weir_work_waited(weir_allocator *allocator, weir_work work, weir_stream stream);

/* The two completion hooks make no CUDA call and take no lock, so a watchdog thread may call them. Neither is
 * required. Failed work holds its buffers until its fence passes, and puts the communication pool in an error
 * state until weir_comm_reset. */
weir_status weir_work_completed(weir_allocator *allocator, weir_work work);
weir_status weir_work_failed(weir_allocator *allocator, weir_work work);

#ifdef __cplusplus
}
#endif
#endif
