/* The league: every device is a rank, and all make the same calls on a pool of their own. Around those calls
 * each has its own traffic, stalls, pressure and completion hooks, none of which may change a placement. */
#include "actor.h"

#include <inttypes.h>

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it names a variable */
#define EACH_RANK(rank) for (int rank = 0; (rank) < actor->program->devices; (rank)++)

static struct league *league_of(const struct actor *actor)
{
    return &actor->program->league;
}

static bool registers(const struct actor *actor)
{
    return !actor->program->model.comm_pool_off;
}

static void connect_ranks(struct actor *actor)
{
    static const int devices[MAX_DEVICES] = {0, 1, 2, 3};
    struct league *league = league_of(actor);
    uint32_t flags = one_in(&actor->dice, 3) ? WEIR_SIM_COMM_NON_BLOCKING : 0;
    OK(weir_sim_comm_create_with(m->sim, devices, actor->program->devices, flags, league->comms));
    EACH_RANK (rank)
        DO(weir_comm_attach, league->pools[rank], league->comms[rank]);
}

void league_form(struct actor *actor)
{
    struct league *league = league_of(actor);
    league->formed = true;
    league->symmetric = one_in(&actor->dice, 3);
    EACH_RANK (rank) {
        DO(weir_comm_pool_create, weir, rank, league->symmetric ? WEIR_COMM_SYMMETRIC : WEIR_COMM_REGISTERED,
           &league->pools[rank]);
        for (size_t i = 0; i < BUCKETS; i++)
            league->buckets[i].done[rank] = m->event_create(m, rank);
        for (size_t i = 0; i < LANES; i++) {
            league->streams[rank][i] = stream_on(rank, false);
            if (one_in(&actor->dice, 2))
                DO(weir_retain_stream, weir, rank, league->streams[rank][i]);
        }
    }
    connect_ranks(actor);
}

/* One rank alone may run out of memory, or be stopped by the failure of other work. */
static bool went_well(struct actor *actor, int rank, weir_status status)
{
    bool excused = (status == WEIR_ERROR_OUT_OF_MEMORY && actor->program->limit) ||
                   (status == WEIR_ERROR_WORK_FAILED && actor->program->commons[rank].has_failed);
    if (!excused)
        OK(status);
    league_of(actor)->broken |= excused;
    return !excused;
}

/* Makes one rank slow, or ties it to a stream of the actor's, which may be stalled. */
static void hinder(struct actor *actor, int rank, weir_stream stream)
{
    struct site *site = &actor->sites[rank];
    if (one_in(&actor->dice, 2))
        m->delay(m, stream, roll_size(&actor->dice, 10, 20));
    if (one_in(&actor->dice, 8)) {
        m->event_record(m, site->scratch, PICK(&actor->dice, site->lanes).stream);
        m->event_wait(m, stream, site->scratch);
    }
}

static void compare_placements(struct actor *actor, const struct bucket *bucket)
{
    uint64_t segments[MAX_DEVICES];
    size_t offsets[MAX_DEVICES];
    EACH_RANK (rank) {
        OK(weir_comm_locate(weir, bucket->blocks[rank].pointer, &segments[rank], &offsets[rank]));
        if (segments[rank] != segments[0] || offsets[rank] != offsets[0])
            fail_at(PLACE("the ranks"),
                    "rank %d placed a block in segment %" PRIu64 " at %zu, and rank 0 in %" PRIu64 " at %zu",
                    rank, segments[rank], offsets[rank], segments[0], offsets[0]);
        CHECK_EQ(digest_of(league_of(actor)->pools[rank]), digest_of(league_of(actor)->pools[0]));
    }
    FEAT(placements_compared)++;
}

static void reserve(struct actor *actor, size_t size)
{
    struct league *league = league_of(actor);
    EACH_RANK (rank)
        went_well(actor, rank, CALL(weir_comm_reserve, league->pools[rank], size, &league->latest_segment));
}

static void fill_bucket(struct actor *actor, struct bucket *bucket)
{
    struct league *league = league_of(actor);
    size_t size =
        one_in(&actor->dice, 3) ? 4 * roll_size(&actor->dice, 4, 22) : (256 * KIB) << roll(&actor->dice, 6);
    int without_window = 0;
    bucket->owner = actor_pick_lane(actor);
    EACH_RANK (rank) {
        weir_stream stream = league->streams[rank][bucket->owner];
        void *pointer = NULL;
        weir_status status = CALL(weir_comm_alloc, league->pools[rank], size, stream, &pointer);
        if (status == WEIR_ERROR_OUT_OF_MEMORY && league->symmetric && registers(actor))
            without_window++;
        else if (went_well(actor, rank, status))
            bucket->blocks[rank] = program_adopt(actor->program, rank, WEIR_POOL_COMM, pointer, size, stream);
    }
    if (league->broken || !registers(actor))
        return;
    if (!without_window) {
        compare_placements(actor, bucket);
        return;
    }
    CHECK(without_window == actor->program->devices);
    reserve(actor, 2 * size);
}

