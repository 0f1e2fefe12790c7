/* Allocating, freeing and copying.
 *
 * PyTorch never destroys its default and pool streams, so each is retained at first sight, after which frees
 * on it record no event. A table of flags, indexed by stream id, makes that test one load. Two threads may
 * both retain a stream, which is harmless since it is never released. */
#include "allocator.h"

#include <c10/core/impl/GPUTrace.h>

namespace weir_torch
{
namespace
{

/* The default stream's id is 0, and a pool stream's is odd and has 10 bits. An external one's is its handle.
 */
constexpr uint64_t own_stream_ids = 1024;

struct DeviceFlags {
    std::atomic<bool> has_context;
    std::atomic<bool> retained[own_stream_ids];
};

DeviceFlags device_flags[C10_COMPILE_TIME_MAX_GPUS];

cudaStream_t retained_handle(c10::cuda::CUDAStream stream)
{
    cudaStream_t handle = stream.stream();
    auto id = static_cast<uint64_t>(stream.id());
    if (id >= own_stream_ids || (id != 0 && id % 2 == 0))
        return handle;
    std::atomic<bool> &retained = device_flags[stream.device_index()].retained[id];
    if (C10_UNLIKELY(!retained.load(std::memory_order_acquire))) {
        check(weir_retain_stream(heap, stream.device_index(), handle));
        retained.store(true, std::memory_order_release);
    }
    return handle;
}

/* Programs make a first tensor in order to get a current context, which Weir alone would not leave behind. */
void ensure_context(DeviceIndex device)
{
    std::atomic<bool> &has_context = device_flags[device].has_context;
    if (C10_UNLIKELY(!has_context.load(std::memory_order_relaxed))) {
        c10::cuda::set_device(device, /*force=*/true);
        has_context.store(true, std::memory_order_relaxed);
    }
}

void *allocate_on(DeviceIndex device, size_t size, cudaStream_t stream)
{
    void *pointer = nullptr;
    check(weir_alloc(heap, device, size, stream, &pointer));
    if (const auto *sanitizer = c10::impl::GPUTrace::get_trace(); C10_UNLIKELY(sanitizer))
        (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, reinterpret_cast<uintptr_t>(pointer));
    if (C10_UNLIKELY(c10::memoryProfilingEnabled())) {
        TORCH_WARN_ONCE(
            "The profiler's CUDA memory events are not supported by Weir yet, and will be missing.");
    }
    return pointer;
}

void *allocate_on_current_stream(DeviceIndex device, size_t size)
{
    if (size == 0)
        return nullptr;
    ensure_context(device);
    return allocate_on(device, size, retained_handle(c10::cuda::getCurrentCUDAStream(device)));
}

/* A deleter cannot throw. A lost device fails every free, and is reported once. */
void report_failed_free(weir_status status)
{
    static std::atomic<bool> device_lost{false};
    if (status != WEIR_ERROR_DEVICE_LOST || !device_lost.exchange(true))
        fprintf(stderr, "weir: could not free a block of PyTorch's: %s\n", weir_last_error());
}

void free_block(void *pointer)
{
    if (!pointer || cuda_is_gone.load(std::memory_order_relaxed))
        return;
    if (const auto *sanitizer = c10::impl::GPUTrace::get_trace(); C10_UNLIKELY(sanitizer))
        (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<uintptr_t>(pointer));
    weir_status status = weir_free_unjoined(heap, pointer);
    if (C10_UNLIKELY(status != WEIR_OK))
        report_failed_free(status);
}

} // namespace

void raise_error(weir_status status)
{
    /* Training frameworks recognise the error by these first words. */
    if (status == WEIR_ERROR_OUT_OF_MEMORY)
        C10_THROW_ERROR(OutOfMemoryError, c10::str("CUDA out of memory. Weir: ", weir_last_error()));
    C10_THROW_ERROR(Error, c10::str("Weir: ", weir_last_error(), " (", weir_status_name(status), ")"));
}

c10::DataPtr Allocator::allocate(size_t size)
{
    DeviceIndex device = c10::cuda::current_device();
    void *pointer = allocate_on_current_stream(device, size);
    return {pointer, pointer, free_block, c10::Device(c10::kCUDA, device)};
}

void *Allocator::raw_alloc(size_t size)
{
    return allocate_on_current_stream(c10::cuda::current_device(), size);
}

void *Allocator::raw_alloc_with_stream(size_t size, cudaStream_t stream)
{
    if (size == 0)
        return nullptr;
    DeviceIndex device = c10::cuda::current_device();
    ensure_context(device);
    return allocate_on(device, size, stream);
}

void Allocator::raw_delete(void *pointer)
{
    free_block(pointer);
}

c10::DeleterFnPtr Allocator::raw_deleter() const
{
    return free_block;
}

void Allocator::recordStream(const c10::DataPtr &data, c10::cuda::CUDAStream stream)
{
    /* Another deleter means memory that is not Weir's, such as a tensor made from DLPack. */
    if (data.get() && data.get_deleter() == free_block)
        check(weir_record_stream(heap, data.get(), retained_handle(stream)));
}

void Allocator::copy_data(void *to, const void *from, size_t size) const
{
    C10_CUDA_CHECK(
        cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, c10::cuda::getCurrentCUDAStream()));
}

/* Mapped memory is invisible to other devices whatever PyTorch believes, and only a peer copy gets round
 * that. */
cudaError_t Allocator::memcpyAsync(void *to, int to_device, const void *from, int from_device, size_t size,
                                   cudaStream_t stream, bool /*peer_access*/)
{
    if (to_device == from_device)
        return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
    return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
}

} // namespace weir_torch
