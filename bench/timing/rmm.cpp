/* RMM's pool over cudaMalloc, large enough from the start that it need not grow. */
#include "streams.h"

#include <rmm/aligned.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include <optional>

struct Heap : Streams {
    struct Block {
        void *pointer;
        size_t size;
    };

    static constexpr size_t initial_bytes = size_t{4} << 30, alignment = rmm::CUDA_ALLOCATION_ALIGNMENT;

    std::optional<rmm::mr::pool_memory_resource> pool;

    explicit Heap(const Shape &shape) : Streams(shape)
    {
        pool.emplace(rmm::mr::cuda_memory_resource(), initial_bytes);
    }

    Block allocate(size_t size, size_t stream)
    {
        return {pool->allocate(cuda::stream_ref(streams[stream]), size, alignment), size};
    }

    void release(Block block, size_t stream)
    {
        pool->deallocate(cuda::stream_ref(streams[stream]), block.pointer, block.size, alignment);
    }

    void close()
    {
        pool.reset();
        destroy_streams();
    }
};

#include "churn.h"
