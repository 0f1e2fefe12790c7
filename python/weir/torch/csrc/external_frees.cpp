#include "external_frees.h"
#include "extents.h"
#include "routing.h"

#include <c10/cuda/CUDAGuard.h>

#include <map>
#include <mutex>
#include <set>

namespace weir_torch
{
namespace
{

struct ExternalFrees {
    std::mutex mutex; /* guards the rest */
    std::array<std::multimap<cudaStream_t, void *>, C10_COMPILE_TIME_MAX_GPUS> by_stream;
    std::set<cudaStream_t> recorded;
};

ExternalFrees &external_frees = make_immortal<ExternalFrees>();

/* Weir refuses a block whose own stream has gone and left its handle to this one. It is then filed under the
 * per-thread stream, which is never retained, so that it is not tried again. */
void free_on_retained_stream(std::multimap<cudaStream_t, void *> &blocks, cudaStream_t stream)
{
    while (auto entry = blocks.extract(stream)) {
        if (weir_free_unjoined(heap, entry.mapped()) == WEIR_OK) {
            slow_path_reasons--;
        } else {
            entry.key() = cudaStreamPerThread;
            blocks.insert(std::move(entry));
        }
    }
}

std::multimap<cudaStream_t, void *> take_external_frees(DeviceIndex device)
{
    std::lock_guard<std::mutex> lock(external_frees.mutex);
    slow_path_reasons -= static_cast<int>(external_frees.by_stream[device].size());
    return std::exchange(external_frees.by_stream[device], {});
}

} // namespace

bool defer_external_free(void *pointer)
{
    std::optional<Placement> placement = describe(pointer);
    if (!placement)
        return false;
    std::lock_guard<std::mutex> lock(external_frees.mutex);
    external_frees.by_stream[placement->block.device].emplace(
        static_cast<cudaStream_t>(placement->block.stream), pointer);
    slow_path_reasons++;
    return true;
}

void note_recorded(cudaStream_t stream)
{
    std::lock_guard<std::mutex> lock(external_frees.mutex);
    external_frees.recorded.insert(stream);
}

void finish_external_frees_on(DeviceIndex device, cudaStream_t stream)
{
    std::lock_guard<std::mutex> lock(external_frees.mutex);
    auto &blocks = external_frees.by_stream[device];
    if (blocks.find(stream) == blocks.end() || external_frees.recorded.count(stream) ||
        is_capturing(stream) || weir_retain_stream(heap, device, stream) != WEIR_OK)
        return;
    free_on_retained_stream(blocks, stream);
    check(weir_release_stream(heap, device, stream));
}

bool finish_all_external_frees(DeviceIndex device)
{
    if (may_be_capturing(device))
        return false;
    std::multimap<cudaStream_t, void *> blocks = take_external_frees(device);
    if (blocks.empty())
        return false;
    c10::cuda::CUDAGuard guard(device);
    c10::cuda::device_synchronize();
    for (const auto &[stream, pointer] : blocks)
        if (weir_free(heap, pointer, nullptr) != WEIR_OK)
            fprintf(stderr, "weir: could not free a block of PyTorch's: %s\n", weir_last_error());
    return true;
}

} // namespace weir_torch
