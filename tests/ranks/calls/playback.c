#include "tests/ranks/calls/playback.h"

#include <stdio.h>
#include <stdlib.h>

#include <weir/inspect.h>

#include "sim/sim_driver.h"

#define OUTSIDE_BYTES (8 * GIB)
#define DRIVE(function, ...) weir_sim_driver(sim)->function(weir_sim_driver(sim), __VA_ARGS__)

/* A table's entry, with the file's number checked. */
#define AT(array, number) (array)[checked(number, LENGTH(array))]

enum {
    MOST_NUMBERS = 7,
    MOST_STREAMS = 128,
    MOST_BLOCKS = 256
};

struct registration {
    void *segment, *handle;
    weir_comm comm;
    bool window;
};

struct player {
    struct rank *rank;
    int stage;
    weir_comm comms[2], links[2];
    weir_comm_pool *pools[8];
    weir_stream streams[MOST_STREAMS];
    char *outside[MOST_STREAMS]; /* for the buffers of a stream's calls that lie in no pool */
    weir_sim_event *events[2 * MOST_BLOCKS];
    char *blocks[MOST_BLOCKS];
    struct registration registrations[MOST_BLOCKS];
    size_t registration_count;
};

static struct playback settings;
static struct player *players;
static int shards;
static struct tally tally;

static size_t checked(size_t number, size_t bound)
{
    CHECK(number < bound, "the recording names %zu, and the playback has room for %zu", number, bound);
    return number;
}

static weir_stream stream_of(struct player *player, size_t number)
{
    weir_stream *stream = &AT(player->streams, number);
    if (!*stream) {
        OK(weir_sim_stream_create(sim, player->rank->index, false, stream));
        OK(weir_retain_stream(player->rank->allocator, player->rank->index, *stream));
    }
    return *stream;
}

static char *buffer_of(struct player *player, size_t block, size_t stream, size_t bytes)
{
    if (block)
        return AT(player->blocks, block);
    char **outside = &AT(player->outside, stream);
    if (!*outside) {
        weir_address address;
        OK(DRIVE(segment_alloc, player->rank->index, OUTSIDE_BYTES, &address));
        *outside = (char *)(uintptr_t)address;
    }
    OK(weir_sim_fill(sim, stream_of(player, stream), *outside, bytes, 1));
    return *outside;
}

static void keep_segment(void *kept, weir_extent_kind kind, const weir_extent *extent)
{
    if (kind == WEIR_EXTENT_SEGMENT)
        *(weir_extent *)kept = *extent;
}

static weir_extent segment_of(const struct player *player, const void *block)
{
    weir_extent segment;
    OK(weir_describe(player->rank->allocator, block, keep_segment, &segment));
    return segment;
}

static void register_segment(struct player *player, weir_comm comm, weir_extent segment, bool window)
{
    struct registration *added = &AT(player->registrations, player->registration_count++);
    weir_address address = (uintptr_t)segment.pointer;
    *added = (struct registration){.segment = segment.pointer, .comm = comm, .window = window};
    if (window)
        OK(DRIVE(window_register, segment.device, comm, address, segment.size, &added->handle));
    else
        OK(DRIVE(comm_register, segment.device, comm, address, segment.size, &added->handle));
}

/* As PyTorch's trace tracker does. */
static void deregister_if_removed(void *context, weir_change change, const weir_extent *segment)
{
    struct player *player = context;
    for (size_t i = player->registration_count; change == WEIR_SEGMENT_REMOVING && i--;) {
        struct registration *entry = &player->registrations[i];
        if (entry->segment != segment->pointer)
            continue;
        if (entry->window)
            OK(DRIVE(window_deregister, segment->device, entry->comm, entry->handle));
        else
            OK(DRIVE(comm_deregister, segment->device, entry->comm, entry->handle));
        *entry = player->registrations[--player->registration_count];
    }
}

static void play_pool(struct player *player, const size_t *n)
{
    weir_comm_kind kind = (weir_comm_kind)n[1];
    OK(weir_comm_pool_create(player->rank->allocator, player->rank->index, kind, &AT(player->pools, n[0])));
}

static void play_reserve(struct player *player, const size_t *n)
{
    if (!settings.no_reserve)
        OK(weir_comm_reserve(AT(player->pools, n[0]), n[1], NULL));
}

static void play_trim(struct player *player, const size_t *n)
{
    OK(weir_comm_trim(AT(player->pools, n[0])));
}

