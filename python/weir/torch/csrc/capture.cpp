#include "capture.h"

#include <cstring>

namespace weir_torch
{
namespace
{

constexpr bool pytorch_closes_failed_captures = TORCH_VERSION_MINOR >= 16;

std::atomic<uint64_t> captures_begun{0};

} // namespace

bool is_graphs_filter(const Filter &filter)
{
    return strstr(filter.target_type().name(), "CUDAGraph") != nullptr;
}

bool is_capturing(cudaStream_t stream)
{
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    if (stream && cudaStreamIsCapturing(stream, &status) != cudaSuccess)
        (void)cudaGetLastError();
    return status != cudaStreamCaptureStatusNone;
}

Capture::Capture(DeviceIndex device)
    : serial_(++captures_begun), origin_(c10::cuda::getCurrentCUDAStream(device)),
      on_own_stream_(retain_if_own(origin_))
{
    check(weir_graph_begin(heap, device, &graph_));
}

bool Capture::has_failed() const
{
    if (pytorch_closes_failed_captures)
        return false;
    bool stream_exists = on_own_stream_ || origin_ == c10::cuda::getCurrentCUDAStream(origin_.device_index());
    return stream_exists && !is_capturing(origin_.stream());
}

} // namespace weir_torch
