/* Which pool serves an allocation.
 *
 * Each device has a table of the pools that PyTorch holds references to, and a stack of open scopes. The
 * innermost scope whose filter accepts the stream wins. PyTorch opens a graph's scope and a MemPool's with
 * the same call, so each counts as a possible capture.
 *
 * One lock a device guards both. Filters and Weir's stream and capture calls run under it; allocations, and
 * the release of a pool, which may run the user's code, never do. */
#ifndef WEIR_TORCH_ROUTING_H
#define WEIR_TORCH_ROUTING_H

#include "pool.h"

namespace weir_torch
{

/* Reads the legacy_ipc option. */
void start_routing();

/* NULL means the compute pool. retained says that the stream is for good. */
std::shared_ptr<Pool> route(DeviceIndex device, cudaStream_t stream, bool retained);

bool is_capturing(cudaStream_t stream);

/* If stream is part of a capture, retains it until a scope ends after the capture has. */
void retain_while_capturing(DeviceIndex device, cudaStream_t stream);

/* A block from the idle memory of a use_on_oom pool, or NULL. */
void *borrow(DeviceIndex device, size_t size, cudaStream_t stream);

bool may_be_capturing(DeviceIndex device);

/* Throws if nothing holds a reference to it. */
std::shared_ptr<Pool> find_pool(DeviceIndex device, MempoolId_t id);

} // namespace weir_torch

/* Opens or closes the calling thread's legacy IPC scope on a device. Gives NULL, or why it could not. */
extern "C" __attribute__((visibility("default"))) const char *weir_torch_legacy_ipc(int device, bool open);

#endif
