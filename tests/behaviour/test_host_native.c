/* The pinned pool beside a model of PyTorch's host allocator, which rounds each request up to a power of two,
 * caches by that size and never unlocks. Both get the same calls, and the model has its own clock. */
#include "behaviour.h"
#include "host_steps.h"

#include <sys/param.h>

SUITE(host_native);

enum {
    SEEDS = 20,
    WARM_UP = 12,
    STEPS = 40,
    SLOTS = 32,
    BYTES_A_NS = 50 /* of a copy */
};

struct native {
    struct {
        uint64_t size, free_at;
    } blocks[STEPS * SLOTS];
    uint64_t count, locked, now, idle_at;
};

struct job {
    struct native native;
    struct dice dice;
    weir_stream stream;
    void *pointers[SLOTS];
    size_t blocks[SLOTS], least, most;
    uint64_t step, kernel_ns;
    bool runs_ahead;
};

static size_t native_allocate(struct native *native, uint64_t size)
{
    uint64_t rounded = 1;
    while (rounded < size)
        rounded *= 2;
    size_t i = 0;
    while (i < native->count &&
           (native->blocks[i].size != rounded || native->blocks[i].free_at > native->now))
        i++;
    if (i == native->count) {
        CHECK_LE(++native->count, LENGTH(native->blocks));
        native->locked += rounded;
        native->now += rounded * 453 * MS / GIB;
    }
    native->blocks[i].size = rounded;
    native->blocks[i].free_at = UINT64_MAX;
    return i;
}

static void drop(struct job *job, size_t slot)
{
    if (!job->pointers[slot])
        return;
    OK(weir_host_free(weir, job->pointers[slot], 0, job->stream));
    job->pointers[slot] = NULL;
    job->native.blocks[job->blocks[slot]].free_at = job->native.idle_at;
}

/* Replaces a slot's buffer, and copies the new one to the device. */
static void put(struct job *job, size_t slot, size_t size)
{
    struct native *native = &job->native;
    uint64_t work = size / BYTES_A_NS + job->kernel_ns;
    drop(job, slot);
    OK(weir_host_alloc(weir, size, &job->pointers[slot]));
    job->blocks[slot] = native_allocate(native, size);
    m->delay(m, job->stream, work);
    native->idle_at = MAX(native->idle_at, native->now) + work;
    if (!job->runs_ahead) {
        m->stream_synchronize(m, job->stream);
        native->now = native->idle_at;
    }
}

static void drop_all(struct job *job)
{
    for (size_t slot = 0; slot < SLOTS; slot++)
        drop(job, slot);
    if (!job->runs_ahead)
        m->stream_synchronize(m, job->stream);
}

static size_t any_size(struct job *job)
{
    return job->least + roll(&job->dice, job->most - job->least);
}

static void batches(struct job *job)
{
    for (int i = 0; i < 3; i++) {
        size_t slot = roll(&job->dice, 3);
        put(job, slot, any_size(job));
    }
}

static void activations(struct job *job)
{
    size_t size = any_size(job);
    for (size_t slot = 0; slot < 18; slot++)
        put(job, slot, slot % 3 ? size : job->least + size / 4);
    drop_all(job);
}

static void fixed_sizes(struct job *job)
{
    struct dice dice = job->dice;
    for (size_t slot = 0; slot < 8; slot++)
        put(job, slot, any_size(job));
    job->dice = dice;
}

static void rising_sizes(struct job *job)
{
    put(job, roll(&job->dice, 2), job->least + (job->most - job->least) * job->step / STEPS);
}

static void phases(struct job *job)
{
    size_t count = (size_t)1 << job->step / 5 % 4;
    for (size_t slot = 0; slot < count; slot++)
        put(job, slot, job->least + any_size(job) / count);
    drop_all(job);
}

