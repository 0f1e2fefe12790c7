/* One rank of weir bench collectives. Every rank makes the same calls, and rank 0 prints for all. */
#ifndef WEIR_TOOLS_BENCH_BENCH_H
#define WEIR_TOOLS_BENCH_BENCH_H

#include "tools/bench/layer.h"
#include "tools/bench/settings.h"

/* As in nccl-tests, one as large as the largest size serves every size. */
struct bench_buffer {
    weir_comm_pool *pool; /* NULL for a plain one */
    void *memory;         /* NULL if this kind is not measured */
};

struct bench {
    const struct settings *settings;
    struct peers *peers;
    struct layer layer;
    struct group group;
    struct bench_buffer buffers[BUFFER_KINDS];
    float *host;
    CUevent start, end, side_end;
    struct product *product;
};

/* One rank's measurement. */
struct sample {
    double time_us;                       /* of one collective, alone */
    double product_us, product_beside_us; /* of one matrix product, alone and beside collectives */
    double covered;                       /* the part of the products' time for which collectives ran */
    uint64_t wrong;
};

void *plain_alloc(size_t bytes);
void plain_free(void *memory);

/* Gives NULL, or else why the kind is unavailable. */
const char *buffers_open(struct bench *bench, enum buffers kind, size_t bytes);
void buffers_verify(struct bench *bench, enum buffers kind);
void buffers_close(struct bench *bench, enum buffers kind);

/* floats is the size of the whole buffer. Shares are cut to 16 bytes, as in nccl-tests. It is in
 * place, as are DDP's and, in Weir's pools, FSDP2's. */
struct collective bench_collective(const struct bench *bench, enum operation operation, uint64_t floats,
                                   enum buffers kind);

struct sample measure_alone(struct bench *bench, const struct collective *collective);
struct sample measure_overlap(struct bench *bench, const struct collective *collective);

/* A square half-precision cuBLAS product on a stream. It is NULL if no cuBLAS starts. */
struct product *product_open(CUstream stream, int side);
void product_enqueue(const struct product *product);
void product_close(struct product *product);

#endif