static void wait_for_bucket(struct actor *actor, struct bucket *bucket)
{
    if (!bucket->in_flight)
        return;
    EACH_RANK (rank) {
        weir_stream stream = league_of(actor)->streams[rank][bucket->owner];
        m->event_wait(m, stream, bucket->done[rank]);
        DO(weir_work_waited, weir, bucket->work[rank], stream);
    }
    bucket->in_flight = false;
}

/* While it is in flight, the owner may not read it. */
static void empty_bucket(struct actor *actor, struct bucket *bucket, bool readable)
{
    EACH_RANK (rank) {
        struct block *block = &bucket->blocks[rank];
        weir_stream stream = league_of(actor)->streams[rank][bucket->owner];
        if (!block->pointer)
            continue;
        hinder(actor, rank, stream);
        if (readable)
            verify(*block, stream);
        model_remove(&actor->program->model, rank, WEIR_POOL_COMM, *block);
        DO(weir_free, weir, block->pointer, stream);
        *block = (struct block){0};
    }
}

static void begin_on_rank(struct actor *actor, struct bucket *bucket, int rank, size_t lane)
{
    struct league *league = league_of(actor);
    weir_stream stream = league->streams[rank][lane];
    m->event_record(m, bucket->done[rank], league->streams[rank][bucket->owner]);
    m->event_wait(m, stream, bucket->done[rank]);
    hinder(actor, rank, stream);
    bucket->work[rank] = actor_begin_work(
        actor,
        (weir_work_info){.device = rank,
                         .kind = bucket->point_to_point ? WEIR_WORK_POINT_TO_POINT : WEIR_WORK_COLLECTIVE,
                         .stream = stream,
                         .comm = league->comms[rank],
                         .buffers = &bucket->blocks[rank].pointer,
                         .buffer_count = 1,
                         .flags = lane == bucket->owner ? WEIR_WORK_ON_CURRENT_STREAM : 0});
}

static void check_zero_copy(struct actor *actor)
{
    weir_sim_counts counts;
    OK(weir_sim_comm_counts(m->sim, NULL, &counts));
    CHECK_EQ(counts.eligible, registers(actor) ? counts.collectives : 0);
    CHECK_EQ(counts.symmetric, league_of(actor)->symmetric ? counts.eligible : 0);
}

static void all_reduce(struct actor *actor, struct bucket *bucket)
{
    struct league *league = league_of(actor);
    size_t lane = actor_pick_lane(actor);
    uint32_t sum = 0;
    bucket->point_to_point = one_in(&actor->dice, 4);
    EACH_RANK (rank)
        begin_on_rank(actor, bucket, rank, lane);
    OK(weir_sim_group_start(m->sim));
    EACH_RANK (rank) {
        struct block block = bucket->blocks[rank];
        m->all_reduce(m, league->comms[rank], league->streams[rank][lane], block.pointer, block.pointer,
                      block.size);
        sum += block.value;
    }
    OK(weir_sim_group_end(m->sim));
    EACH_RANK (rank) {
        while (!went_well(actor, rank, CALL(weir_work_enqueued, weir, bucket->work[rank])))
            ; /* another thread's failure has cut short its wait for the communicator */
        m->event_record(m, bucket->done[rank], league->streams[rank][lane]);
        bucket->blocks[rank].value = sum;
    }
    bucket->in_flight = lane != bucket->owner;
    check_zero_copy(actor);
    FEAT(collectives)++;
}

/* As a watchdog would, each rank at its own time. */
static void report_completions(struct actor *actor, const struct bucket *bucket)
{
    EACH_RANK (rank) {
        if (bucket->in_flight && one_in(&actor->dice, 2) && m->event_passed(m, bucket->done[rank]))
            DO(weir_work_completed, weir, bucket->work[rank]);
    }
}

static void advance_bucket(struct actor *actor, struct bucket *bucket)
{
    bool full = bucket->blocks[0].pointer != NULL;
    report_completions(actor, bucket);
    if (!full && !bucket->point_to_point && one_in(&actor->dice, 2))
        bucket->in_flight = false; /* nobody ever waits */
    if (!full || one_in(&actor->dice, 2))
        wait_for_bucket(actor, bucket);
    if (!full)
        fill_bucket(actor, bucket);
    else if (bucket->in_flight || one_in(&actor->dice, 3))
        empty_bucket(actor, bucket, !bucket->in_flight);
    else
        all_reduce(actor, bucket);
}

