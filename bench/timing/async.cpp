/* Bare cudaMallocAsync, with a pool that never gives memory back by itself. */
#include "streams.h"

struct Heap : Streams {
    using Block = void *;

    cudaMemPool_t pool = nullptr;

    explicit Heap(const Shape &shape) : Streams(shape)
    {
        uint64_t threshold = UINT64_MAX;
        check(cudaDeviceGetDefaultMemPool(&pool, 0));
        check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
    }

    Block allocate(size_t size, size_t stream)
    {
        Block block = nullptr;
        check(cudaMallocAsync(&block, size, streams[stream]));
        return block;
    }

    void release(Block block, size_t stream) { check(cudaFreeAsync(block, streams[stream])); }

    void close()
    {
        synchronize();
        check(cudaMemPoolTrimTo(pool, 0));
        destroy_streams();
    }
};

#include "churn.h"
