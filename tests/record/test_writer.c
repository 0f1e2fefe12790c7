/* The recorder's thread, when the job hangs or the disk is slow or full; and the ticker under it. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include <criterion/criterion.h>

#include <weir/sim.h>

#include "api/allocator.h"
#include "reader.h"
#include "sim/machine.h"

#define MUST(call) cr_assert_eq(call, WEIR_OK, "%s", weir_last_error())
#define FOREVER (UINT64_C(1) << 50)

static weir_sim *sim;
static weir_allocator *allocator;
static char path[256];

static void start(void)
{
    unsetenv("WEIR_CONF");
    MUST(weir_sim_create(NULL, &sim));
    MUST(weir_create_simulated(sim, "live_stats:off", &allocator));
    MUST(weir_record_start(allocator, new_folder()));
    MUST(weir_record_path(allocator, path, sizeof path));
    MUST(weir_retain_stream(allocator, 0, NULL));
}

static void finish(void)
{
    MUST(weir_destroy(allocator));
    weir_sim_destroy(sim);
}

TestSuite(writer, .init = start, .fini = finish, .timeout = 300);

static weir_work enqueue(void)
{
    weir_work work;
    MUST(weir_work_begin(allocator, &(weir_work_info){.struct_size = sizeof(weir_work_info)}, &work));
    MUST(weir_work_enqueued(allocator, work));
    return work;
}

static void await_in_file(struct event pattern)
{
    struct reader *reader = reader_open(path);
    for (; !count_like(reader, pattern); reader_catch_up(reader))
        usleep(5000);
    cr_assert_eq(count_like(reader, pattern), 1);
    reader_close(reader);
}

Test(writer, it_goes_on_while_the_devices_lock_is_held)
{
    weir_work completes = enqueue(), fails = enqueue();
    device_lock(allocator->devices[0]);
    MUST(weir_work_completed(allocator, completes));
    MUST(weir_work_failed(allocator, fails, WEIR_FAILURE_TIMEOUT));
    weir_sim_advance(sim, 12345678);
    await_in_file(LIKE(EVENT_WORK_ENDED, .id = 1));
    await_in_file(LIKE(EVENT_WORK_ENDED, .id = 2, .value = WEIR_FAILURE_TIMEOUT));
    await_in_file(LIKE(EVENT_CLOCK, .time = 12345678));
    device_unlock(allocator->devices[0]);
    cr_assert_not(sim->shared, "the simulator takes the recorder's thread for one of the program's");
}

Test(writer, a_hook_that_finds_the_trace_buffer_busy_leaves_its_news_to_the_thread)
{
    weir_work work = enqueue();
    struct trace_buffer *trace = device_trace(allocator->devices[0]);
    cr_assert(weir_trace_buffer_enter(trace));
    MUST(weir_work_failed(allocator, work, WEIR_FAILURE_REMOTE));
    weir_trace_buffer_leave(trace);
    await_in_file(LIKE(EVENT_WORK_ENDED, .id = 1, .value = WEIR_FAILURE_REMOTE));
}

/* The linker sends this program's calls of write here. The disk is where Weir's files go, if it is not 0. A
 * keeper reaches that descriptor only by name, and would wait to open a pipe that has no reader. */
ssize_t real_write(int descriptor, const void *bytes, size_t size) __asm__("__real_write");
ssize_t diverted_write(int descriptor, const void *bytes, size_t size) __asm__("__wrap_write");
static atomic_int disk, diverted_writers;

ssize_t diverted_write(int descriptor, const void *bytes, size_t size)
{
    char name[32];
    int instead = disk;
    if (!instead)
        return real_write(descriptor, bytes, size);
    snprintf(name, sizeof name, "/proc/self/fd/%d", instead);
    int opened = open(name, O_WRONLY | O_NONBLOCK);
    fcntl(opened, F_SETFL, 0);
    diverted_writers++;
    ssize_t written = real_write(opened, bytes, size);
    diverted_writers--;
    close(opened);
    return written;
}

/* Weir counts its patience in naps, and the linker sends those here too. They are stretched, so that it lasts
 * for minutes, but take no time while a write to a dead disk is under way. */
void real_nap(long nanoseconds) __asm__("__real_weir_nap");
void driven_nap(long nanoseconds) __asm__("__wrap_weir_nap");
static atomic_bool disk_is_dead, napped_for_the_disk;

