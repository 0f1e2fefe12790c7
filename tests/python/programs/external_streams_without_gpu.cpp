/* Drives the adapter over a simulated GPU. Loaded globally before PyTorch, this stands in for the default
 * allocator and for the few calls that the adapter makes to CUDA. */
#include <c10/cuda/CUDACachingAllocator.h>

#include <weir/weir.h>

namespace caching = c10::cuda::CUDACachingAllocator;

extern "C" {
weir_allocator *simulated = nullptr;
void (*synchronize)() = nullptr;

weir_status weir_default(weir_allocator **allocator)
{
    *allocator = simulated;
    return WEIR_OK;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus *status)
{
    *status = cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

void start()
{
    caching::init(1);
}

void *allocate(size_t size, cudaStream_t stream)
{
    return caching::raw_alloc_with_stream(size, stream);
}

void give_back(void *pointer)
{
    caching::raw_delete(pointer);
}

void empty_cache()
{
    caching::emptyCache();
}
}

namespace c10::cuda
{

DeviceIndex current_device()
{
    return 0;
}

void set_device(DeviceIndex /*device*/, bool /*force*/) {}

DeviceIndex ExchangeDevice(DeviceIndex device)
{
    return device;
}

cudaError_t MaybeSetDevice(DeviceIndex /*device*/)
{
    return cudaSuccess;
}

void device_synchronize()
{
    synchronize();
}

} // namespace c10::cuda
