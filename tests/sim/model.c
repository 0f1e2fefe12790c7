/* Random programs, judged both by the simulator and by the definition of happens-before: for each stream and
 * event, the whole set of kernels that come before it. */
#include "tests/sim/rig.h"

SIM_SUITE(model);

enum {
    KERNELS = 64,
    STREAMS = 5,
    EVENTS = 3,
    WORDS = 48,
    PROGRAMS = 3000,
    LEGACY = 0
};

typedef uint64_t kernel_set;

static struct model {
    weir_stream streams[STREAMS];
    weir_event events[EVENTS];
    char *memory;
    bool blocking[STREAMS];
    kernel_set before_stream[STREAMS], before_event[EVENTS];
    kernel_set all, on_blocking, known;
    kernel_set readers[WORDS], writers[WORDS];
    int kernels;
    bool raced;
} model;

static void act(size_t stream, kernel_set added)
{
    kernel_set *before = &model.before_stream[stream];
    *before |= added;
    if (stream == LEGACY) {
        *before |= model.on_blocking;
    } else if (model.blocking[stream]) {
        *before |= model.before_stream[LEGACY];
        model.on_blocking |= *before;
    }
}

static void kernel(size_t stream)
{
    kernel_set self = (kernel_set)1 << model.kernels++;
    size_t words = 1 + below(3);
    size_t first = below(WORDS - words + 1);
    bool writes = below(3) == 0;
    act(stream, self);
    model.all |= self;
    for (size_t word = first; word < first + words; word++) {
        kernel_set rivals = model.writers[word] | (writes ? model.readers[word] : 0);
        model.raced |= (rivals & ~(model.before_stream[stream] | model.known)) != 0;
        *(writes ? &model.writers[word] : &model.readers[word]) |= self;
    }
    char *at = model.memory + 4 * first;
    OK(writes ? weir_sim_fill(sim, model.streams[stream], at, 4 * words, 0)
              : weir_sim_expect(sim, model.streams[stream], at, 4 * words, 0));
}

static void replace(size_t stream)
{
    if (stream == LEGACY)
        return;
    if (model.streams[stream])
        OK(weir_sim_stream_destroy(sim, model.streams[stream]));
    model.blocking[stream] = below(2);
    model.before_stream[stream] = 0;
    OK(weir_sim_stream_create(sim, 0, model.blocking[stream], &model.streams[stream]));
}

static void query(size_t stream, size_t event)
{
    bool idle;
    OK(DRIVE(stream_idle, 0, model.streams[stream], &idle));
    model.known |= idle ? model.before_stream[stream] : 0;
    model.known |= is_done(model.events[event]) ? model.before_event[event] : 0;
}

static void step(size_t stream, size_t event, size_t choice)
{
    if (choice < 5) {
        kernel(stream);
    } else if (choice < 9) {
        OK(DRIVE(event_record, 0, model.events[event], model.streams[stream]));
        act(stream, 0);
        model.before_event[event] = model.before_stream[stream];
    } else if (choice < 15) {
        OK(DRIVE(stream_wait, 0, model.streams[stream], model.events[event]));
        act(stream, model.before_event[event]);
    } else if (choice < 16) {
        OK(DRIVE(event_record_all, 0, model.events[event]));
        model.before_event[event] = model.all;
    } else if (choice < 18) {
        replace(stream);
    } else if (choice < 19) {
        query(stream, event);
    } else {
        weir_sim_advance(sim, below(60) * MICROSECOND);
    }
}

static void start(uint64_t seed)
{
    rig_start((weir_sim_config){.seed = seed});
    model = (struct model){.streams = {weir_sim_legacy_stream(sim, 0)}, .memory = new_memory(0, PAGE)};
    OK(weir_sim_fill(sim, model.streams[LEGACY], model.memory, PAGE, 0));
    OK(weir_sim_synchronize(sim));
    for (size_t i = 0; i < STREAMS; i++)
        replace(i);
    for (size_t i = 0; i < EVENTS; i++)
        model.events[i] = new_event(0);
}

Test(model, the_first_race_of_a_random_program_is_found_and_nothing_before_it)
{
    int racy = 0;
    for (uint64_t seed = 0; seed < PROGRAMS; seed++) {
        start(seed);
        while (model.kernels < KERNELS && !model.raced) {
            size_t stream = below(STREAMS);
            size_t event = below(EVENTS);
            step(stream, event, below(20));
            FOUND(model.raced, WEIR_SIM_RACE);
        }
        OK(weir_sim_synchronize(sim));
        racy += model.raced;
    }
    cr_assert(racy > 0 && racy < PROGRAMS, "%d programs raced", racy);
}
