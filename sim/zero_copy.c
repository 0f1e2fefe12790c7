#include "sim/zero_copy.h"

#include <inttypes.h>
#include <stdio.h>

#include "sim/buffer.h"
#include "sim/registration.h"
#include "sim/route.h"

static const char *const side_names[] = {[SIM_INPUT] = "input", [SIM_OUTPUT] = "output"};
static const char *const operation_names[] = {[SIM_ALL_REDUCE] = "an all-reduce",
                                              [SIM_ALL_GATHER] = "an all-gather",
                                              [SIM_REDUCE_SCATTER] = "a reduce-scatter"};

static struct sim_placement place(weir_sim *sim, const struct sim_comm *comm, const struct sim_stream *stream,
                                  struct sim_span span)
{
    struct sim_registration *entry = weir_sim_find_registration(sim, comm, span);
    if (!entry)
        return (struct sim_placement){0};
    weir_sim_uses_add(sim, &entry->uses, stream_next_point(stream), stream->id);
    return (struct sim_placement){.registration = entry->handle,
                                  .offset = span.start - entry->span.start,
                                  .registered_size = span_size(entry->span),
                                  .window = entry->window,
                                  .aligned = (entry->span.start | entry->span.end) % SIM_GRANULARITY == 0};
}

struct sim_shape weir_sim_shape_of(weir_sim *sim, const struct sim_comm *comm,
                                   const struct sim_stream *stream, const struct sim_request *request)
{
    bool by_output = request->operation == SIM_REDUCE_SCATTER || request->operation == SIM_RECEIVE;
    return (struct sim_shape){
        .operation = request->operation,
        .rank = comm->rank,
        .size = span_size(by_output ? request->to : request->from),
        .window_calls = comm->windows,
        .averages = request->averages,
        .in_place = request->operation == SIM_ALL_REDUCE && request->from.start == request->to.start,
        .sides = {place(sim, comm, stream, request->from), place(sim, comm, stream, request->to)}};
}

static bool same_placement(struct sim_placement a, struct sim_placement b)
{
    return a.offset == b.offset && a.registered_size == b.registered_size && a.window == b.window;
}

struct shape_text {
    char text[128];
};

static struct shape_text describe(const struct sim_shape *shape, enum sim_side side)
{
    struct sim_placement at = shape->sides[side];
    struct shape_text result;
    if (at.window)
        snprintf(result.text, sizeof result.text,
                 "%" PRIu64 " bytes at offset %" PRIu64 " of window %" PRIu64, shape->size, at.offset,
                 at.window);
    else if (at.registration)
        snprintf(result.text, sizeof result.text,
                 "%" PRIu64 " bytes at offset %" PRIu64 " of %" PRIu64 " registered", shape->size, at.offset,
                 at.registered_size);
    else
        snprintf(result.text, sizeof result.text, "%" PRIu64 " bytes unregistered", shape->size);
    return result;
}

/* A buffer that does not count may lie anywhere, but whether that is in a window can decide the kernel. */
static bool sides_agree(const struct sim_shape *a, const struct sim_shape *b, enum sim_side side)
{
    if (!sim_side_counts(a->operation, side))
        return !a->sides[side].window == !b->sides[side].window;
    return a->size == b->size && same_placement(a->sides[side], b->sides[side]);
}

static bool buffers_differ(weir_sim *sim, uint64_t number, const struct sim_shape *a,
                           const struct sim_shape *b)
{
    for (enum sim_side side = 0; side < SIM_SIDES; side++) {
        if (sides_agree(a, b, side))
            continue;
        SIM_FIND(sim, WEIR_SIM_RANKS_DIFFER,
                 "the %s of collective %" PRIu64 " is %s on rank %d, but %s on rank %d", side_names[side],
                 number, describe(a, side).text, a->rank, describe(b, side).text, b->rank);
        return true;
    }
    return false;
}

