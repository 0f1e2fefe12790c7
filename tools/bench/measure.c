/* The measurements. Times come from events on the GPU, and every row's last result is checked in full. */
#include "base/bytes.h"
#include "bench/collectives/bench.h"

#define SHARE_UNIT (16 / sizeof(float))

/* Collectives are enqueued for this many times the products' time alone, so that they outlast them. */
#define OVERLAP_MARGIN 2.5
#define MAX_COLLECTIVES_A_PRODUCT 500

struct collective bench_collective(const struct bench *bench, enum operation operation, uint64_t floats,
                                   enum buffers kind)
{
    uint64_t share = max_u64(round_down(floats / (uint64_t)bench->group.ranks, SHARE_UNIT), SHARE_UNIT);
    struct collective collective =
        collective_of(&bench->group, operation, operation == ALL_REDUCE ? floats : share);
    collective.input = bench->pairs[kind].input;
    collective.output = bench->pairs[kind].output;
    collective.plain = kind == PLAIN;
    return collective;
}

static void upload(struct bench *bench, const struct collective *collective)
{
    pattern_fill(&collective->pattern, bench->host);
    CUDA(cudaMemcpyAsync(collective->input, bench->host, pattern_input_bytes(&collective->pattern),
                         cudaMemcpyHostToDevice, bench->layer.compute));
}

/* Fills the output with NaNs, and returns once every rank's GPU is idle. */
static void line_up(struct bench *bench, const struct collective *collective)
{
    CUDA(cudaMemsetAsync(collective->output, 0xff, pattern_output_bytes(&collective->pattern),
                         bench->layer.compute));
    CUDA(cudaStreamSynchronize(bench->layer.compute));
    largest_of_ranks(bench->peers, 0);
}

static uint64_t count_wrong(struct bench *bench, const struct collective *collective)
{
    CUDA(cudaMemcpyAsync(bench->host, collective->output, pattern_output_bytes(&collective->pattern),
                         cudaMemcpyDeviceToHost, bench->layer.compute));
    CUDA(cudaStreamSynchronize(bench->layer.compute));
    return pattern_count_wrong(&collective->pattern, bench->host);
}

static double microseconds_to(const struct bench *bench, cudaEvent_t end)
{
    float milliseconds;
    CUDA(cudaEventSynchronize(end));
    CUDA(cudaEventElapsedTime(&milliseconds, bench->start, end));
    return 1000.0 * milliseconds;
}

static void repeat(struct bench *bench, const struct collective *collective, uint64_t times)
{
    for (uint64_t i = 0; i < times; i++)
        layer_enqueue(&bench->layer, collective, bench->layer.compute);
}

struct sample measure_alone(struct bench *bench, const struct collective *collective)
{
    const struct workload *workload = &bench->settings->workload;
    upload(bench, collective);
    repeat(bench, collective, workload->warmup);
    line_up(bench, collective);
    repeat(bench, collective, 1); /* takes up the ranks' skew */
    CUDA(cudaEventRecord(bench->start, bench->layer.compute));
    repeat(bench, collective, workload->iterations);
    CUDA(cudaEventRecord(bench->end, bench->layer.compute));
    double time_us = microseconds_to(bench, bench->end) / (double)workload->iterations;
    return (struct sample){.time_us = time_us, .wrong = count_wrong(bench, collective)};
}

static double time_products(struct bench *bench, uint64_t products)
{
    product_enqueue(bench->product);
    CUDA(cudaEventRecord(bench->start, bench->layer.compute));
    for (uint64_t i = 0; i < products; i++)
        product_enqueue(bench->product);
    CUDA(cudaEventRecord(bench->end, bench->layer.compute));
    return microseconds_to(bench, bench->end) / (double)products;
}

/* The two streams are fed in turn, so that neither runs dry while the host is busy with the other. */
static void enqueue_both(struct bench *bench, const struct collective *collective, uint64_t products,
                         double collectives_a_product)
{
    const struct layer *layer = &bench->layer;
    layer_fork(layer);
    weir_work last = layer_enqueue(layer, collective, layer->side);
    product_enqueue(bench->product);
    layer_join(layer, last);
    CUDA(cudaEventRecord(bench->start, layer->compute));
    layer_fork(layer);
    for (uint64_t i = 1, enqueued = 0; i <= products; i++) {
        product_enqueue(bench->product);
        for (; (double)enqueued < (double)i * collectives_a_product; enqueued++)
            last = layer_enqueue(layer, collective, layer->side);
    }
    CUDA(cudaEventRecord(bench->end, layer->compute));
    CUDA(cudaEventRecord(bench->side_end, layer->side));
    layer_join(layer, last);
}

struct sample measure_overlap(struct bench *bench, const struct collective *collective)
{
    uint64_t products = bench->settings->workload.iterations;
    struct sample sample = measure_alone(bench, collective);
    sample.product_us = time_products(bench, products);
    double rate = largest_of_ranks(bench->peers, OVERLAP_MARGIN * sample.product_us / sample.time_us);
    line_up(bench, collective);
    enqueue_both(bench, collective, products,
                 rate < MAX_COLLECTIVES_A_PRODUCT ? rate : MAX_COLLECTIVES_A_PRODUCT);
    double products_us = microseconds_to(bench, bench->end);
    double collectives_us = microseconds_to(bench, bench->side_end);
    sample.product_beside_us = products_us / (double)products;
    sample.covered = collectives_us < products_us ? collectives_us / products_us : 1;
    sample.wrong += count_wrong(bench, collective);
    return sample;
}
