/* The matrix product that competes with the collectives for the GPU. */
#include <stdlib.h>

#include <cublas_v2.h>

#include "base/bytes.h"
#include "bench/collectives/bench.h"

struct product {
    cublasHandle_t handle;
    int side;
    void *factor, *result;
};

static void check_cublas(cublasStatus_t status, const char *call)
{
    if (status != CUBLAS_STATUS_SUCCESS)
        fail(EXIT_FAULT, "%s: %s; --matrix 0 leaves the product out", call, cublasGetStatusString(status));
}

/* Halves between 0.25 and 0.5, of either sign. A GPU multiplies constant data faster than real data. */
static void fill_factor(void *factor, size_t count, cudaStream_t stream)
{
    uint16_t *halves = must_allocate(count, sizeof *halves);
    for (size_t i = 0; i < count; i++)
        halves[i] = (uint16_t)(0x3400 | (mix_bits(i) & 0x83ff));
    CUDA(cudaMemcpyAsync(factor, halves, count * sizeof *halves, cudaMemcpyHostToDevice, stream));
    CUDA(cudaStreamSynchronize(stream));
    free(halves);
}

struct product *product_open(const struct layer *layer, int side)
{
    struct product *product = must_allocate(1, sizeof *product);
    size_t count = (size_t)side * (size_t)side, bytes = count * sizeof(uint16_t);
    product->side = side;
    WEIR(weir_alloc(layer->allocator, layer->device, bytes, layer->compute, &product->factor));
    WEIR(weir_alloc(layer->allocator, layer->device, bytes, layer->compute, &product->result));
    fill_factor(product->factor, count, layer->compute);
    check_cublas(cublasCreate(&product->handle), "cublasCreate");
    check_cublas(cublasSetStream(product->handle, layer->compute), "cublasSetStream");

    /* Loading the kernel may wait for the whole GPU, so it must not happen beside a collective. */
    product_enqueue(product);
    CUDA(cudaStreamSynchronize(layer->compute));
    return product;
}

void product_enqueue(const struct product *product)
{
    const float one = 1, zero = 0;
    int n = product->side;
    check_cublas(cublasGemmEx(product->handle, CUBLAS_OP_T, CUBLAS_OP_N, n, n, n, &one, product->factor,
                              CUDA_R_16F, n, product->factor, CUDA_R_16F, n, &zero, product->result,
                              CUDA_R_16F, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                 "cublasGemmEx");
}

void product_close(struct product *product, const struct layer *layer)
{
    check_cublas(cublasDestroy(product->handle), "cublasDestroy");
    WEIR(weir_free(layer->allocator, product->factor, layer->compute));
    WEIR(weir_free(layer->allocator, product->result, layer->compute));
    free(product);
}
