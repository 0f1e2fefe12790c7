/* A job on the simulator, for weir stats to look at. It carries out the steps that its standard input names,
 * one a line, and answers each with a line.
 *
 * With the argument "real" the allocator is not told that its driver is simulated, and gets the live view's
 * clock, so the view treats it as it would a GPU's. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <weir/sim.h>
#include <weir/weir.h>

#include "api/allocator.h"
#include "live/view.h"
#include "sim/sim_driver.h"
#include "tests/live/job.h"

static weir_sim *sim;
weir_allocator *weir;
static weir_stream stream;
weir_stream side;
static weir_sim_gate *gate;
static weir_work work;
static weir_comm comm;
void *blocks[MOST_BLOCKS];
size_t block_count;

void must(weir_status status, const char *call)
{
    if (status == WEIR_OK)
        return;
    fprintf(stderr, "%s: %s\n", call, weir_last_error());
    _exit(1);
}

size_t number(const char *text)
{
    return strtoull(text, NULL, 10);
}

static void answer(void)
{
    putchar('\n');
    fflush(stdout);
}

_Noreturn static void hang(void)
{
    for (;;)
        pause();
}

weir_comm_pool *comm_pool(void)
{
    weir_comm_pool *pool;
    MUST(weir_comm_pool_default(weir, 0, &pool));
    return pool;
}

static void allocate(const char *mebibytes)
{
    MUST(weir_alloc(weir, 0, number(mebibytes) * MIB, stream, &blocks[block_count++]));
}

static void allocate_on_device_1(const char *mebibytes)
{
    MUST(weir_alloc(weir, 1, number(mebibytes) * MIB, NULL, &blocks[block_count++]));
}

static void allocate_for_comm(const char *mebibytes)
{
    MUST(weir_comm_alloc(comm_pool(), number(mebibytes) * MIB, stream, &blocks[block_count++]));
}

static void allocate_privately(const char *mebibytes)
{
    weir_private_pool *pool;
    MUST(weir_private_create(weir, &(weir_private_info){.struct_size = sizeof(weir_private_info)}, &pool));
    MUST(weir_private_alloc(pool, number(mebibytes) * MIB, stream, &blocks[block_count++]));
}

static void free_block(const char *index)
{
    MUST(weir_free(weir, blocks[number(index)], stream));
}

/* Leaves that many small holes, each between live blocks. */
static void scatter(const char *count)
{
    size_t holes = number(count);
    void **all = calloc(2 * holes + 1, sizeof *all);
    for (size_t i = 0; i < 2 * holes; i++)
        MUST(weir_alloc(weir, 0, 512, stream, &all[i]));
    for (size_t i = 0; i < holes; i++)
        MUST(weir_free_unjoined(weir, all[2 * i]));
    free(all);
}

static void attach(const char *unused)
{
    (void)unused;
    MUST(weir_sim_comm_create(sim, &(int){0}, 1, &comm));
    MUST(weir_comm_attach(comm_pool(), comm));
    printf("%p", (void *)comm);
}

static void stall(const char *unused)
{
    (void)unused;
    MUST(weir_sim_gate_close(sim, side, &gate));
}

static void begin_work(const char *name)
{
    weir_work_info info = {sizeof info, .stream = side, .buffers = &blocks[block_count - 1],
                           .buffer_count = 1, .name = name};
    MUST(weir_work_begin(weir, &info, &work));
}

static void run_work(const char *name)
{
    begin_work(name);
    MUST(weir_work_enqueued(weir, work));
}

static void fail_work(const char *unused)
{
    (void)unused;
    MUST(weir_work_failed(weir, work, WEIR_FAILURE_TIMEOUT));
}

/* Lets the GPU finish, which Weir does not notice. */
static void finish(const char *unused)
{
    (void)unused;
    if (gate)
        MUST(weir_sim_gate_open(sim, gate));
    gate = NULL;
    MUST(weir_sim_synchronize(sim));
}

static void poll_work(const char *unused)
{
    (void)unused;
    MUST(weir_work_poll(weir, 0));
}