static void start_block(struct player *player, const size_t *n, void *block)
{
    CHECK(block, "rank %d's pool has no room at the recorded place", player->rank->index);
    AT(player->blocks, n[0]) = block;
    OK(weir_sim_fill(sim, stream_of(player, n[2]), block, n[3], 1));
}

static void play_alloc(struct player *player, const size_t *n)
{
    void *block;
    if (settings.no_reserve)
        OK(weir_comm_trim(AT(player->pools, n[1])));
    OK(weir_comm_alloc(AT(player->pools, n[1]), n[3], stream_of(player, n[2]), &block));
    start_block(player, n, block);
    if (settings.no_reserve && segment_of(player, block).pointer == block)
        register_segment(player, player->comms[0], segment_of(player, block), false);
}

static void play_alloc_at(struct player *player, const size_t *n)
{
    void *block;
    OK(weir_comm_alloc_at(AT(player->pools, n[1]), n[4], n[5], n[3], stream_of(player, n[2]), &block));
    start_block(player, n, block);
}

static void play_free_unjoined(struct player *player, const size_t *n)
{
    OK(weir_free_unjoined(player->rank->allocator, AT(player->blocks, n[0])));
}

static void play_free(struct player *player, const size_t *n)
{
    if (settings.unjoined_frees)
        play_free_unjoined(player, n);
    else
        OK(weir_free(player->rank->allocator, AT(player->blocks, n[0]), stream_of(player, n[1])));
}

static void play_use(struct player *player, const size_t *n)
{
    OK(weir_record_stream(player->rank->allocator, AT(player->blocks, n[0]), stream_of(player, n[1])));
}

static void play_register(struct player *player, const size_t *n)
{
    if (!settings.no_reserve)
        register_segment(player, AT(player->comms, n[0]), segment_of(player, AT(player->blocks, n[1])),
                         false);
}

static void play_window(struct player *player, const size_t *n)
{
    weir_extent segment = segment_of(player, AT(player->blocks, n[1]));
    register_segment(player, AT(player->comms, n[0]), segment, !settings.no_windows);
}

static void play_mark(struct player *player, const size_t *n)
{
    weir_sim_event **event = &AT(player->events, n[0]);
    if (!*event)
        OK(weir_sim_event_create(sim, player->rank->index, event));
    OK(weir_sim_event_record(sim, *event, stream_of(player, n[1])));
}

static void play_wait(struct player *player, const size_t *n)
{
    OK(weir_sim_event_wait(sim, stream_of(player, n[1]), AT(player->events, n[0])));
}

static void count_route(weir_comm comm, size_t bytes)
{
    weir_sim_algorithm algorithm;
    weir_sim_path path;
    OK(weir_sim_comm_route(sim, comm, &algorithm, &path));
    tally.all++;
    tally.by_algorithm[algorithm]++;
    tally.by_path[path]++;
    if (path != WEIR_SIM_ZERO_COPY)
        tally.largest_copied = max_u64(tally.largest_copied, bytes);
}

typedef weir_status (*collective)(weir_sim *sim, weir_comm comm, weir_stream stream, const void *from,
                                  void *to, size_t size);

static void play_collective(struct player *player, const size_t *n, collective call)
{
    weir_comm comm = AT(player->comms, n[0]);
    int shard = player->rank->index % shards;
    bool spreads = call != weir_sim_all_reduce, gathers = call == weir_sim_all_gather;
    size_t share = n[2] / (spreads ? (size_t)shards : 1) / 4 * 4;
    char *whole = buffer_of(player, n[3], n[1], n[2]);
    char *part = n[5] ? whole + (spreads ? (size_t)shard * share : 0) : buffer_of(player, n[4], n[1], share);
    OK(weir_sim_comm_set_averaging(sim, comm, n[6] || settings.averages));
    OK(call(sim, comm, stream_of(player, n[1]), gathers ? part : whole, gathers ? whole : part, share));
    if (shard == shards - 1)
        count_route(comm, n[2]);
}

static void play_reduce(struct player *player, const size_t *n)
{
    play_collective(player, n, weir_sim_all_reduce);
}

static void play_gather(struct player *player, const size_t *n)
{
    play_collective(player, n, weir_sim_all_gather);
}

static void play_scatter(struct player *player, const size_t *n)
{
    play_collective(player, n, weir_sim_reduce_scatter);
}

static void play_send(struct player *player, const size_t *n)
{
    char *from = buffer_of(player, 0, n[1], n[2]);
    OK(weir_sim_send(sim, AT(player->links, n[0]), stream_of(player, n[1]), from, n[2], !player->stage));
}

