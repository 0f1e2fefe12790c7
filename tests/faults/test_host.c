/* The pinned host pool. */
#include "script.h"

#define WITHOUT_JEMALLOC "jemalloc_library:none"

static uint64_t host_counter(weir_counter counter)
{
    weir_stats *stats = NULL;
    STEP(weir_host_stats_read(weir, &stats));
    uint64_t value = weir_stats_counter(stats, counter);
    weir_stats_free(stats);
    return value;
}

static void free_in_every_way(size_t size)
{
    weir_stream stream = open_stream(0), side = open_stream(0);
    put_pinned(get_pinned(size), 0, stream);
    struct block buffer = get_pinned(size);
    read_late(buffer, side, stream);
    STEP(weir_host_record_stream(weir, buffer.pointer, 0, side));
    STEP(weir_host_free_recorded(weir, buffer.pointer));
    forget_pinned(buffer);
    buffer = get_pinned(size);
    read_late(buffer, side, stream);
    STEP(weir_host_free_unjoined(weir, buffer.pointer));
    forget_pinned(buffer);
    put_pinned(get_pinned(size), 0, stream);
    STEP(weir_host_trim(weir));
}

SCENARIO(host, small_buffers, PLAIN | OLD_DRIVER, .conf = WITHOUT_JEMALLOC)
{
    free_in_every_way(60 * KIB);
}

SCENARIO(host, large_buffers, RETAINED, .conf = WITHOUT_JEMALLOC ",in_flight:0")
{
    free_in_every_way(WEIR_HOST_LARGE);
    REACHES(host_counter(WEIR_COUNTER_HOST_WAITS) > 0);
}

SCENARIO(host, jemalloc_if_there_is_one, RETAINED)
{
    const char *file = NULL;
    void *found = NULL;
    size_t size = 0;
    STEP(weir_host_jemalloc(weir, &file));
    struct block buffers[] = {get_pinned(KIB), get_pinned(3 * MIB)};
    STEP(weir_host_find(weir, (char *)buffers[1].pointer + MIB, &found, &size));
    CHECK(found == buffers[1].pointer && size == buffers[1].size);
    for (size_t i = 0; i < LENGTH(buffers); i++) {
        STEP(weir_host_free_recorded(weir, buffers[i].pointer));
        forget_pinned(buffers[i]);
    }
    STEP(weir_host_reset_peaks(weir));
    STEP(weir_host_reset_totals(weir));
    STEP(weir_host_trim(weir));
}

SCENARIO(host, sizes_that_keep_rising, RETAINED, .conf = WITHOUT_JEMALLOC ",host_slack:10%,in_flight:0")
{
    weir_stream stream = open_stream(0);
    for (size_t size = 10 * MIB; size <= 40 * MIB; size *= 2)
        put_pinned(get_pinned(size), 0, stream);
    REACHES(host_counter(WEIR_COUNTER_UNMAP_CALLS) > 0);
}

SCENARIO(host, the_limit, PLAIN, .conf = WITHOUT_JEMALLOC ",host_limit:12MiB")
{
    weir_stream stream = open_stream(0);
    void *pointer = NULL;
    put_pinned(get_pinned(4 * MIB), 0, stream);
    struct block buffer = get_pinned(10 * MIB);
    REACHES(host_counter(WEIR_COUNTER_FULL_CARD) == 1);
    TRY(weir_host_alloc(weir, 4 * MIB, &pointer), .wanted = WEIR_ERROR_OUT_OF_MEMORY)
    CHECK(pointer == NULL);
    put_pinned(buffer, 0, stream);
}

SCENARIO(host, a_buffer_on_two_devices, RETAINED, .conf = WITHOUT_JEMALLOC)
{
    weir_stream near = open_stream(0), far = open_stream(1);
    struct block buffer = get_pinned(WEIR_HOST_LARGE);
    m->delay(m, far, MS);
    verify(buffer, far);
    STEP(weir_host_record_stream(weir, buffer.pointer, 1, far));
    put_pinned(buffer, 0, near);
    put_pinned(get_pinned(WEIR_HOST_LARGE), 1, far);
}
