/* Blocks of a graph's pool that other streams of its capture use.
 *
 * Weir holds such a block until the capture ends. Under graph_capture_record_stream_reuse it comes back
 * sooner, by PyTorch's rule: the free notes the last nodes of every stream that used the block, and the block
 * is safe once they are all ancestors of its own stream's next node. So those uses are kept here instead of
 * in Weir, and the free is put off. The same goes for uses by an external stream, which Weir cannot name
 * while it captures. Each block that is followed counts in `slow_path_reasons`.
 *
 * One lock guards them. It is held across questions to CUDA and Weir's records of a use, but never a free. */
#ifndef WEIR_TORCH_JOINS_H
#define WEIR_TORCH_JOINS_H

#include "allocator.h"

namespace weir_torch
{

/* Tells Weir that stream uses the live block, or follows the use here. */
void record_use(const c10::DataPtr &data, c10::cuda::CUDAStream stream);

/* Gives true if it takes the free over. */
bool free_once_joined(void *pointer);

/* For a block that Weir cannot free while a recorded stream captures. Gives false if no capture of PyTorch's
 * is running. */
bool free_after_capture(void *pointer);

/* Comes before an allocation on stream. */
void free_joined_blocks(cudaStream_t stream);

/* Finishes the frees of a capture that is over, and tells Weir of its live blocks' uses. */
void settle_joins(uint64_t capture);

} // namespace weir_torch

#endif