/* Each survivor is made while the staging buffer's segment is idle. */
static void survivors(struct job *job)
{
    put(job, 0, job->most);
    drop(job, 0);
    m->stream_synchronize(m, job->stream);
    job->native.now = MAX(job->native.now, job->native.idle_at);
    put(job, 1 + job->step % (SLOTS - 1), job->least);
}

static void (*const shapes[])(struct job *) = {batches,      activations, fixed_sizes,
                                               rising_sizes, phases,      survivors};

/* In the end, and in the steps after the warm-up. */
struct outcome {
    uint64_t calls, locked, late_bytes, late_ns;
};

static struct outcome weirs(struct outcome before)
{
    uint64_t locked = HOST_PEAK(RESERVED_BYTES);
    return (struct outcome){HOST_COUNTER(MAP_CALLS) + HOST_COUNTER(UNMAP_CALLS), locked,
                            locked - before.locked, weir_sim_now(m->sim) - before.late_ns};
}

static struct outcome natives(const struct native *native, struct outcome before)
{
    return (struct outcome){native->count, native->locked, native->locked - before.locked,
                            native->now - before.late_ns};
}

static void run(struct job *job, void (*shape)(struct job *), struct outcome *ours, struct outcome *theirs)
{
    start_host(NULL);
    job->stream = new_stream();
    *ours = *theirs = (struct outcome){0};
    for (int part = 0; part < 2; part++) {
        for (; job->step < (part ? STEPS : WARM_UP); job->step++)
            shape(job);
        m->stream_synchronize(m, job->stream);
        job->native.now = MAX(job->native.now, job->native.idle_at);
        *ours = weirs(*ours);
        *theirs = natives(&job->native, *theirs);
    }
    drop_all(job);
    finish();
}

static struct job job_from(uint64_t seed, size_t least, size_t most)
{
    return (struct job){.dice = dice_from(seed), .least = least, .most = most};
}

LONG_SIM_BEHAVIOUR(host_native, large_buffers_lock_no_more_and_no_later)
{
    struct outcome ours, theirs;
    for (uint64_t i = 0; i < SEEDS * LENGTH(shapes); i++) {
        size_t most = (3 * MIB) << i / LENGTH(shapes) % 8;
        struct job job = job_from(i, most / 32, most);
        run(&job, shapes[i % LENGTH(shapes)], &ours, &theirs);
        CHECK_LE(ours.calls, theirs.calls);
        CHECK_LE(ours.locked, theirs.locked);
        CHECK_LE(ours.late_bytes, theirs.late_bytes);
        CHECK_LE(ours.late_ns, theirs.late_ns + theirs.late_ns / 20);
    }
}

LONG_SIM_BEHAVIOUR(host_native, small_buffers_lock_at_most_two_mebibytes_more)
{
    struct outcome ours, theirs;
    for (uint64_t i = 0; i < SEEDS * LENGTH(shapes); i++) {
        struct job job = job_from(i, 100, (16 * KIB) << i / LENGTH(shapes) % 5);
        run(&job, shapes[i % LENGTH(shapes)], &ours, &theirs);
        CHECK_LE(ours.locked, theirs.locked + 2 * MIB);
    }
}

/* Locking takes the simulator no time, so only the pool's waits hold this host back. */
LONG_SIM_BEHAVIOUR(host_native, a_host_that_runs_ahead_of_its_copies_locks_about_as_much_and_is_no_slower)
{
    struct outcome ours, theirs;
    for (uint64_t i = 0; i < SEEDS * LENGTH(shapes); i++) {
        struct job job = job_from(i, 8 * MIB, 256 * MIB);
        job.runs_ahead = true;
        job.kernel_ns = i / LENGTH(shapes) % 4 * 10 * MS;
        run(&job, shapes[i % LENGTH(shapes)], &ours, &theirs);
        CHECK_LE(ours.locked, theirs.locked + (job.kernel_ns ? theirs.locked / 10 : 0));
        CHECK_LE(ours.late_ns, theirs.late_ns + theirs.late_ns / 20);
    }
}
