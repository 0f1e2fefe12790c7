/* Communication pools: ncclMemAlloc segments, registered with every attached communicator.
 *
 * Where a block lies depends only on the sequence of calls on its pool: those below, weir_free, and the
 * begin, enqueued, waited and retired hooks on its blocks. Ranks that make the same sequence get the same
 * segments and offsets. No call communicates, except where it says so.
 *
 * NCCL takes one thread at a time on a communicator, so a call that names one, or that deregisters, belongs
 * on the thread that drives it. Such a call waits for a non-blocking communicator to be ready, and gives
 * WEIR_ERROR_TIMEOUT if that takes longer than the comm_timeout option.
 *
 * With the pools off (DDP_DISABLE_COMM_MEM=1) every call still works, but the compute pool serves the blocks,
 * and nothing is reserved or registered. */
#ifndef WEIR_COMM_H
#define WEIR_COMM_H

#include <weir/stats.h>
#include <weir/status.h>
#include <weir/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One sequence of placements. Groups of ranks that make different calls need a pool each. */
typedef struct weir_comm_pool weir_comm_pool;

typedef enum weir_comm_kind {
    /* Grows on demand, and takes any number of communicators (ncclCommRegister). */
    WEIR_COMM_REGISTERED = 0,
    /* Has only the symmetric windows that weir_comm_reserve makes, and takes one communicator. */
    WEIR_COMM_SYMMETRIC = 1,
    /* Has only the segments that weir_comm_reserve makes, and is otherwise a registered one. It suits windows
     * that a framework registers: weir_comm_alloc hands out each byte once, so no free affects placement. */
    WEIR_COMM_FIXED = 2
} weir_comm_kind;

/* The device's own pool, which is a registered one and lasts as long as the allocator. */
weir_status weir_comm_pool_default(weir_allocator *allocator, int device, weir_comm_pool **pool);

/* A device has at most 64 pools. They share one budget with its compute pool. */
weir_status weir_comm_pool_create(weir_allocator *allocator, int device, weir_comm_kind kind,
                                  weir_comm_pool **pool);

/* Trims and ends a pool that has no block in use and no communicator. NULL is accepted. */
weir_status weir_comm_pool_destroy(weir_comm_pool *pool);

/* Like weir_alloc; weir_free returns the block. If the memory is still in use, stream is made to wait for it.
 */
weir_status weir_comm_alloc(weir_comm_pool *pool, size_t size, weir_stream stream, void **pointer);

/* The same, for a layer that plans its own layout. offset is a multiple of WEIR_ALIGNMENT. It never adds a
 * segment, and gives NULL if that place does not exist or is not free, or the pools are off. */
weir_status weir_comm_alloc_at(weir_comm_pool *pool, uint64_t segment, size_t offset, size_t size,
                               weir_stream stream, void **pointer);

/* Registers every segment with comm; weir_work_begin registers later ones. A communicator may be attached at
 * any time, and to several pools. One made by a split or a shrink inherits nothing, so attach it too. A
 * symmetric pool must have no windows. */
weir_status weir_comm_attach(weir_comm_pool *pool, weir_comm comm);

/* Waits for the work reported on comm, then deregisters every segment. Call it before ncclCommFinalize or
 * ncclCommDestroy. It refuses while such work is not yet enqueued, or is captured and not retired. */
weir_status weir_comm_detach(weir_comm_pool *pool, weir_comm comm);

/* Says that ncclCommAbort has returned. Every pool of the device forgets comm, which must be attached, and
 * its registrations, with no call to NCCL, and its unfinished work counts as failed. Any thread may call it,
 * also on a lost device. */
weir_status weir_comm_aborted(weir_allocator *allocator, int device, weir_comm comm);

#define WEIR_PARTY_NAME_SIZE 96

/* Whether NCCL has accepted the segment that starts there, and still holds it. It runs on a thread of Weir's,
 * at any time and under the device's lock, so it must neither wait nor call Weir. */
typedef bool (*weir_holds_segment)(void *context, const void *segment);

/* Says that an outside party, such as a framework's process group, registers the pool's segments itself, or
 * with holds NULL that it has stopped. This changes only what weir stats shows: under name, the segments that
 * holds vouches for. The name has 1 to WEIR_PARTY_NAME_SIZE - 1 bytes, and is one party in all of a device's
 * pools. A later call for it replaces this one; after that, or the pool's end, holds is not called again. */
weir_status weir_comm_note_party(weir_comm_pool *pool, const char *name, weir_holds_segment holds,
                                 void *context);

/* Adds a segment of at least size bytes, for blocks of any size, and gives its number unless segment is NULL.
 * In a symmetric pool it is a window, which needs NCCL 2.27: the call is then collective, waits for the other
 * ranks, and must not be inside a group or a capture. */
weir_status weir_comm_reserve(weir_comm_pool *pool, size_t size, uint64_t *segment);

/* Both wait for the work on segments that hold no block, then deregister and release them: one, or all. Every
 * rank calls at the same point in its sequence, while no other thread is using an attached communicator. */
weir_status weir_comm_release(weir_comm_pool *pool, uint64_t segment);
weir_status weir_comm_trim(weir_comm_pool *pool);

/* Trims a registered pool and reserves one segment in place of the idle ones, unless that would free no
 * memory. The segment brings the pool to 1.05 x its peak + 32 MiB, or more if its latest few thousand blocks
 * would not have fitted in that; a trim, a release or a reset forgets those, and the peak. Call it as you
 * would a trim, after a first whole step. A rank on which it fails refuses to allocate, reserve or release
 * until it has called it again, before any free in the pool; or until all ranks have freed its blocks and
 * trimmed. */
weir_status weir_comm_consolidate(weir_comm_pool *pool);

/* Leaves the error state that failed work causes, in which a pool refuses to allocate, reserve or release. It
 * also vouches that no peer will touch that work's buffers once it has ended, and restarts the digest. Ranks
 * that may have diverged agree again after each has freed its blocks, reset and trimmed. */
weir_status weir_comm_reset(weir_comm_pool *pool);

/* A running digest of the (segment, offset, size) of every allocation, and of the segments reserved and
 * released. It restarts at a reset, and when the last segment is released. */
weir_status weir_comm_digest(weir_comm_pool *pool, uint64_t *digest);

/* Gathers size bytes of host memory from every rank into all, in order of rank. Returns whether it could. */
typedef bool (*weir_all_gather)(void *context, const void *mine, void *all, size_t size);

/* Compares the ranks' placements. It is collective, through all_gather: one call if they agree, a few more if
 * not. Every rank then gets WEIR_ERROR_RANKS_DIFFER, with a text that names the first allocation at which
 * they diverged, if that is among the latest comm_history. */
weir_status weir_comm_verify(weir_comm_pool *pool, int ranks, weir_all_gather all_gather, void *context);

/* Where a live block of a communication pool lies. A new segment's number is one more than the last one's. */
weir_status weir_comm_locate(weir_allocator *allocator, const void *pointer, uint64_t *segment,
                             size_t *offset);

/* One pool's figures. weir_stats_read gives those of all of a device's together. */
weir_status weir_comm_stats_read(weir_comm_pool *pool, weir_stats **stats);

#ifdef __cplusplus
}
#endif
#endif
