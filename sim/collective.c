#include "sim/collective.h"

#include <stdlib.h>

#include "sim/buffer.h"
#include "sim/zero_copy.h"

/* One call of one rank. */
struct part {
    struct kernel *kernel;
    struct collective *collective;
    struct sim_buffer from, to;
    struct sim_point before; /* its stream, at the call */
    struct sim_lesson *lesson;
};

struct kernel {
    struct sim_op op;
    struct list link; /* in its communicator's kernels */
    bool aborted;
    size_t count, unmoved;
    struct part parts[];
};

struct collective {
    size_t references; /* its parts, and its table while it is unmatched */
    struct table *table;
    uint64_t number;
    int seats, called, arrived, first_seat;
    bool broken, differs;
    struct sim_shape *shapes; /* by seat */
    struct part *parts[];     /* by seat; not to be followed once the collective has run or is broken */
};

/* From one rank to another. The sender has the first seat. */
struct channel {
    uint64_t calls[2];
    struct table unmatched;
};

static void collective_drop(void *held)
{
    struct collective *collective = held;
    if (--collective->references)
        return;
    free(collective->shapes);
    free(collective);
}

static bool is_transfer(enum sim_operation operation)
{
    return operation == SIM_SEND || operation == SIM_RECEIVE;
}

/* Every input is added to one row of words, and every output is cut from it. Ranks that differ still stay
 * inside their own buffers. */
static void move_data(weir_sim *sim, const struct collective *collective)
{
    const struct sim_shape *first = &collective->shapes[0];
    uint64_t size = first->size;
    for (int seat = 1; seat < collective->seats; seat++)
        size = min_u64(size, collective->shapes[seat].size);
    uint64_t from_step = first->operation == SIM_ALL_GATHER ? size : 0;
    uint64_t to_step = first->operation == SIM_REDUCE_SCATTER ? size : 0;
    struct sim_runs words = {.size = size + (from_step + to_step) * (uint64_t)(collective->seats - 1)};
    for (int seat = 0; seat < collective->seats; seat++)
        weir_sim_buffer_add_to(sim, &collective->parts[seat]->from, &words, (uint64_t)seat * from_step);
    for (int seat = 0; seat < collective->seats; seat++)
        weir_sim_buffer_store(sim, &collective->parts[seat]->to, &words, (uint64_t)seat * to_step);
    weir_sim_runs_destroy(&words);
}

static void run(weir_sim *sim, const struct collective *collective)
{
    move_data(sim, collective);
    for (int seat = 0; seat < collective->seats; seat++) {
        struct kernel *kernel = collective->parts[seat]->kernel;
        if (--kernel->unmoved == 0)
            weir_sim_op_run(sim, &kernel->op, weir_sim_kernel_duration(sim));
    }
}

static void begin_kernel(weir_sim *sim, struct sim_op *op)
{
    const struct kernel *kernel = CONTAINER_OF(op, struct kernel, op);
    if (kernel->aborted) {
        weir_sim_op_end(sim, op);
        return;
    }
    for (size_t i = 0; i < kernel->count; i++) {
        struct collective *collective = kernel->parts[i].collective;
        if (++collective->arrived == collective->seats && !collective->broken)
            run(sim, collective);
    }
}

static void release_kernel(struct sim_op *op)
{
    struct kernel *kernel = CONTAINER_OF(op, struct kernel, op);
    list_remove(&kernel->link);
    for (size_t i = 0; i < kernel->count; i++) {
        struct part *part = &kernel->parts[i];
        weir_sim_buffer_release(&part->from);
        weir_sim_buffer_release(&part->to);
        weir_sim_clock_drop(&part->before.clock);
        collective_drop(part->collective);
    }
}

static struct collective *find_collective(weir_sim *sim, struct table *table, uint64_t number, int seats)
{
    struct collective *collective = weir_table_get(table, number);
    if (collective)
        return collective;
    collective =
        weir_sim_table_add(sim, table, number, sizeof *collective + (size_t)seats * sizeof(struct part *));
    if (!collective)
        return NULL;
    *collective = (struct collective){.references = 1, .table = table, .number = number, .seats = seats};
    collective->shapes = weir_sim_calloc(sim, (size_t)seats * sizeof *collective->shapes);
    return collective->shapes ? collective : NULL;
}

static struct collective *next_collective(weir_sim *sim, struct sim_comm *comm,
                                          const struct sim_request *request, int *seat)
{
    struct sim_team *team = comm->team;
    if (!is_transfer(request->operation)) {
        *seat = comm->rank;
        return find_collective(sim, &team->unmatched, comm->collectives++, team->ranks);
    }
    *seat = request->operation == SIM_RECEIVE;
    uint64_t sender = (uint64_t)(*seat ? request->peer : comm->rank);
    uint64_t receiver = (uint64_t)(*seat ? comm->rank : request->peer);
    uint64_t key = sender << 32 | receiver;
    struct channel *channel = weir_table_get(&team->channels, key);
    if (!channel)
        channel = weir_sim_table_add(sim, &team->channels, key, sizeof *channel);
    return channel ? find_collective(sim, &channel->unmatched, channel->calls[*seat]++, 2) : NULL;
}

static void order_on_shared_devices(weir_sim *sim, const struct collective *collective)
{
    for (int seat = 0; seat < collective->seats; seat++) {
        const struct sim_lane *lane = collective->parts[seat]->kernel->op.lane;
        for (int other = 0; lane->stream && other < collective->seats; other++)
            if (other != seat && collective->parts[other]->kernel->op.lane->device == lane->device)
                weir_sim_clock_join(sim, &lane->stream->clock, collective->parts[other]->before);
    }
}

