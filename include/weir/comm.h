/* The communication pool: ncclMemAlloc segments, registered with every attached communicator.
 *
 * Where a block lies depends only on the sequence of calls on this pool: weir_comm_alloc, weir_free, the
 * begin, enqueued and waited hooks on its blocks, weir_comm_trim and weir_comm_reset. Ranks that make the
 * same sequence get the same segments and offsets. No call here communicates. */
#ifndef WEIR_COMM_H
#define WEIR_COMM_H

#include <weir/status.h>
#include <weir/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Like weir_alloc; weir_free returns the block. If the memory is still in use, stream is made to wait for it.
 * With the pool off (DDP_DISABLE_COMM_MEM=1) the compute pool serves the request, unregistered. */
weir_status weir_comm_alloc(weir_allocator *allocator, int device, size_t size, weir_stream stream,
                            void **pointer);

/* Registers every segment with comm; weir_work_begin registers later ones. NCCL takes one thread at a time
 * on a communicator, so call this and weir_comm_detach on the thread that drives it. */
weir_status weir_comm_attach(weir_allocator *allocator, int device, weir_comm comm);

/* Deregisters every segment. Call it once comm's work has ended, and before ncclCommDestroy. */
weir_status weir_comm_detach(weir_allocator *allocator, int device, weir_comm comm);

/* Waits for the work on wholly free segments, then deregisters and releases them. Every rank calls it at the
 * same point in its sequence, while no other thread is using an attached communicator. */
weir_status weir_comm_trim(weir_allocator *allocator, int device);

/* Leaves the error state that failed work causes. Every rank calls it. */
weir_status weir_comm_reset(weir_allocator *allocator, int device);

/* A running digest of the (segment, offset, size) of every allocation, for ranks to compare. */
weir_status weir_comm_digest(weir_allocator *allocator, int device, uint64_t *digest);

/* Where a live block of this pool lies. Segments are numbered in order of creation. */
weir_status weir_comm_locate(weir_allocator *allocator, const void *pointer, uint64_t *segment,
                             size_t *offset);

#ifdef __cplusplus
}
#endif
#endif
