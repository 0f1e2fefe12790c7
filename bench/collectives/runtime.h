/* For the programs that link the CUDA runtime, beside the layer that weir bench loads the driver for. */
#ifndef WEIR_BENCH_RUNTIME_H
#define WEIR_BENCH_RUNTIME_H

#include <cuda_runtime_api.h>

#include "tools/bench/layer.h"

static inline void check_cuda(cudaError_t result, const char *call)
{
    if (result != cudaSuccess)
        fail(EXIT_FAULT, "%s: %s", call, cudaGetErrorString(result));
}

#define CUDA(call) check_cuda(call, #call)

#endif