static void set_ballast(const char *mebibytes)
{
    MUST(weir_sim_set_ballast(sim, 0, number(mebibytes) * MIB));
}

static void count_calls(const char *unused)
{
    (void)unused;
    printf("%" PRIu64, weir_sim_calls(sim, NULL));
}

/* Prints a pool's figures as the members that weir stats --json should have. */
static void read_stats(const char *pool)
{
    weir_stats *stats;
    MUST(weir_stats_read(weir, 0, (weir_pool)number(pool), &stats));
#define GAUGE(id, reading) weir_stats_gauge(stats, WEIR_GAUGE_##id, WEIR_SIZES_ALL, WEIR_##reading)
    printf("live_bytes %" PRIu64 " held_bytes %" PRIu64 " reserved_bytes %" PRIu64 " peak_live_bytes %" PRIu64
           " peak_reserved_bytes %" PRIu64 " requested_bytes %" PRIu64 " live_blocks %" PRIu64,
           GAUGE(LIVE_BYTES, CURRENT), GAUGE(ACTIVE_BYTES, CURRENT) - GAUGE(LIVE_BYTES, CURRENT),
           GAUGE(RESERVED_BYTES, CURRENT), GAUGE(LIVE_BYTES, PEAK), GAUGE(RESERVED_BYTES, PEAK),
           GAUGE(REQUESTED_BYTES, CURRENT), GAUGE(LIVE_BLOCKS, CURRENT));
    for (weir_counter id = 0; id < WEIR_COUNTER_COUNT; id++)
        printf(" %s %" PRIu64, weir_counter_name(id), weir_stats_counter(stats, id));
    weir_stats_free(stats);
}

static weir_status never_create(weir_driver *driver, int device, size_t size, weir_handle *handle)
{
    (void)driver, (void)device, (void)size, (void)handle;
    answer();
    hang();
}

static void hang_in_the_driver(const char *unused)
{
    (void)unused;
    weir->driver->create = never_create;
    allocate("1024");
}

static weir_status never_pause(weir_driver *driver, uint64_t waited, bool bounded)
{
    (void)driver, (void)waited, (void)bounded;
    answer();
    hang();
}

static void hang_in_waits(const char *unused)
{
    (void)unused;
    weir->driver->pause = never_pause;
}

/* Weir's own thread asks, so the table cannot change while the job runs. */
static weir_status (*tell_free_bytes)(weir_driver *driver, int device, size_t *bytes);
static atomic_bool mute;
static atomic_int asker; /* the thread that has met the silence */

static weir_status tell_unless_mute(weir_driver *driver, int device, size_t *bytes)
{
    for (; mute; usleep(1000))
        asker = gettid();
    return tell_free_bytes(driver, device, bytes);
}

bool question_is_stuck(void)
{
    return mute && asker;
}

static void hang_in_questions(const char *unused)
{
    (void)unused;
    mute = true;
}

static void unmute(void)
{
    mute = false;
}

static void let_threads_end(void)
{
    while (tgkill(getpid(), asker, 0) == 0)
        usleep(1000);
}

/* Weir's exit handler comes with the first device, and so runs between these two. */
static void answer_at_exit(const char *unused)
{
    atexit(let_threads_end);
    allocate("8");
    hang_in_questions(unused);
    atexit(unmute);
}

static void *answer_after_main(void *unused)
{
    while (access("/proc/self/exe", F_OK) == 0) /* the main thread lives */
        usleep(1000);
    answer();
    while (getchar() != EOF)
        ;
    unmute();
    return unused;
}

static void destroy(const char *unused)
{
    (void)unused;
    MUST(weir_destroy(weir));
}

static void destroy_at_exit(void)
{
    destroy(NULL);
}

/* The job's last thread ends with its input, and lets the driver answer as it does. */
static void end_main_thread(const char *then)
{
    pthread_t other;
    if (then)
        atexit(destroy_at_exit);
    pthread_create(&other, NULL, answer_after_main, NULL);
    pthread_exit(NULL);
}

