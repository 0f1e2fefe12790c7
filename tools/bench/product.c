/* The matrix product that competes with the collectives for the GPU. Building needs no header of cuBLAS's. */
#include <dlfcn.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "tools/bench/bench.h"
#include "tools/wheels.h"

/* CUBLAS_OP_N, CUBLAS_OP_T, CUDA_R_16F, CUBLAS_COMPUTE_32F and CUBLAS_GEMM_DEFAULT. */
enum {
    AS_IT_IS = 0,
    TRANSPOSED = 1,
    HALVES = 2,
    SUMS_IN_FLOATS = 68,
    ANY_ALGORITHM = -1
};

static struct {
    int (*create)(void **handle);
    int (*destroy)(void *handle);
    int (*set_stream)(void *handle, CUstream stream);
    int (*multiply)(void *handle, int a_order, int b_order, int m, int n, int k, const void *alpha,
                    const void *a, int a_type, int a_stride, const void *b, int b_type, int b_stride,
                    const void *beta, void *c, int c_type, int c_stride, int sums, int algorithm);
} cublas;

struct product {
    void *handle;
    int side;
    void *factor, *result;
};

static void check_cublas(int status, const char *call)
{
    if (status != 0)
        fail(EXIT_FAULT, "%s failed with status %d; --matrix 0 leaves the product out", call, status);
}

/* One that is newer than the driver loads, but does not start. */
static bool start_from(const char *path, void **handle)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return library && library_find(library, "cublasCreate_v2", &cublas.create) &&
           library_find(library, "cublasDestroy_v2", &cublas.destroy) &&
           library_find(library, "cublasSetStream_v2", &cublas.set_stream) &&
           library_find(library, "cublasGemmEx", &cublas.multiply) && cublas.create(handle) == 0;
}

static bool start_cublas(void **handle)
{
    char path[PATH_MAX];
    return (weir_wheel_file("cu13/lib/libcublas.so.13", path) && start_from(path, handle)) ||
           (weir_wheel_file("cublas/lib/libcublas.so.12", path) && start_from(path, handle)) ||
           start_from("libcublas.so.13", handle) || start_from("libcublas.so.12", handle);
}

/* Halves between 0.25 and 0.5, of either sign. A GPU multiplies constant data faster than real data. */
static void fill_factor(void *factor, size_t count, CUstream stream)
{
    uint16_t *halves = must_allocate(count, sizeof *halves);
    for (size_t i = 0; i < count; i++)
        halves[i] = (uint16_t)(0x3400 | (mix_bits(i) & 0x83ff));
    DRIVER(MemcpyHtoDAsync, (uintptr_t)factor, halves, count * sizeof *halves, stream);
    DRIVER(StreamSynchronize, stream);
    free(halves);
}

struct product *product_open(CUstream stream, int side)
{
    void *handle;
    if (!start_cublas(&handle))
        return NULL;
    struct product *product = must_allocate(1, sizeof *product);
    size_t count = (size_t)side * (size_t)side, bytes = count * sizeof(uint16_t);
    *product = (struct product){handle, side, plain_alloc(bytes), plain_alloc(bytes)};
    fill_factor(product->factor, count, stream);
    check_cublas(cublas.set_stream(handle, stream), "cublasSetStream");

    /* Loading the kernel may wait for the whole GPU, so it must not happen beside a collective. */
    product_enqueue(product);
    DRIVER(StreamSynchronize, stream);
    return product;
}

void product_enqueue(const struct product *product)
{
    const float one = 1, zero = 0;
    int n = product->side;
    check_cublas(cublas.multiply(product->handle, TRANSPOSED, AS_IT_IS, n, n, n, &one, product->factor,
                                 HALVES, n, product->factor, HALVES, n, &zero, product->result, HALVES, n,
                                 SUMS_IN_FLOATS, ANY_ALGORITHM),
                 "cublasGemmEx");
}

void product_close(struct product *product)
{
    check_cublas(cublas.destroy(product->handle), "cublasDestroy");
    plain_free(product->factor);
    plain_free(product->result);
    free(product);
}