static void teach(weir_sim *sim, const struct collective *collective)
{
    struct sim_point *points = weir_sim_calloc(sim, (size_t)collective->seats * sizeof *points);
    if (!points)
        return;
    for (int seat = 0; seat < collective->seats; seat++)
        points[seat] = collective->parts[seat]->before;
    struct sim_clock *before = weir_sim_clock_of(sim, points, (size_t)collective->seats);
    for (int seat = 0; seat < collective->seats; seat++)
        collective->parts[seat]->lesson->clock = clock_share(before);
    weir_sim_clock_drop(&before);
    free(points);
}

/* Every rank has called, so the collective's edges are known. */
static void match(weir_sim *sim, struct sim_team *team, struct collective *collective)
{
    teach(sim, collective);
    if (team->shares_a_device)
        order_on_shared_devices(sim, collective);
    if (!is_transfer(collective->shapes->operation))
        weir_sim_zero_copy_judge(sim, team, collective->number, collective->shapes, collective->differs);
    collective_drop(weir_table_remove(collective->table, collective->number));
}

static void take_seat(weir_sim *sim, struct part *part, int seat, struct sim_shape shape)
{
    struct collective *collective = part->collective;
    collective->references++;
    collective->parts[seat] = part;
    collective->shapes[seat] = shape;
    if (!collective->called++)
        collective->first_seat = seat;
    else if (!collective->differs)
        collective->differs = weir_sim_shapes_differ(sim, collective->number,
                                                     &collective->shapes[collective->first_seat], &shape);
}

/* Adds the next part, whose buffers are checked, unless the machine starves. */
static void add_part(weir_sim *sim, struct sim_comm *comm, struct sim_stream *stream, struct kernel *kernel,
                     const struct sim_request *request)
{
    int seat;
    struct part *part = &kernel->parts[kernel->count];
    part->collective = next_collective(sim, comm, request, &seat);
    part->lesson = part->collective ? weir_sim_calloc(sim, sizeof *part->lesson) : NULL;
    if (!part->lesson)
        return;
    kernel->count++;
    kernel->unmoved++;
    part->kernel = kernel;
    part->before = (struct sim_point){lane_tail(stream->lane), clock_share(stream->clock)};
    part->lesson->tick = stream_next_point(stream).last.tick;
    list_append(&stream->lane->lessons, &part->lesson->link);
    take_seat(sim, part, seat, weir_sim_shape_of(sim, comm, stream, request));
    weir_sim_buffer_use(sim, &part->from, stream, false);
    weir_sim_buffer_use(sim, &part->to, stream, true);
    if (part->collective->called == part->collective->seats && !part->collective->broken)
        match(sim, comm->team, part->collective);
}

static weir_status check_span(weir_sim *sim, const struct sim_stream *stream, struct sim_span span,
                              struct sim_buffer *buffer)
{
    return weir_sim_buffer_check(sim, stream, (void *)(uintptr_t)span.start, span_size(span), buffer);
}

static weir_status check_buffers(weir_sim *sim, const struct sim_stream *stream, struct kernel *kernel,
                                 const struct sim_request *requests, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        WEIR_TRY(check_span(sim, stream, requests[i].from, &kernel->parts[i].from));
        WEIR_TRY(check_span(sim, stream, requests[i].to, &kernel->parts[i].to));
    }
    return WEIR_OK;
}

weir_status weir_sim_collectives_enqueue(weir_sim *sim, struct sim_comm *comm, struct sim_stream *stream,
                                         const struct sim_request *requests, size_t count)
{
    static const struct sim_op_kind kind = {.begin = begin_kernel, .release = release_kernel};
    struct kernel *kernel = weir_sim_stream_new_op(sim, stream, sizeof *kernel + count * sizeof(struct part));
    if (!kernel)
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status = check_buffers(sim, stream, kernel, requests, count);
    if (status != WEIR_OK) {
        free(kernel);
        return status;
    }
    kernel->op.lane = stream->lane;
    list_append(&comm->kernels, &kernel->link);
    for (size_t i = 0; i < count && !sim->starved; i++)
        add_part(sim, comm, stream, kernel, &requests[i]);
    weir_sim_op_submit(sim, stream->lane, &kernel->op, &kind);
    return weir_sim_health(sim);
}

static bool lacks_a_rank(const struct kernel *kernel)
{
    for (size_t i = 0; i < kernel->count; i++) {
        const struct collective *collective = kernel->parts[i].collective;
        if (collective->called < collective->seats || collective->broken)
            return true;
    }
    return false;
}

void weir_sim_collectives_abort(weir_sim *sim, struct sim_comm *comm, bool all)
{
    LIST_EACH (link, &comm->kernels) {
        struct kernel *kernel = CONTAINER_OF(link, struct kernel, link);
        if (!kernel->unmoved || !(all || lacks_a_rank(kernel)))
            continue;
        kernel->aborted = true;
        for (size_t i = 0; i < kernel->count; i++) {
            kernel->parts[i].collective->broken = true;
            weir_sim_clock_drop(&kernel->parts[i].lesson->clock);
        }
        if (kernel->op.lane->head == &kernel->op)
            weir_sim_op_end(sim, &kernel->op);
    }
    weir_sim_settle(sim);
}

void weir_sim_collectives_leave(struct sim_comm *comm)
{
    list_remove(&comm->kernels);
}

static void free_channel(void *channel)
{
    weir_sim_table_drain(&((struct channel *)channel)->unmatched, collective_drop);
    free(channel);
}

void weir_sim_collectives_destroy(struct sim_team *team)
{
    weir_sim_table_drain(&team->unmatched, collective_drop);
    weir_sim_table_drain(&team->channels, free_channel);
}