bool weir_sim_shapes_differ(weir_sim *sim, uint64_t number, const struct sim_shape *a,
                            const struct sim_shape *b)
{
    if (a->operation == SIM_SEND || a->operation == SIM_RECEIVE) {
        if (a->size == b->size)
            return false;
        SIM_FIND(sim, WEIR_SIM_RANKS_DIFFER,
                 "a send and its receive have %" PRIu64 " bytes on rank %d, but %" PRIu64 " on rank %d",
                 a->size, a->rank, b->size, b->rank);
    } else if (a->operation != b->operation) {
        SIM_FIND(sim, WEIR_SIM_RANKS_DIFFER, "collective %" PRIu64 " is %s on rank %d, but %s on rank %d",
                 number, operation_names[a->operation], a->rank, operation_names[b->operation], b->rank);
    } else if (a->averages != b->averages) {
        SIM_FIND(sim, WEIR_SIM_RANKS_DIFFER,
                 "collective %" PRIu64 " averages on rank %d, but sums on rank %d", number,
                 (a->averages ? a : b)->rank, (a->averages ? b : a)->rank);
    } else if (a->window_calls != b->window_calls) {
        SIM_FIND(sim, WEIR_SIM_RANKS_DIFFER,
                 "collective %" PRIu64 " follows %" PRIu64 " window calls on rank %d, but %" PRIu64
                 " on rank %d",
                 number, a->window_calls, a->rank, b->window_calls, b->rank);
    } else {
        return buffers_differ(sim, number, a, b);
    }
    return true;
}

static bool usable(const struct sim_shape *shapes, int ranks)
{
    for (int rank = 0; rank < ranks; rank++)
        for (enum sim_side side = 0; side < SIM_SIDES; side++)
            if (sim_side_counts(shapes->operation, side) && !shapes[rank].sides[side].aligned)
                return false;
    return true;
}

static bool in_windows(const struct sim_shape *shapes, int ranks)
{
    for (int rank = 0; rank < ranks; rank++)
        if (!shapes[rank].sides[SIM_INPUT].window || !shapes[rank].sides[SIM_OUTPUT].window)
            return false;
    return true;
}

static uint64_t swap_binding(weir_sim *sim, struct sim_placement placement, uint64_t binding)
{
    struct sim_registration *entry = weir_table_get(&sim->registrations, placement.registration);
    uint64_t old = entry ? entry->binding : 0;
    if (entry)
        entry->binding = binding;
    return old;
}

/* Pairs the ranks' entries. False if one of them was paired with others before. */
static bool bind(weir_sim *sim, uint64_t number, const struct sim_shape *shapes, int ranks,
                 enum sim_side side)
{
    uint64_t binding = ++sim->serial;
    uint64_t first = swap_binding(sim, shapes[0].sides[side], binding);
    int odd_rank = 0;
    for (int rank = 1; rank < ranks; rank++)
        if (swap_binding(sim, shapes[rank].sides[side], binding) != first && !odd_rank)
            odd_rank = rank;
    if (odd_rank)
        SIM_FIND(sim, WEIR_SIM_RANKS_DIFFER,
                 "the %s of collective %" PRIu64
                 " pairs registrations of ranks 0 and %d, of which one was paired with another before",
                 side_names[side], number, odd_rank);
    return !odd_rank;
}

static void count(weir_sim_counts *into, bool eligible, bool symmetric)
{
    into->collectives++;
    into->eligible += eligible;
    into->symmetric += symmetric;
}

void weir_sim_zero_copy_judge(weir_sim *sim, struct sim_team *team, uint64_t number,
                              const struct sim_shape *shapes, bool differs)
{
    bool eligible = !differs && team->ranks > 1 && !team->shares_a_device && usable(shapes, team->ranks);
    for (enum sim_side side = 0; eligible && side < SIM_SIDES; side++) {
        if (sim_side_counts(shapes->operation, side) && !bind(sim, number, shapes, team->ranks, side)) {
            eligible = false;
            differs = true;
        }
    }
    team->route = weir_sim_route(sim, team, shapes, differs, eligible);
    bool symmetric = eligible && in_windows(shapes, team->ranks);
    count(&team->counts, eligible, symmetric);
    count(&sim->counts, eligible, symmetric);
}