static void add_allocators(const char *count)
{
    for (size_t i = 0; i < number(count); i++) {
        weir_allocator *other;
        MUST(weir_create_simulated(sim, NULL, &other));
        MUST(weir_set_limit(other, 0, GIB));
    }
}

/* A child that starts an allocator of its own, and answers in its parent's place. */
static void fork_and_start_anew(const char *unused)
{
    (void)unused;
    pid_t child = fork();
    if (!child) {
        add_allocators("1");
        printf("%d", (int)getpid());
        answer();
        _exit(getchar() != EOF);
    }
    waitpid(child, NULL, 0);
}

static void fork_and_tidy_up(const char *unused)
{
    pid_t child = fork();
    if (!child) {
        destroy(unused);
        exit(0);
    }
    waitpid(child, NULL, 0);
}

/* The child lasts until the standard input ends. */
static void fork_and_linger(const char *unused)
{
    (void)unused;
    pid_t child = fork();
    if (!child)
        _exit(getchar() != EOF);
    printf("%d", (int)child);
}

/* Closes every other descriptor, and opens a file in their place. */
static void take_descriptors(const char *path)
{
    FILE *own = fopen(path, "w");
    for (int descriptor = STDERR_FILENO + 1; own && descriptor < 64; descriptor++)
        dup2(fileno(own), descriptor);
}

static void allow_writing(const char *answer)
{
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = strcmp(answer, "no") == 0 ? 0 : limit.rlim_max;
    setrlimit(RLIMIT_FSIZE, &limit);
}

static const struct step steps[] = {{"alloc", allocate},
                                    {"alloc-on-1", allocate_on_device_1},
                                    {"alloc-comm", allocate_for_comm},
                                    {"alloc-private", allocate_privately},
                                    {"free", free_block},
                                    {"scatter", scatter},
                                    {"attach", attach},
                                    {"stall", stall},
                                    {"begin", begin_work},
                                    {"work", run_work},
                                    {"fail", fail_work},
                                    {"finish", finish},
                                    {"poll", poll_work},
                                    {"ballast", set_ballast},
                                    {"calls", count_calls},
                                    {"read", read_stats},
                                    {"hang-in-driver", hang_in_the_driver},
                                    {"hang-in-waits", hang_in_waits},
                                    {"hang-in-questions", hang_in_questions},
                                    {"answer-at-exit", answer_at_exit},
                                    {"destroy", destroy},
                                    {"end-main", end_main_thread},
                                    {"allocators", add_allocators},
                                    {"fork-tidy", fork_and_tidy_up},
                                    {"fork-anew", fork_and_start_anew},
                                    {"fork-linger", fork_and_linger},
                                    {"take-descriptors", take_descriptors},
                                    {"allow-writing", allow_writing},
                                    {0}};

static void carry_out(char *line)
{
    const struct step *const tables[] = {steps, pool_steps, nccl_steps};
    const char *name = strsep(&line, " ");
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        for (const struct step *step = tables[i]; step->name; step++) {
            if (strcmp(name, step->name) == 0) {
                step->run(line);
                return;
            }
        }
    }
    must(WEIR_ERROR_INVALID_ARGUMENT, name);
}

static uint64_t live_time(weir_driver *driver)
{
    (void)driver;
    return weir_live_now();
}

int main(int argc, char **argv)
{
    char line[512];
    MUST(weir_sim_create(&(weir_sim_config){sizeof(weir_sim_config), .devices = 2, .device_bytes = 8 * GIB},
                         &sim));
    MUST(weir_sim_stream_create(sim, 0, false, &stream));
    MUST(weir_sim_stream_create(sim, 0, false, &side));
    MUST(weir_create_simulated(sim, NULL, &weir));
    tell_free_bytes = weir->driver->free_bytes;
    weir->driver->free_bytes = tell_unless_mute;
    if (argc > 1 && strcmp(argv[1], "real") == 0) {
        weir->simulated = false;
        weir->driver->now = live_time;
    }
    while (fgets(line, sizeof line, stdin)) {
        line[strcspn(line, "\n")] = '\0';
        carry_out(line);
        answer();
    }
    return 0;
}