static void play_receive(struct player *player, const size_t *n)
{
    char *to = buffer_of(player, 0, n[1], n[2]);
    OK(weir_sim_receive(sim, AT(player->links, n[0]), stream_of(player, n[1]), to, n[2], !player->stage));
}

static const struct action {
    const char *name;
    void (*play)(struct player *player, const size_t *numbers);
} actions[] = {{"pool", play_pool},         {"reserve", play_reserve},
               {"trim", play_trim},         {"alloc", play_alloc},
               {"alloc_at", play_alloc_at}, {"free", play_free},
               {"use", play_use},           {"free_unjoined", play_free_unjoined},
               {"register", play_register}, {"window", play_window},
               {"mark", play_mark},         {"wait", play_wait},
               {"reduce", play_reduce},     {"gather", play_gather},
               {"scatter", play_scatter},   {"send", play_send},
               {"receive", play_receive}};

static void play_line(char *line, int stage)
{
    size_t numbers[MOST_NUMBERS], length = strcspn(line, " ");
    char *rest = line + length;
    for (int i = 0; i < MOST_NUMBERS; i++)
        numbers[i] = strtoull(rest, &rest, 10);
    line[length] = '\0';
    const struct action *action = actions;
    while (strcmp(action->name, line) != 0)
        CHECK(++action < actions + LENGTH(actions), "the recording has an unknown call, %s", line);
    for (int shard = 0; shard < shards; shard++)
        action->play(&players[stage * shards + shard], numbers);
}

static void make_comms(void)
{
    weir_comm made[MOST_RANKS];
    for (size_t number = 0; number < LENGTH(players->comms); number++) {
        for (int first = 0; first < rank_count; first += shards)
            new_comm(first, 1, shards, 0, made);
        EACH_RANK (rank)
            players[rank->index].comms[number] = made[rank->index];
    }
    for (size_t number = 0; number < LENGTH(players->links) && shards < rank_count; number++) {
        for (int shard = 0; shard < shards; shard++)
            new_comm(shard, shards, 2, 0, made);
        EACH_RANK (rank)
            players[rank->index].links[number] = made[rank->index];
    }
}

static void start(int stages)
{
    world_start((struct world){
        .ranks = settings.ranks, .seed = settings.seed, .device_bytes = 1024 * GIB, .unattached = true});
    if (settings.nccl_version)
        OK(weir_sim_set_nccl(sim, settings.nccl_version, true));
    shards = rank_count / stages;
    players = calloc((size_t)rank_count, sizeof *players);
    cr_assert_not_null(players);
    EACH_RANK (rank) {
        players[rank->index].rank = rank;
        players[rank->index].stage = rank->index / shards;
        OK(weir_set_observer(rank->allocator, deregister_if_removed, &players[rank->index]));
    }
    make_comms();
}

struct tally play_back(struct playback playback)
{
    char path[4096], line[256];
    int stages = 0, stage = -1;
    if (playback.ranks == MOST_RANKS && (UNDER_ASAN || UNDER_TSAN))
        cr_skip_test("eight ranks show a sanitizer as much");
    snprintf(path, sizeof path, "%s/%s.calls", CALLS_FOLDER, playback.job);
    FILE *file = fopen(path, "r");
    cr_assert_not_null(file, "cannot open %s", path);
    while (fgets(line, sizeof line, file))
        stages += !strcmp(line, "stage\n");
    cr_assert(stages == 1 || stages == 2);
    rewind(file);
    settings = playback;
    start(stages);
    struct tally earlier_stages = tally = (struct tally){0};
    while (fgets(line, sizeof line, file)) {
        if (!strcmp(line, "stage\n")) {
            stage++;
            earlier_stages = tally;
        } else if (!strcmp(line, "step\n")) {
            tally = earlier_stages;
        } else if (line[0] != '#') {
            play_line(line, stage);
        }
    }
    fclose(file);
    return tally;
}

static void abort_all(const weir_comm comms[2])
{
    for (int i = 0; i < 2 && comms[i]; i++)
        OK(weir_sim_comm_abort(sim, comms[i]));
}

void playback_abandon(void)
{
    EACH_RANK (rank) {
        abort_all(players[rank->index].comms);
        abort_all(players[rank->index].links);
        OK(weir_set_observer(rank->allocator, NULL, NULL));
    }
    OK(weir_sim_synchronize(sim));
    EACH_RANK (rank)
        OK(weir_destroy(rank->allocator));
    weir_sim_destroy(sim);
    free(players);
}

void playback_finish(void)
{
    world_check();
    playback_abandon();
}