void driven_nap(long nanoseconds)
{
    bool for_the_disk = diverted_writers > 0;
    napped_for_the_disk = for_the_disk;
    if (!for_the_disk || !disk_is_dead)
        real_nap(30 * nanoseconds);
}

static void divert(int to)
{
    MUST(weir_record_flush(allocator));
    disk = to;
}

static void count_warning(void *context, weir_log_level level, const char *message)
{
    *(atomic_int *)context += level == WEIR_LOG_WARNING && strstr(message, "No space left");
}

Test(writer, a_full_disk_ends_the_recording_and_another_can_start)
{
    static atomic_int warnings;
    void *pointer;
    weir_set_log_handler(count_warning, &warnings);
    MUST(weir_alloc(allocator, 0, 1000, NULL, &pointer));
    divert(open("/dev/full", O_WRONLY));
    MUST(weir_free(allocator, pointer, NULL));
    cr_assert_eq(weir_record_flush(allocator), WEIR_ERROR_INVALID_STATE);
    MUST(weir_alloc(allocator, 0, 2000, NULL, &pointer));
    cr_assert_eq(weir_record_stop(allocator), WEIR_ERROR_INVALID_STATE);
    cr_assert(strstr(weir_last_error(), "No space left"));
    cr_assert_eq(warnings, 1);
    cr_assert_not(trace_running(device_trace(allocator->devices[0])));
    await_in_file(LIKE(EVENT_ALLOCATE, .size = 1000));
    close(atomic_exchange(&disk, 0));

    MUST(weir_record_start(allocator, new_folder()));
    MUST(weir_record_path(allocator, path, sizeof path));
    MUST(weir_record_flush(allocator));
    await_in_file(LIKE(EVENT_ALLOCATE, .size = 2000, .flags = EVENT_EARLIER));
}

static void start_with_both_options(void)
{
    char conf[600];
    finish();
    snprintf(conf, sizeof conf, "live_stats:off,record:%s,record_oom:%s", new_folder(), new_folder());
    MUST(weir_sim_create(NULL, &sim));
    MUST(weir_create_simulated(sim, conf, &allocator));
}

Test(writer, a_disk_that_is_full_from_the_start_gives_a_warning_and_the_rings_go_on)
{
    static atomic_int warnings;
    void *pointer;
    start_with_both_options();
    weir_set_log_handler(count_warning, &warnings);
    divert(open("/dev/full", O_WRONLY));
    MUST(weir_alloc(allocator, 0, 1000, NULL, &pointer));
    cr_assert_eq(warnings, 1);
    cr_assert_eq(weir_alloc(allocator, 0, SIZE_MAX, NULL, &pointer), WEIR_ERROR_OUT_OF_MEMORY);
    cr_assert_eq(warnings, 2);
    cr_assert_eq(weir_record_start(allocator, new_folder()), WEIR_ERROR_INVALID_STATE);
    cr_assert(strstr(weir_last_error(), "No space left"));
    close(atomic_exchange(&disk, 0));
    cr_assert_eq(weir_alloc(allocator, 0, SIZE_MAX, NULL, &pointer), WEIR_ERROR_OUT_OF_MEMORY);
    cr_assert(strstr(weir_last_error(), "latest events"));
}

Test(writer, a_limit_on_file_size_that_allows_no_heading_fails_no_allocation)
{
    static atomic_int warnings;
    struct rlimit usual;
    void *pointer;
    start_with_both_options();
    weir_set_log_handler(count_warning, &warnings);
    cr_assert(getrlimit(RLIMIT_FSIZE, &usual) == 0 &&
              setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, usual.rlim_max}) == 0);
    weir_status status = weir_alloc(allocator, 0, 1000, NULL, &pointer);
    setrlimit(RLIMIT_FSIZE, &usual);
    MUST(status);
    cr_assert_eq(weir_record_path(allocator, path, sizeof path), WEIR_ERROR_INVALID_STATE);
}

enum {
    LONG_NAMES = 6000 /* more than both of a trace buffer's buffers take */
};

static atomic_int allocated;

