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
