/* Deferred frees of blocks on external streams, which no fence can reach yet.
 *
 * Without a context fence, an unjoined free needs the block's stream to be retained. An external stream
 * cannot be retained for as long as its blocks live, since PyTorch lets them outlive it. So such a block
 * stays live in Weir until an allocation names its stream again, which shows that the stream exists, or until
 * the device is synchronised, as PyTorch's own cache would keep it. Each counts in `slow_path_reasons`.
 *
 * One lock guards them, and is held across Weir's frees and stream calls, which never wait. */
#ifndef WEIR_TORCH_EXTERNAL_FREES_H
#define WEIR_TORCH_EXTERNAL_FREES_H

#include "allocator.h"

namespace weir_torch
{

/* Takes a block whose free was refused. Gives false if it is not a live one. */
bool defer_external_free(void *pointer);

/* Comes before record_stream on an external stream. Releasing a stream ends its recorded uses, so this
 * one's deferred frees then wait for a synchronisation. */
void note_recorded(cudaStream_t stream);

/* Finishes the deferred frees of a stream that exists. */
void finish_external_frees_on(DeviceIndex device, cudaStream_t stream);

/* Waits for the device if it has deferred frees and no capture, finishes them, and says whether it did. */
bool finish_all_external_frees(DeviceIndex device);

} // namespace weir_torch

#endif
