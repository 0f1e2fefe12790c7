/* Ranks compared with one another. */
#include "tests/report/scratch.h"

struct plan {
    int rank;
    uint64_t first, steps;
    uint64_t odd_step, odd_offset, odd_bytes; /* steps count from 1 */
    const char *collective;
    uint64_t extra; /* bytes at the peak */
    bool cut_short;
};

static void record(struct plan plan)
{
    char name[16];
    snprintf(name, sizeof name, "rank%d", plan.rank);
    struct writer writer = begin_recording(name, plan.rank);
    uint32_t work = define_name(&writer, 1, plan.collective ? plan.collective : "all_reduce");
    WRITE_EVENT(&writer, EVENT_ALLOCATE, .id = 1, .size = GIB, .stream = 1);
    if (plan.extra)
        WRITE_EVENT(&writer, EVENT_ALLOCATE, .id = 2, .size = plan.extra, .stream = 1,
                    .tag = define_name(&writer, 2, "embeddings"));
    for (uint64_t step = plan.first + 1; step <= plan.steps; step++) {
        bool odd = step == plan.odd_step;
        WRITE_EVENT(&writer, EVENT_ALLOCATE, .id = 3, .size = MIB, .stream = 1, .pool = 1, .time = step * MS);
        WRITE_EVENT(&writer, EVENT_PLACE, .id = 3, .pool = 1, .value = 1, .size = odd ? plan.odd_offset : 0,
                    .extra = step - 1);
        WRITE_EVENT(&writer, EVENT_WORK, .id = step, .stream = 2, .size = MIB + (odd ? plan.odd_bytes : 0),
                    .tag = work, .value = 1);
        WRITE_EVENT(&writer, EVENT_WORK_ENQUEUED, .id = step, .value = step);
        WRITE_EVENT(&writer, EVENT_WORK_ENDED, .id = step);
        WRITE_EVENT(&writer, EVENT_FREE, .id = 3, .stream = 1);
    }
    writer_close(&writer, !plan.cut_short);
}

TestSuite(ranks, .init = scratch_make, .fini = scratch_remove);

Test(ranks, a_shorter_or_later_file_has_not_diverged)
{
    record((struct plan){0, .steps = 10, .cut_short = true});
    record((struct plan){1, .steps = 50});
    record((struct plan){2, .first = 20, .steps = 60});
    expect_in(report(".")->out, "No findings.");
}

Test(ranks, a_divergence_past_the_end_of_the_first_file_is_found)
{
    record((struct plan){0, .steps = 10, .cut_short = true});
    for (int rank = 1; rank < 4; rank++)
        record((struct plan){rank, .steps = 50, .odd_step = rank == 1 ? 30 : 0, .odd_offset = 512});
    const char *out = report(".")->out;
    expect_in(out, "rank 1 first differs from the majority at allocation 30");
    expect_in(out, "at offset 512; ranks 2, 3 put");
    expect_in(out, "The sizes agree");
}

Test(ranks, a_collective_of_another_size_is_a_divergence)
{
    for (int rank = 0; rank < 3; rank++)
        record((struct plan){rank, .steps = 50, .odd_step = rank == 2 ? 7 : 0, .odd_bytes = 4});
    expect_in(report(".")->out, "at collective 7 of communicator 1. There rank 2 began \"all_reduce\" of "
                                "1,048,580 bytes; ranks 0, 1 began \"all_reduce\" of 1,048,576 bytes");
}

Test(ranks, an_all_to_all_may_differ_in_size)
{
    for (int rank = 0; rank < 3; rank++)
        record((struct plan){rank, .steps = 50, .odd_step = rank == 2 ? 7 : 0, .odd_bytes = 4,
                             .collective = "all_to_all"});
    expect_in(report(".")->out, "No findings.");
}

Test(ranks, a_peak_that_stands_out_is_explained_by_tag)
{
    for (int rank = 0; rank < 4; rank++)
        record((struct plan){rank, .steps = 20, .extra = rank == 2 ? 600 * MIB : 100 * MIB});
    const char *out = report(".")->out;
    expect_in(out, "Higher peak on rank 2: 1.59 GiB live, which is 500.00 MiB more");
    expect_in(out, "The extra: 500.00 MiB with tag \"embeddings\".");
}

Test(ranks, the_report_on_512_ranks_fits_a_screen)
{
    for (int rank = 0; rank < 512; rank++)
        record((struct plan){rank, .steps = 20, .odd_step = rank == 300 ? 9 : 0, .odd_offset = 512,
                             .extra = rank % 7 ? 0 : GIB, .cut_short = rank % 2});
    expect_in(report(".")->out, "rank 300 first differs from the majority at allocation 9");
    const struct outcome *outcome = shell(
        "ulimit -n 64; weir report $SCRATCH | awk 'length > 110 || NR > 30 { print } END { print !NR }'");
    cr_assert_str_eq(outcome->out, "0\n");
}

static void run_out_of_memory(const char *name, bool ring)
{
    struct writer writer = begin_recording(name, 0);
    WRITE_EVENT(&writer, EVENT_FACT, .id = FACT_RING, .value = ring);
    WRITE_EVENT(&writer, EVENT_OUT_OF_MEMORY, .size = 20 * GIB, .stream = 1);
    writer_close(&writer, true);
}

Test(ranks, a_ring_is_no_further_rank)
{
    run_out_of_memory("job.oom-1", true);
    run_out_of_memory("job.oom-2", true);
    const char *out = report(".")->out;
    expect_in(out, "rank 0, a recording");
    expect_in(out, "1. Out of memory: ");
    expect_in(out, "Only the events before an out of memory");
    run_out_of_memory("job", false);
    out = report(".")->out;
    expect_in(out, "rank 0, a recording");
    expect_not_in(out, "Only the events before");
}
