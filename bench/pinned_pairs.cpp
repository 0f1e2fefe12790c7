/* The timed loop of pinned.py, in C++ so that Python's overhead does not hide the allocators. */
#include <c10/core/Allocator.h>

#include <chrono>
#include <vector>

/* Replaces a random one of the live buffers for each size, and gives the nanoseconds of a pair. */
extern "C" double time_pairs(c10::Allocator *allocator, const size_t *sizes, const size_t *slots,
                             size_t count, size_t live)
{
    std::vector<c10::DataPtr> buffers(live);
    for (size_t i = 0; i < live; i++)
        buffers[i] = allocator->allocate(sizes[i]);
    auto start = std::chrono::steady_clock::now();
    for (size_t i = 0; i < count; i++) {
        buffers[slots[i]].clear();
        buffers[slots[i]] = allocator->allocate(sizes[i]);
    }
    std::chrono::duration<double, std::nano> spent = std::chrono::steady_clock::now() - start;
    return spent.count() / static_cast<double>(count);
}
