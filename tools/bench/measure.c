/* The measurements. Times come from events on the GPU, and each row ends with a round that is checked in
 * full. The timed rounds cannot be, since sums in place feed each other. */
#include "base/bytes.h"
#include "tools/bench/bench.h"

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
    float *whole = bench->buffers[kind].memory;
    float *own = whole ? whole + (uint64_t)bench->group.rank * share : NULL;
    collective.input = operation == ALL_GATHER ? own : whole;
    collective.output = operation == REDUCE_SCATTER ? own : whole;
    collective.whole = whole;
    collective.plain = kind == PLAIN;
    return collective;
}

/* The rest of the output becomes NaNs. */
static void upload(struct bench *bench, const struct collective *collective)
{
    const struct pattern *pattern = &collective->pattern;
    CUstream stream = bench->layer.compute;
    DRIVER(MemsetD8Async, (uintptr_t)collective->output, 0xff, pattern_output_bytes(pattern), stream);
    DRIVER(MemcpyHtoDAsync, (uintptr_t)collective->input, bench->host, pattern_input_bytes(pattern), stream);
}

/* Returns once every rank's GPU is idle. */
static void line_up(struct bench *bench)
{
    DRIVER(StreamSynchronize, bench->layer.compute);
    largest_of_ranks(bench->peers, 0);
}

/* Beside a matrix product, once there is one. */
static uint64_t count_wrong(struct bench *bench, const struct collective *collective)
{
    const struct layer *layer = &bench->layer;
    upload(bench, collective);
    layer_fork(layer);
    weir_work work = layer_enqueue(layer, collective, layer->side);
    if (bench->product)
        product_enqueue(bench->product);
    layer_join(layer, work);
    DRIVER(MemcpyDtoHAsync, bench->host, (uintptr_t)collective->output,
           pattern_output_bytes(&collective->pattern), layer->compute);
    DRIVER(StreamSynchronize, layer->compute);
    return pattern_count_wrong(&collective->pattern, bench->host);
}

static double microseconds_to(const struct bench *bench, CUevent end)
{
    float milliseconds;
    DRIVER(EventSynchronize, end);
    DRIVER(EventElapsedTime, &milliseconds, bench->start, end);
    return 1000.0 * milliseconds;
}

static void repeat(struct bench *bench, const struct collective *collective, uint64_t times)
{
    for (uint64_t i = 0; i < times; i++)
        layer_enqueue(&bench->layer, collective, bench->layer.compute);
}

/* It leaves the input on the host, for count_wrong. */
static double time_alone(struct bench *bench, const struct collective *collective)
{
    const struct workload *workload = &bench->settings->workload;
    pattern_fill(&collective->pattern, bench->host);
    upload(bench, collective);
    repeat(bench, collective, workload->warmup);
    line_up(bench);
    repeat(bench, collective, 1); /* takes up the ranks' skew */
    DRIVER(EventRecord, bench->start, bench->layer.compute);
    repeat(bench, collective, workload->iterations);
    DRIVER(EventRecord, bench->end, bench->layer.compute);
    return microseconds_to(bench, bench->end) / (double)workload->iterations;
}

struct sample measure_alone(struct bench *bench, const struct collective *collective)
{
    double time_us = time_alone(bench, collective);
    return (struct sample){.time_us = time_us, .wrong = count_wrong(bench, collective)};
}

static double time_products(struct bench *bench, uint64_t products)
{
    product_enqueue(bench->product);
    DRIVER(EventRecord, bench->start, bench->layer.compute);
    for (uint64_t i = 0; i < products; i++)
        product_enqueue(bench->product);
    DRIVER(EventRecord, bench->end, bench->layer.compute);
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
    DRIVER(EventRecord, bench->start, layer->compute);
    layer_fork(layer);
    for (uint64_t i = 1, enqueued = 0; i <= products; i++) {
        product_enqueue(bench->product);
        for (; (double)enqueued < (double)i * collectives_a_product; enqueued++)
            last = layer_enqueue(layer, collective, layer->side);
    }
    DRIVER(EventRecord, bench->end, layer->compute);
    DRIVER(EventRecord, bench->side_end, layer->side);
    layer_join(layer, last);
}

struct sample measure_overlap(struct bench *bench, const struct collective *collective)
{
    uint64_t products = bench->settings->workload.iterations;
    struct sample sample = {.time_us = time_alone(bench, collective)};
    sample.product_us = time_products(bench, products);
    double rate = largest_of_ranks(bench->peers, OVERLAP_MARGIN * sample.product_us / sample.time_us);
    line_up(bench);
    enqueue_both(bench, collective, products,
                 rate < MAX_COLLECTIVES_A_PRODUCT ? rate : MAX_COLLECTIVES_A_PRODUCT);
    double products_us = microseconds_to(bench, bench->end);
    double collectives_us = microseconds_to(bench, bench->side_end);
    sample.product_beside_us = products_us / (double)products;
    sample.covered = collectives_us < products_us ? collectives_us / products_us : 1;
    sample.wrong = count_wrong(bench, collective);
    return sample;
}
