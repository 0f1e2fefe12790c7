/* Keeps the compute pool's pages from those who register PyTorch's memory with NCCL.
 *
 * NCCL knows a registration by its address, so after a move it would read and write the old pages. A backend
 * learns of memory from a snapshot and from a trace tracker:
 *
 * - PyTorch's own backends leave ordinary memory alone if expandable segments are on. Nothing else outside
 *   its allocator reads that switch, so it is held on, whatever the program sets.
 * - Others, such as torchcomms', do not ask. So a tracker never hears of pages, and one that is attached
 * after a snapshot is told at once that the snapshot's stretches of pages have gone.
 *
 * What is left are segments of pools, graphs' included. Each is one allocation, which stays where it is until
 * the trackers have heard of its end. */
#ifndef WEIR_TORCH_MOVING_PAGES_H
#define WEIR_TORCH_MOVING_PAGES_H

#include "allocator.h"

namespace weir_torch
{

/* Makes PyTorch read its settings, if it has not yet, and throws if they are bad. */
void hold_expandable_switch_on();

inline bool is_for_trackers(caching::TraceEntry::Action action)
{
    return action != caching::TraceEntry::SEGMENT_MAP && action != caching::TraceEntry::SEGMENT_UNMAP;
}

/* The first takes a snapshot of all pools. The second undoes the calling thread's latest. */
void note_pages_shown(const std::vector<caching::SegmentInfo> &segments);
void withdraw_pages_shown(const caching::AllocatorTraceTracker &tracker);

} // namespace weir_torch

#endif
