/* The debug options: poison, guards and the list of leaks. */
#include "behaviour.h"
#include "private_steps.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

SUITE(debug);

static struct block take_unpainted(size_t size, weir_stream stream)
{
    struct block block = {.size = size, .value = WEIR_POISON_NEW};
    OK(weir_alloc(weir, 0, size, stream, &block.pointer));
    return block;
}

static void expect_freed(struct block block, weir_stream stream)
{
    block.value = WEIR_POISON_FREED;
    verify(block, stream);
}

static void let_fills_end(void)
{
    for (int i = 0; i < 2; i++) {
        settle();
        OK(weir_work_poll(weir, 0));
    }
}

BEHAVIOUR(debug, a_block_is_poisoned_when_new_and_when_freed_in_stream_order)
{
    start("debug_poison:on");
    weir_stream stream = new_stream();
    for (size_t size = 4; size <= BIG; size *= 8) {
        struct block block = take_unpainted(size, stream);
        verify(block, stream);
        give_back(paint(block.pointer, size, stream), stream);
        expect_freed(block, stream);
        settle(); /* or its pages could move under that read */
    }
}

BEHAVIOUR(debug, without_the_option_a_freed_block_keeps_its_words)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block block = take(MIB, stream);
    give_back(block, stream);
    verify(block, stream);
}

static void free_under_a_reader(bool declared)
{
    start("debug_poison:on");
    weir_stream stream = retained_stream(), reader = retained_stream();
    struct block block = take(MIB, stream);
    join(reader, stream);
    machine_gate *gate = stall(reader);
    verify(block, reader);
    if (declared)
        OK(weir_record_stream(weir, block.pointer, reader));
    OK(declared ? weir_free(weir, block.pointer, stream) : weir_free_unjoined(weir, block.pointer));
    give_back(take(KIB, stream), stream);
    m->stream_synchronize(m, stream);
    OK(weir_work_poll(weir, 0));
    CHECK_EQ(GAUGE(ACTIVE_BLOCKS), 1);
    resume(gate);
    outlast_grace();
    let_fills_end();
    CHECK_EQ(GAUGE(ACTIVE_BLOCKS), 0);
    expect_freed(block, stream);
    finish();
}

BEHAVIOUR(debug, poison_comes_only_after_readers_on_other_streams_declared_or_not)
{
    free_under_a_reader(true);
    free_under_a_reader(false);
}

BEHAVIOUR(debug, a_trim_and_a_full_card_wait_for_the_fills)
{
    start("debug_poison:on,limit:384MiB");
    weir_stream stream = retained_stream();
    for (int i = 0; i < 4; i++)
        OK(weir_free_unjoined(weir, take(BIG, stream).pointer));
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(GAUGE(RESERVED_BYTES), 0);
}

BEHAVIOUR(debug, poison_leaves_a_capture_valid)
{
    start("debug_poison:on");
    weir_stream stream = retained_stream(), capturing = retained_stream();
    struct block early = take(MIB, stream), late = take(MIB, stream);
    OK(weir_free_unjoined(weir, early.pointer));
    settle();
    m->capture_begin(m, capturing);
    OK(weir_free_unjoined(weir, late.pointer));
    give_back(take(MIB, stream), stream);
    CHECK(m->capture_end(m, capturing));
}

BEHAVIOUR(debug, during_a_capture_poison_lets_a_stream_reuse_its_unjoined_frees)
{
    start("debug_poison:on");
    weir_stream stream = retained_stream();
    weir_stream capturing = plain_stream();
    m->capture_begin(m, capturing);
    for (int i = 0; i < 4; i++)
        OK(weir_free_unjoined(weir, take(BIG, stream).pointer));
    CHECK(m->capture_end(m, capturing));
    CHECK_PEAK_FITS(1);
}

/* The stream may allocate, and even free again, before it joins the reader. */
BEHAVIOUR(debug, poison_spares_the_reader_of_a_block_that_was_freed_unfilled)
{
    start("debug_poison:on");
    weir_stream stream = retained_stream(), reader = plain_stream(), capturing = plain_stream();
    m->capture_begin(m, capturing);
    struct block block = take(BIG, stream);
    read_slowly(block, reader, stream);
    OK(weir_free_unjoined(weir, block.pointer));
    struct block untouched = take_unpainted(BIG, stream);
    CHECK(untouched.pointer == block.pointer);
    OK(weir_free(weir, untouched.pointer, stream));
    CHECK(m->capture_end(m, capturing));
}

