/* The work hooks, and their records. */
#include <fcntl.h>
#include <unistd.h>

#include "script.h"

#define SIZE (48 * MIB)

SCENARIO(hooks, waited_and_unwaited_work, PLAIN | RETAINED, .conf = PATIENT)
{
    weir_stream compute = open_stream(0), side = open_stream(0);
    for (int waited = 1; waited >= 0; waited--) {
        struct block block = get(SIZE, compute);
        weir_work work = start_work((weir_work_info){.stream = side, .flags = WEIR_WORK_TIMED}, block);
        read_late(block, side, compute);
        STEP(weir_work_enqueued(weir, work));
        put(block, compute);
        if (waited) {
            join(compute, side);
            STEP(weir_work_waited(weir, work, compute));
        }
    }
    put(get(SIZE, compute), compute);
    REACHES(COUNTER(HOST_WAITS) == 1);
}

SCENARIO(hooks, work_on_the_current_stream, PLAIN | OLD_DRIVER, .conf = PATIENT)
{
    weir_stream stream = open_stream(0);
    weir_comm_pool *pool = default_comm_pool(0);
    make_comms(1, 0);
    weir_comm comm = belongings.comms[0];
    attach(pool, comm);
    struct block block = get_comm(pool, 4 * MIB, stream);
    weir_work work = start_work(
        (weir_work_info){.stream = stream, .comm = comm, .flags = WEIR_WORK_ON_CURRENT_STREAM}, block);
    m->delay(m, stream, MS);
    m->all_reduce(m, comm, stream, block.pointer, block.pointer, block.size);
    STEP(weir_work_enqueued(weir, work));
    STEP(weir_comm_detach(pool, comm));
    put(block, stream);
}

static void count_record(void *count, const weir_work_record *record)
{
    *(size_t *)count += record->state == WEIR_WORK_COMPLETED;
}

SCENARIO(hooks, completions_and_records, RETAINED)
{
    weir_stream stream = open_stream(0);
    struct block block = get(KIB, stream);
    size_t completed = 0;
    for (int i = 0; i < 2; i++) {
        weir_work work = start_work((weir_work_info){.stream = stream, .name = "copy"}, block);
        STEP(weir_work_enqueued(weir, work));
        settle();
        STEP(i ? weir_work_poll(weir, 0) : weir_work_completed(weir, work));
    }
    STEP(weir_work_visit(weir, 0, count_record, &completed));
    CHECK_EQ(completed, 2);
    int descriptor = open("/dev/null", O_WRONLY | O_CLOEXEC);
    STEP(weir_work_dump(weir, descriptor));
    close(descriptor);
    put(block, stream);
}

SCENARIO(hooks, failed_work_and_an_abort, PLAIN)
{
    weir_stream compute = open_stream(0), side = open_stream(0);
    weir_comm_pool *pool = default_comm_pool(0);
    void *pointer = NULL;
    make_comms(2, 0);
    weir_comm comm = belongings.comms[0];
    attach(pool, comm);
    struct block block = get_comm(pool, 4 * MIB, compute);
    weir_work work = start_work((weir_work_info){.stream = side, .comm = comm}, block);
    join(side, compute);
    m->all_reduce(m, comm, side, block.pointer, block.pointer, block.size); /* the other rank never calls */
    STEP(weir_work_enqueued(weir, work));
    STEP(weir_free(weir, block.pointer, compute));
    STEP(weir_work_failed(weir, work, WEIR_FAILURE_TIMEOUT));
    TRY(weir_comm_alloc(pool, 4 * MIB, compute, &pointer), .wanted = WEIR_ERROR_WORK_FAILED)
    CHECK(pointer == NULL);
    m->comm_abort(m, comm);
    belongings.comms[0] = NULL;
    STEP(weir_comm_aborted(weir, 0, comm));
    STEP(weir_comm_reset(pool));
    put(get_comm(pool, 4 * MIB, compute), compute);
}

SCENARIO(hooks, captured_work, RETAINED)
{
    weir_stream stream = open_retained_stream(), launcher = open_stream(0);
    weir_comm_pool *pool = default_comm_pool(0);
    make_comms(1, 0);
    weir_comm comm = belongings.comms[0];
    attach(pool, comm);
    struct block block = get_comm(pool, 4 * MIB, stream);
    join(launcher, stream);
    begin_capture(stream);
    weir_work work = start_work((weir_work_info){.stream = stream, .comm = comm}, block);
    m->all_reduce(m, comm, stream, block.pointer, block.pointer, block.size);
    STEP(weir_work_enqueued(weir, work));
    machine_graph *graph = end_capture();
    STEP(weir_free(weir, block.pointer, stream));
    m->delay(m, launcher, MS);
    m->graph_launch(m, graph, launcher);
    m->graph_destroy(m, graph);
    STEP(weir_work_retired(weir, work, launcher));
    put(get_comm(pool, 4 * MIB, stream), stream);
    STEP(weir_comm_detach(pool, comm));
}
