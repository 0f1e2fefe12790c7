#include "tools/replay/replayer.h"

#include <inttypes.h>
#include <stdlib.h>

#include <weir/weir.h>

#include "base/bytes.h"
#include "base/error.h"

enum {
    DEVICE = 0
};

struct traced_block {
    void *pointer; /* NULL if size is 0 */
    uint64_t size;
};

weir_status weir_replayer_start(struct replayer *replayer, uint64_t capacity)
{
    *replayer = (struct replayer){0};
    weir_sim_config config = {.struct_size = sizeof config, .device_bytes = capacity};
    WEIR_TRY(weir_sim_create(&config, &replayer->sim));
    WEIR_TRY(weir_create_simulated(replayer->sim, NULL, &replayer->allocator));
    WEIR_TRY(weir_sim_stream_create(replayer->sim, DEVICE, false, &replayer->stream));
    return weir_retain_stream(replayer->allocator, DEVICE, replayer->stream);
}

static weir_status play_allocation(struct replayer *replayer, uint64_t id, uint64_t size)
{
    if (weir_table_get(&replayer->blocks, id))
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "id %" PRIu64 " is allocated again while it is live",
                         id);
    WEIR_TRY(weir_table_make_room(&replayer->blocks));
    struct traced_block *block = malloc(sizeof *block);
    if (!block)
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status = weir_alloc(replayer->allocator, DEVICE, size, replayer->stream, &block->pointer);
    if (status != WEIR_OK) {
        free(block);
        return status;
    }
    block->size = size;
    weir_table_put(&replayer->blocks, id, block);
    replayer->live_bytes += size;
    replayer->figures.allocations++;
    replayer->figures.peak_live_bytes = max_u64(replayer->figures.peak_live_bytes, replayer->live_bytes);
    return WEIR_OK;
}

/* A trace that starts in mid-run frees blocks whose allocation it missed, so an unknown id is no error. */
static weir_status play_free(struct replayer *replayer, uint64_t id)
{
    struct traced_block *block = weir_table_get(&replayer->blocks, id);
    if (!block) {
        replayer->figures.skipped_frees++;
        return WEIR_OK;
    }
    WEIR_TRY(weir_free(replayer->allocator, block->pointer, replayer->stream));
    replayer->live_bytes -= block->size;
    replayer->figures.frees++;
    free(weir_table_remove(&replayer->blocks, id));
    return WEIR_OK;
}

weir_status weir_replayer_play(struct replayer *replayer, const struct trace_step *step)
{
    return step->kind == TRACE_ALLOCATE ? play_allocation(replayer, step->id, step->size)
                                        : play_free(replayer, step->id);
}

static weir_status read_figures(struct replayer *replayer)
{
    weir_stats *stats;
    WEIR_TRY(weir_stats_read(replayer->allocator, DEVICE, WEIR_POOL_COMPUTE, &stats));
    replayer->figures.page_moves = weir_stats_counter(stats, WEIR_COUNTER_PAGE_MOVES);
    weir_stats_free(stats);
    replayer->figures.peak_reserved_bytes = weir_sim_peak_bytes(replayer->sim, DEVICE);
    replayer->figures.map_calls = weir_sim_calls(replayer->sim, "cuMemMap");
    return WEIR_OK;
}

weir_status weir_replayer_finish(struct replayer *replayer)
{
    WEIR_TRY(read_figures(replayer));
    WEIR_TRY(weir_check(replayer->allocator, DEVICE));
    weir_allocator *allocator = replayer->allocator;
    replayer->allocator = NULL;
    WEIR_TRY(weir_destroy(allocator));
    size_t findings = weir_sim_findings(replayer->sim, WEIR_SIM_ANY_FINDING);
    if (findings)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the simulator made %zu findings; the first: %s", findings,
                         weir_sim_finding_text(replayer->sim, 0));
    return WEIR_OK;
}

void weir_replayer_destroy(struct replayer *replayer)
{
    weir_destroy(replayer->allocator);
    if (replayer->sim)
        weir_sim_destroy(replayer->sim);
    for (size_t i = 0; i < replayer->blocks.capacity; i++)
        free(replayer->blocks.slots[i].value);
    weir_table_destroy(&replayer->blocks);
}
