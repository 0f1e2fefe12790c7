/* Streams of the CUDA runtime, for the allocators that are called without a framework. */
#ifndef WEIR_BENCH_TIMING_STREAMS_H
#define WEIR_BENCH_TIMING_STREAMS_H

#include "shape.h"

#include <cuda_runtime_api.h>

#include <vector>

inline void check(cudaError_t error)
{
    if (error != cudaSuccess)
        throw std::runtime_error(cudaGetErrorString(error));
}

struct Streams {
    std::vector<cudaStream_t> streams;

    explicit Streams(const Shape &shape) : streams(shape.streams)
    {
        enter_thread();
        for (cudaStream_t &stream : streams)
            check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    }

    static void enter_thread() { check(cudaSetDevice(0)); }

    static void synchronize() { check(cudaDeviceSynchronize()); }

    void destroy_streams()
    {
        for (cudaStream_t stream : streams)
            check(cudaStreamDestroy(stream));
    }
};

#endif
