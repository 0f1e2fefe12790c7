#include "sim/collective.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "sim/buffer.h"
#include "sim/capture.h"

/* Where a buffer lies in its registration. All zero if it has none. */
struct placement {
    uint64_t offset, registered_size;
};

/* What must be the same on every rank. */
struct shape {
    uint64_t size;
    struct placement from, to;
};

/* One rank's call. */
struct part {
    struct sim_op op;
    struct collective *collective;
    struct sim_buffer from, to;
    struct sim_lesson *lesson;
    bool aborted;
};

struct collective {
    size_t references; /* its parts, and its group while it is unmatched */
    uint64_t number;
    int ranks, called, arrived, first_rank;
    bool broken, differs;
    struct shape shape;       /* of the first call */
    uint64_t size;            /* the least of all calls */
    struct sim_clock *before; /* any rank's call */
    struct part *parts[];     /* by rank; not to be followed once the collective has run */
};

static void collective_drop(void *held)
{
    struct collective *collective = held;
    if (--collective->references)
        return;
    weir_sim_clock_drop(&collective->before);
    free(collective);
}

static void run(weir_sim *sim, const struct collective *collective)
{
    struct sim_runs sum = {.size = collective->size};
    for (int rank = 0; rank < collective->ranks; rank++)
        weir_sim_buffer_add_to(sim, &collective->parts[rank]->from, &sum);
    for (int rank = 0; rank < collective->ranks; rank++) {
        weir_sim_buffer_store(sim, &collective->parts[rank]->to, &sum);
        weir_sim_op_run(sim, &collective->parts[rank]->op, weir_sim_kernel_duration(sim));
    }
    weir_sim_runs_destroy(&sum);
}

static void begin_part(weir_sim *sim, struct sim_op *op)
{
    const struct part *part = CONTAINER_OF(op, struct part, op);
    struct collective *collective = part->collective;
    if (part->aborted)
        weir_sim_op_end(sim, op);
    else if (++collective->arrived == collective->ranks && !collective->broken)
        run(sim, collective);
}

static void release_part(struct sim_op *op)
{
    struct part *part = CONTAINER_OF(op, struct part, op);
    weir_sim_buffer_release(&part->from);
    weir_sim_buffer_release(&part->to);
    collective_drop(part->collective);
}

/* Also notes the use in the registration. */
static struct placement place(weir_sim *sim, const struct sim_comm *comm, const struct sim_stream *stream,
                              struct sim_span span)
{
    struct sim_registration *registration = weir_sim_find_registration(sim, comm, span);
    if (!registration)
        return (struct placement){0};
    weir_sim_uses_add(sim, &registration->uses, stream_next_point(stream), stream->id);
    return (struct placement){span.start - registration->span.start, span_size(registration->span)};
}

static bool same_placement(struct placement a, struct placement b)
{
    return a.offset == b.offset && a.registered_size == b.registered_size;
}

struct shape_text {
    char text[112];
};

static struct shape_text describe(uint64_t size, struct placement placement)
{
    struct shape_text result;
    if (placement.registered_size)
        snprintf(result.text, sizeof result.text,
                 "%" PRIu64 " bytes at offset %" PRIu64 " of %" PRIu64 " registered", size, placement.offset,
                 placement.registered_size);
    else
        snprintf(result.text, sizeof result.text, "%" PRIu64 " bytes unregistered", size);
    return result;
}

static void compare(weir_sim *sim, struct collective *collective, int rank, struct shape shape)
{
    if (!collective->called) {
        collective->first_rank = rank;
        collective->shape = shape;
        collective->size = shape.size;
    }
    collective->size = min_u64(collective->size, shape.size);
    struct shape first = collective->shape;
    bool input = first.size != shape.size || !same_placement(first.from, shape.from);
    if (collective->differs || (!input && same_placement(first.to, shape.to)))
        return;
    collective->differs = true;
    SIM_FIND(sim, WEIR_SIM_RANKS_DIFFER,
             "the %s of collective %" PRIu64 " is %s on rank %d, but %s on rank %d",
             input ? "input" : "output", collective->number,
             describe(first.size, input ? first.from : first.to).text, collective->first_rank,
             describe(shape.size, input ? shape.from : shape.to).text, rank);
}