/* An abort spoils the words of pending collectives, so only those that nobody will read may be pending. */
static void start_doomed_work(struct actor *actor)
{
    struct league *league = league_of(actor);
    EACH_RANK (rank) {
        for (size_t i = 0; i < LANES; i++)
            m->stream_synchronize(m, league->streams[rank][i]);
    }
    for (struct bucket *bucket = league->buckets; bucket < league->buckets + BUCKETS; bucket++) {
        if (!league->broken && bucket->blocks[0].pointer && !bucket->in_flight)
            all_reduce(actor, bucket);
    }
}

static void abort_ranks(struct actor *actor)
{
    struct league *league = league_of(actor);
    EACH_RANK (rank) {
        actor->program->commons[rank].may_be_stopped = actor->program->commons[rank].has_failed = true;
        for (const struct bucket *bucket = league->buckets; bucket < league->buckets + BUCKETS; bucket++) {
            if (bucket->in_flight)
                DO(weir_work_failed, weir, bucket->work[rank], WEIR_FAILURE_TIMEOUT);
        }
    }
    EACH_RANK (rank)
        m->comm_abort(m, league->comms[rank]);
    EACH_RANK (rank)
        DO(weir_comm_aborted, weir, rank, league->comms[rank]);
}

static void disconnect_ranks(struct actor *actor)
{
    struct league *league = league_of(actor);
    EACH_RANK (rank)
        DO(weir_comm_detach, league->pools[rank], league->comms[rank]);
    EACH_RANK (rank)
        m->comm_destroy(m, league->comms[rank]);
}

/* The manual's way back to agreement, however far each rank had got. */
static void start_afresh(struct actor *actor)
{
    struct league *league = league_of(actor);
    start_doomed_work(actor);
    abort_ranks(actor);
    for (size_t i = 0; i < BUCKETS; i++) {
        empty_bucket(actor, &league->buckets[i], false);
        league->buckets[i].in_flight = false;
    }
    league->broken = false;
    EACH_RANK (rank) {
        DO(weir_comm_reset, league->pools[rank]);
        if (went_well(actor, rank, CALL(weir_comm_trim, league->pools[rank])))
            CHECK_EQ(POOL_GAUGE(league->pools[rank], RESERVED_BYTES), 0);
    }
}

/* The latest segment that was reserved may be gone, or in use, but then on every rank. */
static void release_segment(struct actor *actor)
{
    struct league *league = league_of(actor);
    weir_status statuses[MAX_DEVICES];
    EACH_RANK (rank) {
        statuses[rank] = CALL(weir_comm_release, league->pools[rank], league->latest_segment);
        if (statuses[rank] != WEIR_ERROR_INVALID_STATE && statuses[rank] != WEIR_ERROR_INVALID_ARGUMENT)
            went_well(actor, rank, statuses[rank]);
        CHECK(league->broken || statuses[rank] == statuses[0]);
    }
}

static void reshape(struct actor *actor)
{
    struct league *league = league_of(actor);
    size_t choice = roll(&actor->dice, 8);
    if (league->broken || choice == 0) {
        start_afresh(actor);
        connect_ranks(actor);
        FEAT(rank_recoveries)++;
    } else if (choice < 3) {
        reserve(actor, roll_size(&actor->dice, 20, 25));
    } else if (choice < 5) {
        release_segment(actor);
    } else if (choice == 5 && !league->symmetric) {
        disconnect_ranks(actor);
        connect_ranks(actor);
    } else if (choice == 6 && !league->symmetric) {
        EACH_RANK (rank)
            went_well(actor, rank, CALL(weir_comm_consolidate, league->pools[rank]));
    } else {
        EACH_RANK (rank)
            went_well(actor, rank, CALL(weir_comm_trim, league->pools[rank]));
    }
}

void act_as_ranks(struct actor *actor)
{
    struct league *league = league_of(actor);
    if (actor != actor->program->cast || !league->formed)
        return;
    if (!league->broken && !one_in(&actor->dice, 24)) {
        advance_bucket(actor, &PICK(&actor->dice, league->buckets));
    } else if (actor_start_waiting(actor)) {
        reshape(actor);
        actor_stop_waiting(actor);
    }
}

void league_disband(struct actor *actor)
{
    struct league *league = league_of(actor);
    if (!league->formed)
        return;
    start_afresh(actor);
    EACH_RANK (rank)
        DO(weir_comm_pool_destroy, league->pools[rank]);
}
