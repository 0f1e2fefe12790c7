/* A program's life: what its actors share, their threads, and what must hold at the end. */
#include "actor.h"
#include "survey.h"

static void make_pools(struct program *program)
{
    for (int device = 0; device < program->devices; device++) {
        program->pools[device][0] = pool_of(weir, device);
        for (size_t i = 1; i < POOLS; i++)
            OK(weir_comm_pool_create(weir, device, WEIR_COMM_REGISTERED, &program->pools[device][i]));
    }
    if (program->actors == 1 && m->sim)
        program->comm = lone_comm();
    for (size_t i = 0; i < POOLS - 1 && program->comm; i++)
        OK(weir_comm_attach(program->pools[0][i], program->comm));
}

void program_open(struct program *program)
{
    make_pools(program);
    pthread_rwlock_init(&program->gate_lock, NULL);
    for (int device = 0; device < program->devices; device++) {
        pthread_mutex_init(&program->mailboxes[device].lock, NULL);
        program->mailboxes[device].posted = m->event_create(m, device);
        program->mailboxes[device].drain = stream_on(device, false);
    }
    for (int i = 0; i < program->actors; i++)
        actor_prepare(&program->cast[i], program, i);
}

void program_play(struct program *program, void (*meanwhile)(struct program *program))
{
    struct helper threads[MAX_ACTORS];
    for (int i = 0; i < program->actors; i++)
        helper_start(&threads[i], actor_run, &program->cast[i]);
    if (meanwhile)
        meanwhile(program);
    for (int i = 0; i < program->actors; i++)
        helper_join(&threads[i]);
    settle();
}

static uint64_t gauge_of(int device, weir_pool pool, weir_gauge gauge, weir_reading reading)
{
    return read_gauge(weir, device, pool, gauge, WEIR_SIZES_ALL, reading);
}

/* With every block freed, every pool must be able to give everything back. */
static void check_device_empties(struct program *program, int device)
{
    struct mailbox *mailbox = &program->mailboxes[device];
    if (program->mirrored) {
        check_walk_against_gauges(device);
        check_walk_against_mirror(device);
    }
    give_back(mailbox->block, mailbox->drain);
    for (size_t i = 0; i < POOLS; i++)
        OK(weir_comm_reset(program->pools[device][i]));
    for (size_t i = 0; i < POOLS; i++)
        OK(weir_comm_trim(program->pools[device][i]));
    OK(weir_trim(weir, device, WEIR_TRIM_WAIT));
    CHECK_EQ(gauge_of(device, WEIR_POOL_COMM, WEIR_GAUGE_RESERVED_BYTES, WEIR_CURRENT), 0);
    CHECK_EQ(gauge_of(device, WEIR_POOL_COMM, WEIR_GAUGE_LIVE_BLOCKS, WEIR_CURRENT), 0);
    CHECK_EQ(gauge_of(device, WEIR_POOL_COMPUTE, WEIR_GAUGE_ACTIVE_BLOCKS, WEIR_CURRENT), 0);
    CHECK_EQ(gauge_of(device, WEIR_POOL_COMPUTE, WEIR_GAUGE_RESERVED_BYTES, WEIR_CURRENT), 0);
    CHECK_EQ(read_counter(weir, device, WEIR_POOL_COMPUTE, WEIR_COUNTER_STREAM_WAITS), 0);
    CHECK_EQ(gauge_of(device, WEIR_POOL_PRIVATE, WEIR_GAUGE_RESERVED_BYTES, WEIR_CURRENT), 0);
    if (program->mirrored)
        check_walk_against_mirror(device);
    if (program->limit && program->style != STYLE_STRESS)
        CHECK_LE(m->sim ? weir_sim_peak_bytes(m->sim, device) : PEAK(RESERVED_BYTES), program->limit);
}

void program_close(struct program *program)
{
    for (int device = 0; device < program->devices; device++)
        check_device_empties(program, device);
    for (size_t i = 0; i < POOLS - 1 && program->comm; i++)
        OK(weir_comm_detach(program->pools[0][i], program->comm));
}