/* Acts as a disk that takes nothing until the job has come to a halt. */
static void *copy_late(void *from)
{
    char bytes[65536];
    int file = open(path, O_WRONLY | O_APPEND);
    while (allocated < LONG_NAMES && (allocated < LONG_NAMES / 4 || !napped_for_the_disk))
        usleep(1000);
    int halted_at = allocated;
    for (ssize_t count; (count = read(*(int *)from, bytes, sizeof bytes)) > 0;)
        if (real_write(file, bytes, (size_t)count) != count)
            break;
    close(file);
    return (void *)(intptr_t)halted_at;
}

Test(writer, a_slow_disk_holds_the_job_back_and_loses_nothing)
{
    int ends[2];
    pthread_t copier;
    void *pointer, *halted_at;
    cr_assert_eq(pipe(ends), 0);
    divert(ends[1]);
    cr_assert_eq(pthread_create(&copier, NULL, copy_late, &ends[0]), 0);
    for (; allocated < LONG_NAMES; allocated++) {
        char text[EVENT_TEXT_LIMIT];
        weir_label tag = 0;
        snprintf(text, sizeof text, "%4000d", allocated);
        weir_label_make(text, &tag);
        weir_set_tag(tag);
        weir_alloc(allocator, 0, 512, NULL, &pointer);
    }
    MUST(weir_record_stop(allocator));
    close(atomic_exchange(&disk, 0));
    pthread_join(copier, &halted_at);
    cr_assert_lt((intptr_t)halted_at, LONG_NAMES);
    struct reader *reader = reader_open(path);
    cr_assert(reader->devices[0].ended);
    cr_assert_eq(reader->devices[0].names, LONG_NAMES);
    cr_assert_eq(reader->devices[0].blocks.count, LONG_NAMES);
    reader_close(reader);
}

Test(writer, a_dead_disk_hangs_neither_an_out_of_memory_nor_the_start_of_a_device)
{
    int ends[2];
    char conf[300], bytes[4096] = "";
    void *pointer;
    finish();
    snprintf(conf, sizeof conf, "live_stats:off,record_oom:%s", new_folder());
    MUST(weir_sim_create(&(weir_sim_config){sizeof(weir_sim_config), .devices = 2}, &sim));
    MUST(weir_create_simulated(sim, conf, &allocator));
    MUST(weir_alloc(allocator, 0, 1000, NULL, &pointer));
    cr_assert_eq(pipe(ends), 0);
    cr_assert_eq(fcntl(ends[1], F_SETFL, O_NONBLOCK), 0);
    while (real_write(ends[1], bytes, sizeof bytes) > 0)
        ;
    cr_assert_eq(fcntl(ends[1], F_SETFL, 0), 0);
    divert(ends[1]);
    disk_is_dead = true;
    for (int i = 0; i < 100; i++)
        cr_assert_eq(weir_alloc(allocator, 0, SIZE_MAX, NULL, &pointer), WEIR_ERROR_OUT_OF_MEMORY);
    cr_assert(strstr(weir_last_error(), "out of memory") && !strstr(weir_last_error(), "latest events"));
    MUST(weir_alloc(allocator, 1, 1000, NULL, &pointer));
    disk = 0;
    close(ends[0]); /* the other end stays open, since Weir may still be in its write */
}

static atomic_int ticks;

/* It counts only on a thread that takes no signal. */
static void count_tick(void *context)
{
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    ticks += context == &ticks && sigismember(&blocked, SIGINT) && sigismember(&blocked, SIGXFSZ);
}

Test(ticker, it_calls_again_and_again_with_signals_blocked, .timeout = 300)
{
    struct ticker ticker;
    sigset_t blocked;
    MUST(weir_ticker_start(&ticker, "test", 100000, count_tick, &ticks));
    while (ticks < 5)
        usleep(1000);
    weir_ticker_stop(&ticker);
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    cr_assert_not(sigismember(&blocked, SIGINT));
}

Test(ticker, waking_and_stopping_do_not_wait_for_the_period, .timeout = 300)
{
    struct ticker ticker;
    MUST(weir_ticker_start(&ticker, "test", FOREVER, count_tick, &ticks));
    weir_ticker_wake(&ticker);
    while (ticks < 1)
        usleep(1000);
    cr_assert_eq(ticks, 1);
    for (; ticks < 2; usleep(1000))
        weir_ticker_nudge(&ticker);
    pthread_mutex_lock(&ticker.lock);
    weir_ticker_nudge(&ticker);
    pthread_mutex_unlock(&ticker.lock);
    weir_ticker_stop(&ticker);
}
