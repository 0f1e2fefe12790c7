/* Loading jemalloc, and its arenas. WEIR_TEST_JEMALLOC says that it is installed, so that nothing skips. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <criterion/criterion.h>

#include <weir/sim.h>
#include <weir/weir.h>

#include "api/allocator.h"
#include "pools/host/segments.h"

#define OK(call) cr_assert_eq(call, WEIR_OK, "%s", weir_last_error())

static struct jemalloc jemalloc;
static weir_sim *sim;
static weir_allocator *allocator;
static char warning[WEIR_ERROR_TEXT_SIZE];

static void need_jemalloc(void)
{
    weir_jemalloc_load("", &jemalloc);
    if (jemalloc.state != JEMALLOC_LOADED && !getenv("WEIR_TEST_JEMALLOC"))
        cr_skip_test("%s", jemalloc.reason);
    cr_assert_eq(jemalloc.state, JEMALLOC_LOADED, "%s", jemalloc.reason);
}

static void keep_warning(void *context, weir_log_level level, const char *message)
{
    (void)context;
    if (level == WEIR_LOG_WARNING)
        snprintf(warning, sizeof warning, "%s", message);
}

static bool small_buffers_come_from_jemalloc(const char *conf)
{
    void *pointer = NULL;
    const char *file = NULL;
    weir_set_log_handler(keep_warning, NULL);
    OK(weir_sim_create(NULL, &sim));
    OK(weir_create_simulated(sim, conf, &allocator));
    OK(weir_host_alloc(allocator, HOST_MOST_SHARED + 1, &pointer));
    cr_assert_null(weir_host_segment_at(allocator->host, pointer)->arena);
    OK(weir_host_alloc(allocator, HOST_MOST_SHARED, &pointer));
    bool in_arena = weir_host_segment_at(allocator->host, pointer)->arena != NULL;
    OK(weir_host_jemalloc(allocator, &file));
    cr_assert_eq(in_arena, file != NULL);
    OK(weir_destroy(allocator));
    weir_sim_destroy(sim);
    return in_arena;
}

Test(jemalloc, serves_all_but_large_buffers_unless_it_is_turned_off)
{
    need_jemalloc();
    char conf[WEIR_PATH_SIZE];
    snprintf(conf, sizeof conf, "jemalloc_library:%s", jemalloc.file);
    cr_assert(small_buffers_come_from_jemalloc(NULL));
    cr_assert(small_buffers_come_from_jemalloc(conf));
    cr_assert(!small_buffers_come_from_jemalloc("jemalloc_library:none"));
    cr_assert_str_empty(warning);
}

Test(jemalloc, a_named_library_that_will_not_do_draws_a_warning_and_the_pool_works)
{
    cr_assert(!small_buffers_come_from_jemalloc("jemalloc_library:/nowhere/libjemalloc.so"));
    cr_assert(strstr(warning, "/nowhere/libjemalloc.so"), "%s", warning);
    cr_assert(!small_buffers_come_from_jemalloc("jemalloc_library:libm.so.6"));
    cr_assert(strstr(warning, "is not jemalloc"), "%s", warning);
}

static size_t fill_arena(struct jemalloc_arena *arena, const char *memory, size_t room, size_t size)
{
    static void *taken[16384];
    size_t count = 0;
    while (count < sizeof taken / sizeof *taken && (taken[count] = weir_jemalloc_take(arena, size))) {
        cr_assert_leq((uintptr_t)taken[count] - (uintptr_t)memory, room - size);
        count++;
    }
    for (size_t i = 0; i < count; i++)
        weir_jemalloc_give(arena, taken[i]);
    return count * size;
}

/* The memory can be neither read nor written, so any metadata in it would crash. */
Test(jemalloc, an_arena_deals_out_its_segment_for_any_size_and_never_touches_it)
{
    need_jemalloc();
    size_t room = 8 * MIB;
    char *memory = mmap(NULL, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(memory, MAP_FAILED);
    struct jemalloc_arena *arena = weir_jemalloc_arena_create(&jemalloc, memory, room);
    cr_assert_not_null(arena);
    cr_assert_eq(fill_arena(arena, memory, room, KIB), room);
    cr_assert_eq(fill_arena(arena, memory, room, 7 * MIB), 7 * MIB);
    cr_assert_eq(fill_arena(arena, memory, room, 512), room);
    weir_jemalloc_arena_destroy(arena);
    munmap(memory, room);
}

Test(jemalloc, arenas_outnumber_its_indices_over_time)
{
    need_jemalloc();
    void *memory = mmap(NULL, 2 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < 4200; i++) {
        struct jemalloc_arena *arena = weir_jemalloc_arena_create(&jemalloc, memory, 2 * MIB);
        cr_assert(arena && weir_jemalloc_take(arena, KIB));
        weir_jemalloc_arena_destroy(arena);
    }
    munmap(memory, 2 * MIB);
}
