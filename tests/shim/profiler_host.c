/* Loads the plug-in that NCCL_PROFILER_PLUGIN names, and calls it as NCCL 2.28 does, in a program that has
 * Weir on the fake driver: profiler_host SCENARIO. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <weir/weir.h>

#include "shim/profiler.h"
#include "tests/device/fake.h"

#define EXPECT(condition) ((condition) ? (void)0 : give_up(#condition))
#define MUST(call) EXPECT((call) == WEIR_OK)

/* Where NCCL's headers put them. */
#define LIES_AT(member, offset) _Static_assert(offsetof(struct profiler_event, member) == (offset), #member)
LIES_AT(collective_call.captured, 64);
LIES_AT(transfer_call.captured, 56);
LIES_AT(collective_launch.root, 64);
LIES_AT(collective_launch.protocol, 96);
LIES_AT(transfer_launch.peer, 56);

enum {
    MIB = 1 << 20,
    RANKS = 4,
    GROUP = 1 << 0,
    GROUP_CALL = 1 << 8
};

static void *library;
static const struct profiler *plugin;
static int mask;
static weir_allocator *weir;

static void give_up(const char *condition)
{
    fprintf(stderr, "not so: %s (%s)\n", condition, weir_last_error());
    _exit(1);
}

static void load(void)
{
    EXPECT(library = dlopen(getenv("NCCL_PROFILER_PLUGIN"), RTLD_NOW | RTLD_LOCAL));
    EXPECT(plugin = dlsym(library, "ncclProfiler_v5"));
}

static void *join(uint64_t id)
{
    void *context;
    EXPECT(plugin->open(&context, id, &mask, NULL, 1, RANKS, 1, NULL) == 0);
    return context;
}

static void *emit(void *context, struct profiler_event event)
{
    void *handle = &handle;
    EXPECT(plugin->start(context, &handle, &event) == 0 && handle != &handle);
    EXPECT(!handle || plugin->stop(handle) == 0);
    return handle;
}

static void *call(void *context, const char *function, size_t count, const char *type, bool captured)
{
    void *group = emit(context, (struct profiler_event){.type = GROUP_CALL});
    return emit(context,
                (struct profiler_event){PROFILE_COLLECTIVE_CALL, group,
                                        .collective_call = {function, count, type, .captured = captured}});
}

static void launch(void *context, void *parent, struct collective_launch what)
{
    emit(context, (struct profiler_event){.type = GROUP});
    emit(context, (struct profiler_event){PROFILE_COLLECTIVE_LAUNCH, parent, .collective_launch = what});
}

static void run(void *context, const char *function, const void *input, void *output, size_t count,
                const char *type, const char *algorithm)
{
    launch(context, call(context, function, count, type, false),
           (struct collective_launch){0, function, input, output, count, 0, type, 1, 1, algorithm, "LL"});
}

static bool holds(void *context, const void *segment)
{
    return context && segment;
}

/* The pool's segment is registered by nobody, then by Weir, and then by an outside party. */
static void collectives(void)
{
    static struct ncclComm comm;
    weir_comm_pool *pool;
    void *context = join(1), *plain = &comm, *ours;
    EXPECT(mask == 0x606);
    run(context, "Reduce", NULL, NULL, 1, "ncclInt8", "RING"); /* before Weir has started */
    MUST(weir_create(NULL, &weir));
    MUST(weir_comm_pool_default(weir, 0, &pool));
    MUST(weir_comm_alloc(pool, MIB, NULL, &ours));
    run(context, "AllReduce", ours, ours, 100, "ncclFloat32", "TREE");
    MUST(weir_comm_attach(pool, &comm));
    run(context, "AllReduce", ours, ours, 300, "ncclBfloat16", "NVLS");
    MUST(weir_comm_detach(pool, &comm));
    MUST(weir_comm_note_party(pool, "group", holds, pool));
    run(context, "AllReduce", ours, ours, 25, "ncclInt64", "NVLS");
    run(context, "AllReduce", plain, plain, 200, "Unknown", "NVLS");
    run(context, "AllGather", plain, ours, 1000, "ncclInt8", "\033RING");
    run(context, "Broadcast", plain, ours, 10, "ncclFloat8e4m3", "RING");
    call(context, "ReduceScatter", 8, "ncclFloat16", false); /* by a symmetric kernel */
    void *captured = call(context, "AllReduce", 1, "ncclFloat64", true);
    for (int i = 0; i < 3; i++)
        launch(
            context, captured,
            (struct collective_launch){0, "AllReduce", ours, ours, 1, 0, "ncclFloat64", 1, 1, "AGxLL", ""});
    plugin->close(context);
}

static void launch_under_the_lock(void *context, weir_change change, const weir_extent *extent)
{
    (void)change, (void)extent;
    run(context, "AllReduce", NULL, NULL, 1, "ncclInt8", "RING");
}

static void locked(void)
{
    MUST(weir_create(NULL, &weir));
    MUST(weir_set_observer(weir, launch_under_the_lock, join(1)));
    MUST(weir_alloc(weir, 0, MIB, NULL, &(void *){NULL}));
}

static void *come_and_go(void *context)
{
    for (int i = 0; i < 50; i++) {
        void *own = context ? context : join(3);
        for (int j = 0; j < 50; j++)
            launch(own, context ? NULL : call(own, "AllReduce", 1, "ncclInt8", false),
                   (struct collective_launch){.function = "AllReduce", .count = 1});
        if (!context)
            plugin->close(own);
    }
    return NULL;
}

static void fork_and_close(void *context)
{
    int status;
    pid_t child = fork();
    if (!child) {
        run(context, "AllReduce", NULL, NULL, 1, "ncclInt8", "RING");
        plugin->close(context);
        _exit(0);
    }
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

static void *open_at_exit;

static void close_at_exit(void)
{
    run(open_at_exit, "AllReduce", NULL, NULL, 1, "ncclInt8", "RING");
    plugin->close(open_at_exit);
    plugin->close(join(4));
}

static void lifetime(void)
{
    pthread_t threads[2];
    EXPECT(atexit(close_at_exit) == 0);
    plugin->close(join(1));
    EXPECT(dlclose(library) == 0);
    load();
    open_at_exit = join(2);
    for (int i = 0; i < 2; i++)
        EXPECT(pthread_create(&threads[i], NULL, come_and_go, i ? open_at_exit : NULL) == 0);
    for (int i = 0; i < 3; i++) {
        void *block;
        MUST(weir_create(NULL, &weir));
        MUST(weir_alloc(weir, 0, MIB, NULL, &block));
        run(open_at_exit, "AllReduce", block, block, 1, "ncclInt8", "RING");
        fork_and_close(open_at_exit);
        MUST(weir_destroy(weir));
    }
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    EXPECT(dlclose(library) == 0);
}

static void idle(void)
{
    void *context = join(1);
    run(context, "AllReduce", NULL, NULL, 1, "ncclInt8", "RING");
    EXPECT(!context && !mask && plugin->close(context) == 0);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        {"collectives", collectives}, {"locked", locked}, {"lifetime", lifetime}, {"idle", idle}};
    fake.many_ranges = true;
    load();
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++) {
        if (argc == 2 && strcmp(argv[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            return 0;
        }
    }
    return 2;
}
