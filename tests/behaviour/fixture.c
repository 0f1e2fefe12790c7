/* The life of a behaviour's machine, allocators, streams and gates. */
#include "fixture.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST 128

struct list {
    void *items[MOST];
    size_t count;
};

machine *m;
weir_allocator *weir;

static uint64_t runner_seed;
static bool runner_retains;
static uint64_t seed_in_use;
static int devices;
static bool corruption_demanded;
static struct list allocators, comms, streams, gates;
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER; /* guards the lists of streams and gates */

static void *remember(struct list *list, void *item)
{
    pthread_mutex_lock(&list_lock);
    bool fits = list->count < MOST;
    if (fits)
        list->items[list->count++] = item;
    pthread_mutex_unlock(&list_lock);
    CHECK(fits);
    return item;
}

static bool forget(struct list *list, const void *item)
{
    pthread_mutex_lock(&list_lock);
    size_t i = 0;
    while (i < list->count && list->items[i] != item)
        i++;
    bool found = i < list->count;
    if (found)
        list->items[i] = list->items[--list->count];
    pthread_mutex_unlock(&list_lock);
    return found;
}

static void *take_last(struct list *list)
{
    pthread_mutex_lock(&list_lock);
    void *item = list->count ? list->items[--list->count] : NULL;
    pthread_mutex_unlock(&list_lock);
    return item;
}

machine *open_simulator(const weir_sim_config *config)
{
    char reason[MACHINE_TEXT_SIZE];
    machine *opened = machine_open_simulator(config, reason);
    if (!opened)
        fail_at(PLACE("opening the simulator"), "%s", reason);
    return opened;
}

machine *open_gpu(void)
{
    char reason[MACHINE_TEXT_SIZE];
    machine *opened = machine_open_gpu(0, reason);
    if (!opened)
        fail_at(PLACE("opening the GPU"), "%s", reason);
    return opened;
}

void start_simulated(weir_sim_config config, const char *conf)
{
    config.struct_size = sizeof config;
    config.seed = seed_in_use = config.seed ? config.seed : runner_seed;
    devices = config.devices ? config.devices : 1;
    corruption_demanded = false;
    m = acquire_machine(&config);
    weir = another_allocator(conf);
}

void start(const char *conf)
{
    start_simulated((weir_sim_config){0}, conf);
}

void demand_corruption(void)
{
    corruption_demanded = true;
}

weir_allocator *another_allocator(const char *conf)
{
    weir_allocator *allocator = NULL;
    OK(m->create_allocator(m, conf, &allocator));
    return remember(&allocators, allocator);
}

weir_comm lone_comm(void)
{
    machine_comm_name name = m->comm_name(m, 1);
    weir_comm comm = m->comm_join(m, &name, 0);
    CHECK(comm != NULL);
    return remember(&comms, comm);
}

weir_stream stream_on(int device, bool blocking)
{
    weir_stream stream = m->stream_create(m, device, blocking);
    CHECK(stream != NULL);
    return remember(&streams, stream);
}

weir_stream plain_stream(void)
{
    return stream_on(0, false);
}

weir_stream retained_stream(void)
{
    weir_stream stream = plain_stream();
    OK(weir_retain_stream(weir, 0, stream));
    return stream;
}

weir_stream new_stream(void)
{
    return runner_retains ? retained_stream() : plain_stream();
}

void destroy_stream(weir_stream stream)
{
    CHECK(forget(&streams, stream));
    m->stream_destroy(m, stream);
}

void destroy_comm(weir_comm comm)
{
    CHECK(forget(&comms, comm));
    m->comm_destroy(m, comm);
}

void abort_comm(weir_comm comm)
{
    CHECK(forget(&comms, comm));
    m->comm_abort(m, comm);
    OK(weir_comm_aborted(weir, 0, comm));
}

machine_gate *stall(weir_stream stream)
{
    return remember(&gates, m->gate_close(m, stream));
}

void resume(machine_gate *gate)
{
    if (forget(&gates, gate))
        m->gate_open(m, gate);
}

static void open_gates(void)
{
    for (machine_gate *gate; (gate = take_last(&gates));)
        m->gate_open(m, gate);
}

static void check_machine(void)
{
    if (corruption_demanded)
        CHECK(m->saw_wrong_word(m));
    else if (m->fault(m))
        fail_at(PLACE("the machine"), "%s", m->fault(m));
}

static void destroy_comms(void)
{
    for (weir_comm comm; (comm = take_last(&comms));)
        m->comm_destroy(m, comm);
}

static void destroy_streams(void)
{
    for (weir_stream stream; (stream = take_last(&streams));)
        m->stream_destroy(m, stream);
}

static void let_go(void)
{
    release_machine(m);
    m = NULL;
    weir = NULL;
}

void finish(void)
{
    open_gates();
    settle();
    check_machine();
    for (size_t i = 0; i < allocators.count; i++) {
        for (int device = 0; device < devices; device++)
            OK(weir_check(allocators.items[i], device));
    }
    destroy_comms();
    for (weir_allocator *allocator; (allocator = take_last(&allocators));)
        OK(weir_destroy(allocator));
    destroy_streams();
    check_machine();
    if (m->sim)
        CHECK_EQ(weir_sim_resources(m->sim), 0);
    let_go();
}

/* Runs at a failed check, while the helpers' arguments still exist. */
static void rescue(void)
{
    if (m)
        open_gates();
    helpers_abandon();
}

/* Clears up after a failure, so that the next behaviour has the card to itself. */
static void abandon(void)
{
    open_gates();
    for (size_t i = 0; i < streams.count && !m->sim; i++)
        m->capture_end(m, streams.items[i]);
    settle();
    for (weir_allocator *allocator; (allocator = take_last(&allocators));) {
        for (size_t i = 0; i < comms.count; i++)
            weir_comm_aborted(allocator, 0, comms.items[i]);
        weir_destroy(allocator);
    }
    destroy_comms();
    destroy_streams();
    let_go();
}

static void run_and_finish(void *argument)
{
    void (*const *body)(void) = argument;
    (*body)();
    if (m)
        finish();
}

static void describe_run(char failure[FAILURE_SIZE])
{
    const char *fault = m ? m->fault(m) : NULL;
    bool news = fault && !strstr(failure, fault);
    size_t used = strlen(failure);
    snprintf(failure + used, FAILURE_SIZE - used, " [seed %" PRIu64 "%s]%s%s", seed_in_use,
             runner_retains ? ", new streams retained" : "", news ? "; the machine says: " : "",
             news ? fault : "");
}

bool run_with_fixture(void (*body)(void), uint64_t seed, bool retain_streams, char failure[FAILURE_SIZE])
{
    runner_seed = seed_in_use = seed;
    runner_retains = retain_streams;
    unsetenv("WEIR_CONF");
    unsetenv("DDP_DISABLE_COMM_MEM");
    unsetenv("NCCL_GRAPH_REGISTER");
    failure[0] = '\0';
    if (attempt(run_and_finish, &body, rescue, failure))
        return true;
    describe_run(failure);
    if (m)
        abandon();
    return false;
}
