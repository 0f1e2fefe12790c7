#include "strays.h"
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

struct Strays {
    std::mutex mutex; /* guards the rest */
    std::array<std::multimap<cudaStream_t, void *>, C10_COMPILE_TIME_MAX_GPUS> by_stream;
    std::set<cudaStream_t> recorded;
};

Strays &strays = make_immortal<Strays>();

/* Weir refuses a block whose own stream has gone and left its handle to this one. It is then filed under the
 * per-thread stream, which is never retained, so that it is not tried again. */
void free_retained_strays(std::multimap<cudaStream_t, void *> &blocks, cudaStream_t stream)
{
    while (auto stray = blocks.extract(stream)) {
        if (weir_free_unjoined(heap, stray.mapped()) == WEIR_OK) {
            detours--;
        } else {
            stray.key() = cudaStreamPerThread;
            blocks.insert(std::move(stray));
        }
    }
}

std::multimap<cudaStream_t, void *> take_strays(DeviceIndex device)
{
    std::lock_guard<std::mutex> lock(strays.mutex);
    detours -= static_cast<int>(strays.by_stream[device].size());
    return std::exchange(strays.by_stream[device], {});
}

} // namespace

bool keep_stray(void *pointer)
{
    std::optional<Placement> placement = describe(pointer);
    if (!placement)
        return false;
    std::lock_guard<std::mutex> lock(strays.mutex);
    strays.by_stream[placement->block.device].emplace(static_cast<cudaStream_t>(placement->block.stream),
                                                      pointer);
    detours++;
    return true;
}

void note_recorded(cudaStream_t stream)
{
    std::lock_guard<std::mutex> lock(strays.mutex);
    strays.recorded.insert(stream);
}

void free_strays_on(DeviceIndex device, cudaStream_t stream)
{
    std::lock_guard<std::mutex> lock(strays.mutex);
    auto &blocks = strays.by_stream[device];
    if (blocks.find(stream) == blocks.end() || strays.recorded.count(stream) || is_capturing(stream) ||
        weir_retain_stream(heap, device, stream) != WEIR_OK)
        return;
    free_retained_strays(blocks, stream);
    check(weir_release_stream(heap, device, stream));
}

bool free_all_strays(DeviceIndex device)
{
    if (may_be_capturing(device))
        return false;
    std::multimap<cudaStream_t, void *> blocks = take_strays(device);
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
