/* Freed blocks that no fence can reach yet.
 *
 * Without a context fence, an unjoined free needs the block's stream to be retained. An external stream
 * cannot be retained for as long as its blocks live, since PyTorch lets them outlive it. So such a block
 * strays: it stays live in Weir until an allocation names its stream again, which shows that the stream
 * exists, or until the device is synchronised, as PyTorch's own cache would keep it. Strays count in
 * `detours`.
 *
 * One lock guards them, and is held across Weir's frees and stream calls, which never wait. */
#ifndef WEIR_TORCH_STRAYS_H
#define WEIR_TORCH_STRAYS_H

#include "allocator.h"

namespace weir_torch
{

/* Takes a block whose free was refused. Gives false if it is not a live one. */
bool keep_stray(void *pointer);

/* Comes before record_stream on an external stream. Releasing a stream ends its recorded uses, so the strays
 * of this one then wait for a synchronisation. */
void note_recorded(cudaStream_t stream);

/* Frees the strays of a stream that exists. */
void free_strays_on(DeviceIndex device, cudaStream_t stream);

/* Waits for the device if it has strays and no capture, frees them, and says whether it did. */
bool free_all_strays(DeviceIndex device);

} // namespace weir_torch

#endif
