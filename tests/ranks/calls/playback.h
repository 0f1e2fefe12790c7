/* Plays the calls that record.py took from PyTorch on any number of simulated ranks, with Weir's real pools.
 *
 * A file has a program for each pipeline stage, and all ranks of a stage play theirs in step. A buffer keeps
 * its size, so a share shrinks as ranks are added. The job's own waits on the host are left out.
 *
 *   stage, step                           each begins one
 *   pool POOL KIND, reserve POOL BYTES, trim POOL, alloc BLOCK POOL STREAM BYTES,
 *   alloc_at BLOCK POOL STREAM BYTES SEGMENT OFFSET, free BLOCK STREAM, free_unjoined BLOCK, use BLOCK STREAM
 *                                         Weir's calls; a new block is also written, on its stream
 *   register COMM BLOCK, window COMM BLOCK
 *                                         PyTorch registers the block's segment, until that is removed
 *   mark EVENT STREAM, wait EVENT STREAM
 *   reduce, gather or scatter COMM STREAM BYTES WHOLE PART IN_PLACE AVERAGES
 *                                         WHOLE is the block of the larger buffer, and PART of the other; 0
 *                                         is memory outside the pools
 *   send or receive LINK STREAM BYTES     to or from the same shard of the other stage */
#ifndef WEIR_TESTS_RANKS_CALLS_PLAYBACK_H
#define WEIR_TESTS_RANKS_CALLS_PLAYBACK_H

#include "tests/ranks/world.h"

struct playback {
    const char *job;
    int ranks;
    int nccl_version; /* 0 for the simulator's own */
    uint64_t seed;

    /* Departures from the recording, for controls. */
    bool averages, no_windows, unjoined_frees;
    bool no_reserve; /* the pool is trimmed and grows for each block, and every segment is registered */
};

/* The collectives of the last step. */
struct tally {
    int all, by_algorithm[WEIR_SIM_SYMMETRIC + 1], by_path[WEIR_SIM_RANKS_DISAGREE + 1];
    size_t largest_copied;
};

/* Starts a world, and leaves its work enqueued for playback_finish or a test's own checks. */
struct tally play_back(struct playback playback);

/* Asserts that all work ends and the simulator found nothing, and ends the world. */
void playback_finish(void);

/* Aborts the communicators, and ends the world. */
void playback_abandon(void);

#endif