/* On a simulator of its own, since an overrun is a finding. */
static size_t overruns_caught(const char *conf)
{
    static const size_t sizes[] = {512, 5 * MIB, 3 * KIB, 2 * MIB, 70 * MIB + KIB, MIB, 512, 30 * MIB};
    weir_sim *sim;
    weir_allocator *allocator;
    void *blocks[LENGTH(sizes)] = {0};
    size_t caught = 0;
    OK(weir_sim_create(NULL, &sim));
    weir_stream stream = weir_sim_legacy_stream(sim, 0);
    OK(weir_create_simulated(sim, conf, &allocator));
    for (size_t round = 0; round < 5; round++) {
        for (size_t i = 0; i < LENGTH(sizes); i++) {
            OK(weir_free(allocator, blocks[i], stream));
            OK(weir_alloc(allocator, 0, sizes[(i + round) % LENGTH(sizes)], stream, &blocks[i]));
        }
        for (size_t i = 0; i < LENGTH(sizes); i++) {
            size_t size = sizes[(i + round) % LENGTH(sizes)];
            OK(weir_sim_fill(sim, stream, blocks[i], size, 1));
            caught += weir_sim_fill(sim, stream, blocks[i], size + 4, 1) != WEIR_OK;
        }
    }
    OK(weir_destroy(allocator));
    weir_sim_destroy(sim);
    return caught;
}

SIM_BEHAVIOUR(debug, a_guard_catches_every_overrun_of_one_word_and_a_plain_heap_few)
{
    start(NULL);
    CHECK_EQ(overruns_caught("debug_guard:on"), 40);
    CHECK_LE(overruns_caught(NULL), 20);
}

BEHAVIOUR(debug, guarded_blocks_end_at_a_page_and_their_memory_is_used_again)
{
    start("debug_guard:on");
    weir_stream stream = new_stream();
    for (size_t size = BIG; size >= 512; size /= 2) {
        struct block block = take(size, stream);
        CHECK_EQ(((uintptr_t)block.pointer + size) % (2 * MIB), 0);
        give_back(block, stream);
    }
    CHECK_PEAK_FITS(1);
}

static char heard[4096];

static void hear(void *context, weir_log_level level, const char *message)
{
    (void)context, (void)level;
    size_t length = strlen(heard);
    (void)snprintf(heard + length, sizeof heard - length, "%s\n", message);
}

static void leak(const char *tag, size_t size, weir_stream stream)
{
    weir_label label;
    OK(weir_label_make(tag, &label));
    weir_set_tag(label);
    take(size, stream);
    weir_set_tag(0);
}

static const char *warnings_at_the_end(void)
{
    heard[0] = '\0';
    weir_set_log_handler(hear, NULL);
    finish();
    weir_set_log_handler(NULL, NULL);
    return heard;
}

BEHAVIOUR(debug, leaks_are_listed_by_tag_with_the_most_bytes_first)
{
    start("debug_leaks:on");
    weir_stream stream = new_stream();
    leak("", KIB, stream);
    leak("cache", 2 * MIB, stream);
    leak("odd\n\033[2J%s", 5 * MIB, stream);
    leak("cache", 4 * MIB, stream);
    give_back(take(BIG, stream), stream);
    const char *text = warnings_at_the_end();
    const char *first =
        strstr(text, "at weir_destroy: 6.00 MiB in 2 blocks tagged \"cache\"; the largest has 4.00 MiB");
    const char *second = strstr(text, "5.00 MiB in 1 block tagged \"odd\\x0a");
    const char *third = strstr(text, "1.00 KiB in 1 block with no tag");
    if (!first || second < first || third < second || strchr(text, '\033') || strstr(text, "256.00"))
        fail_at(PLACE("the warnings"), "%s", text);
}

BEHAVIOUR(debug, nothing_is_listed_without_a_leak_or_without_the_option)
{
    start("debug_leaks:on");
    check_usable();
    CHECK_EQ(strlen(warnings_at_the_end()), 0);
    start(NULL);
    leak("cache", MIB, new_stream());
    CHECK_EQ(strlen(warnings_at_the_end()), 0);
}

SIM_BEHAVIOUR(debug, leaks_are_listed_at_exit_and_a_forked_child_does_not_list_its_parents)
{
    int ends[2];
    start("debug_leaks:on");
    leak("parent", MIB, new_stream());
    CHECK(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        weir = another_allocator("debug_leaks:on");
        leak("child", MIB, NULL);
        exit(0);
    }
    close(ends[1]);
    CHECK(waitpid(child, NULL, 0) == child);
    memset(heard, 0, sizeof heard);
    CHECK(read(ends[0], heard, sizeof heard - 1) > 0);
    close(ends[0]);
    CHECK_MENTIONS(heard, "at exit: 1.00 MiB in 1 block tagged \"child\"");
    CHECK(!strstr(heard, "parent"));
    CHECK_MENTIONS(warnings_at_the_end(), "parent");
}