static struct collective *next_collective(weir_sim *sim, const struct sim_comm *comm)
{
    struct sim_group *group = comm->group;
    struct collective *collective = weir_table_get(&group->unmatched, comm->collectives);
    if (collective)
        return collective;
    size_t size = sizeof *collective + (size_t)group->ranks * sizeof(struct part *);
    collective = weir_sim_table_add(sim, &group->unmatched, comm->collectives, size);
    if (collective)
        *collective =
            (struct collective){.references = 1, .number = comm->collectives, .ranks = group->ranks};
    return collective;
}

/* Every rank has called, so the collective's edges are known. */
static void match(weir_sim *sim, struct sim_group *group, struct collective *collective)
{
    for (int rank = 0; rank < collective->ranks; rank++) {
        struct part *part = collective->parts[rank];
        struct sim_stream *stream = part->op.lane->stream;
        part->lesson->clock = clock_share(collective->before);
        if (stream)
            weir_sim_clock_join(sim, &stream->clock, (struct sim_point){.clock = collective->before});
    }
    group->matched++;
    collective_drop(weir_table_remove(&group->unmatched, collective->number));
}

static void take_part(weir_sim *sim, struct sim_comm *comm, struct sim_stream *stream, struct part *part)
{
    static const struct sim_op_kind kind = {.begin = begin_part, .release = release_part};
    struct collective *collective = part->collective;
    struct shape shape = {span_size(part->from.span), place(sim, comm, stream, part->from.span),
                          place(sim, comm, stream, part->to.span)};
    compare(sim, collective, comm->rank, shape);
    weir_sim_buffer_use(sim, &part->from, stream, false);
    weir_sim_buffer_use(sim, &part->to, stream, true);
    weir_sim_clock_join(sim, &collective->before, stream_point(stream));
    part->lesson->tick = stream_next_point(stream).last.tick;
    list_append(&stream->lane->lessons, &part->lesson->link);
    collective->parts[comm->rank] = part;
    collective->references++;
    comm->collectives++;
    weir_sim_op_submit(sim, stream->lane, &part->op, &kind);
    if (++collective->called == collective->ranks && !collective->broken)
        match(sim, comm->group, collective);
}

static weir_status enqueue(weir_sim *sim, struct sim_comm *comm, struct sim_stream *stream,
                           struct part checked)
{
    checked.collective = next_collective(sim, comm);
    checked.lesson = weir_sim_calloc(sim, sizeof *checked.lesson);
    struct part *part = weir_sim_stream_new_op(sim, stream, sizeof *part);
    if (!part || !checked.collective || !checked.lesson) {
        free(part);
        free(checked.lesson);
        return WEIR_FAIL_HOST_MEMORY();
    }
    *part = checked;
    take_part(sim, comm, stream, part);
    return weir_sim_health(sim);
}

weir_status weir_sim_all_reduce(weir_sim *sim, weir_comm comm, weir_stream stream, const void *from, void *to,
                                size_t size)
{
    SIM_ENTER(sim);
    struct sim_comm *rank;
    struct sim_stream *on;
    struct part checked = {0};
    SIM_REQUIRE(stream);
    WEIR_TRY(weir_sim_find_comm(sim, comm, &rank));
    WEIR_TRY(weir_sim_find_stream_on(sim, rank->device->index, stream, &on));
    WEIR_TRY(weir_sim_allow_capture(sim, on, "a collective"));
    WEIR_TRY(weir_sim_buffer_check(sim, on, from, size, &checked.from));
    WEIR_TRY(weir_sim_buffer_check(sim, on, to, size, &checked.to));
    return on->origin ? WEIR_OK : enqueue(sim, rank, on, checked);
}

void weir_sim_collectives_abort(weir_sim *sim, struct sim_comm *comm)
{
    for (uint64_t number = comm->group->matched; number < comm->collectives; number++) {
        struct collective *collective = weir_table_get(&comm->group->unmatched, number);
        struct part *part = collective->parts[comm->rank];
        collective->broken = true;
        part->aborted = true;
        if (part->op.lane->head == &part->op)
            weir_sim_op_end(sim, &part->op);
    }
    weir_sim_settle(sim);
}

void weir_sim_collectives_destroy(struct sim_group *group)
{
    weir_sim_table_drain(&group->unmatched, collective_drop);
}
