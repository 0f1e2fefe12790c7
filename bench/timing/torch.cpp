/* Whichever allocator PyTorch has in this process, on the default stream. */
#include "shape.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

struct Heap {
    using Block = c10::DataPtr;

    explicit Heap(const Shape & /*shape*/) { close(); }

    static void enter_thread() { c10::cuda::set_device(0, /*force=*/true); }

    static void synchronize() { c10::cuda::device_synchronize(); }

    static Block allocate(size_t size, size_t /*stream*/)
    {
        return c10::cuda::CUDACachingAllocator::get()->allocate(size);
    }

    static void release(Block &block, size_t /*stream*/) { block.clear(); }

    static void close()
    {
        synchronize();
        c10::cuda::CUDACachingAllocator::emptyCache();
    }
};

#include "churn.h"

/* A new thread makes the same pairs twice, starting from an empty cache, and the second pass is timed whole.
 * So the mean holds the driver calls of a heap that is still young, which a median of warm turns would drop.
 */
static double time_second_pass(const Shape &shape, size_t pairs)
{
    auto octaves = static_cast<unsigned>(std::log2(shape.most / shape.least));
    std::mt19937 dice(0);
    std::vector<size_t> sizes(pairs), slots(pairs);
    for (size_t i = 0; i < pairs; i++) {
        size_t least = shape.least << dice() % octaves;
        sizes[i] = least + dice() % least;
        slots[i] = dice() % shape.live;
    }
    c10::Allocator *allocator = c10::cuda::CUDACachingAllocator::get();
    std::vector<c10::DataPtr> blocks(shape.live);
    auto pass = [&] {
        Clock::time_point start = Clock::now();
        for (size_t i = 0; i < pairs; i++) {
            blocks[slots[i]].clear();
            blocks[slots[i]] = allocator->allocate(sizes[i]);
        }
        return nanoseconds(Clock::now() - start) / static_cast<double>(pairs);
    };
    pass();
    return pass();
}

extern "C" const char *second_pass(const Shape *shape, size_t pairs, double *mean)
{
    return failure_of([&] {
        Heap::close();
        *mean = std::async(std::launch::async, time_second_pass, *shape, pairs).get();
        Heap::close();
    });
}
