/* The pinned host pool: page-locked buffers that the host and every device may use.
 *
 * The host may write to a buffer as soon as it has it, so a freed buffer is reused only once the work behind
 * it has ended. No free waits. Each accepts NULL, does nothing in a forked child, and on failure leaves the
 * buffer live. */
#ifndef WEIR_HOST_H
#define WEIR_HOST_H

#include <weir/stats.h>
#include <weir/status.h>
#include <weir/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The pool's figures count buffers of this size or more as large. */
#define WEIR_HOST_LARGE ((size_t)8 << 20)

/* Gives a buffer aligned to WEIR_ALIGNMENT. A size of 0 gives NULL and WEIR_OK; on failure *pointer is NULL.
 * Locking memory needs a context: Weir uses a device that the process has started, or else starts device 0.
 */
weir_status weir_host_alloc(weir_allocator *allocator, size_t size, void **pointer);

/* Declares that stream uses the buffer: after the free, it is held until the work then on stream ends. stream
 * must outlive the free. */
weir_status weir_host_record_stream(weir_allocator *allocator, void *pointer, int device, weir_stream stream);

/* Frees a buffer whose last use is on stream. Other streams must have been joined to that one, or recorded.
 */
weir_status weir_host_free(weir_allocator *allocator, void *pointer, int device, weir_stream stream);

/* Frees a buffer that only recorded streams may still touch. With none, it can be reused at once,
 * unless a graph was captured while it was live. That holds it until the graph is gone, or a trim; so too
 * below. */
weir_status weir_host_free_recorded(weir_allocator *allocator, void *pointer);

/* Frees a buffer whose users are unknown, behind a fence over all streams of every device that the process
 * has started. Without the context fence, only a wait for those devices brings it back: at a trim, at the
 * limit, on a full host, or in weir_host_reclaim_unjoined. */
weir_status weir_host_free_unjoined(weir_allocator *allocator, void *pointer);

/* As weir_reclaim_unjoined, once such buffers outweigh both the live ones and 256 MiB. */
weir_status weir_host_reclaim_unjoined(weir_allocator *allocator);

/* Finds the live buffer that holds address, and its size as requested. Without one, gives NULL and 0. */
weir_status weir_host_find(weir_allocator *allocator, const void *address, void **pointer, size_t *size);

/* Waits for the work behind freed buffers, then unlocks every segment that holds no live buffer. Unlocking
 * waits for the devices, but harms no capture. */
weir_status weir_host_trim(weir_allocator *allocator);

/* The same, but a buffer whose work has not ended keeps its segment, and is not waited for. */
weir_status weir_host_trim_idle(weir_allocator *allocator);

/* The pool's figures. Here small means under WEIR_HOST_LARGE, reserved bytes are locked bytes, and the
 * mapping counters count the calls that lock and unlock. None of the three starts anything. */
weir_status weir_host_stats_read(weir_allocator *allocator, weir_stats **stats);
weir_status weir_host_reset_peaks(weir_allocator *allocator);
weir_status weir_host_reset_totals(weir_allocator *allocator);

/* Gives the file of the jemalloc that serves small buffers, or NULL if the pool works without one. It loads
 * the driver. The text lasts as long as the process. */
weir_status weir_host_jemalloc(weir_allocator *allocator, const char **file);

#ifdef __cplusplus
}
#endif
#endif
