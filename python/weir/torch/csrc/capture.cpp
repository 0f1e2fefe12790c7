#include "capture.h"

#include <cstring>

namespace weir_torch
{
namespace
{

constexpr bool pytorch_closes_failed_captures = TORCH_VERSION_MINOR >= 16;

std::atomic<uint64_t> captures_begun{0};

const std::shared_ptr<char> &thread_token()
{
    static thread_local auto token = std::make_shared<char>();
    return token;
}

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
      on_own_stream_(retain_if_own(origin_)), opener_(thread_token())
{
    check(weir_graph_begin(heap, device, &graph_));
}

bool Capture::has_failed() const
{
    std::shared_ptr<char> opener = opener_.lock();
    if (pytorch_closes_failed_captures || (opener && opener != thread_token()))
        return false;
    bool stream_exists = on_own_stream_ || origin_ == c10::cuda::getCurrentCUDAStream(origin_.device_index());
    return stream_exists && !is_capturing(origin_.stream());
}

} // namespace weir_torch
