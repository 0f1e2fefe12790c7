/* Weir as PyTorch's allocator of pinned host memory.
 *
 * PyTorch reports the stream of every copy that it leaves running, so an ordinary free fences only those. A
 * graph touches its buffers at every replay, and reports nothing then. So a buffer that is allocated or
 * copied during a capture is held until the graph's pool is released, and is then freed behind a fence over
 * all streams. The lock that guards the holds is not held across a call into Weir. */
#ifndef WEIR_TORCH_HOST_H
#define WEIR_TORCH_HOST_H

namespace weir_torch
{

/* Called as PyTorch starts CUDA, which comes before its first pinned tensor, and settles the options. */
void start_host_allocator();

} // namespace weir_torch

#endif
