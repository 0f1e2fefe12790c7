#include "uncached.h"

#include <mutex>

namespace weir_torch
{
namespace
{

struct Uncached {
    std::atomic<bool> switched_off{false};
    std::atomic<bool> forbidden{false};
    std::atomic<bool> ever_used{false};
    std::mutex mutex; /* guards blocks */
    std::unordered_set<void *> blocks;
};

Uncached &uncached = make_immortal<Uncached>();

} // namespace

void forbid_caching()
{
    if (!uncached.forbidden.exchange(true))
        slow_path_reasons++;
}

void *allocate_if_uncached(size_t size)
{
    if (!uncached.switched_off && !uncached.forbidden)
        return nullptr;
    void *pointer = nullptr;
    C10_CUDA_CHECK(cudaMalloc(&pointer, size));
    std::lock_guard<std::mutex> lock(uncached.mutex);
    uncached.blocks.insert(pointer);
    uncached.ever_used = true;
    slow_path_reasons++;
    return pointer;
}

bool is_uncached(void *pointer)
{
    if (!uncached.ever_used)
        return false;
    std::lock_guard<std::mutex> lock(uncached.mutex);
    return uncached.blocks.count(pointer) > 0;
}

bool free_if_uncached(void *pointer)
{
    if (!is_uncached(pointer))
        return false;
    {
        std::lock_guard<std::mutex> lock(uncached.mutex);
        slow_path_reasons -= static_cast<int>(uncached.blocks.erase(pointer));
    }
    C10_CUDA_CHECK_WARN(cudaFree(pointer));
    return true;
}

bool Allocator::isEnabled() const
{
    return !uncached.switched_off;
}

void Allocator::enable(bool caching_on)
{
    if (uncached.switched_off.exchange(!caching_on) == caching_on)
        slow_path_reasons += caching_on ? -1 : 1;
}

} // namespace weir_torch
