#include "record/recorder.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/at_exit.h"
#include "base/error.h"
#include "base/list.h"
#include "base/log.h"
#include "record/ring.h"

#define SECOND UINT64_C(1000000000)

enum {
    TICKS_A_SECOND = 10,
    NAP_NS = 200000,
    /* For those who did not ask to wait for the disk: about five seconds, in which the process was running.
     */
    MOST_NAPS = 20000
};

struct track {
    struct list link;
    struct followed followed;
    struct ring *ring;
    bool in_file;
};

struct recorder {
    struct exit_task at_exit;
    pid_t pid;
    pthread_mutex_t lock;
    int cancel_state; /* of whoever holds the lock */
    struct ticker ticker;
    struct keeper keeper;                        /* of every file */
    _Atomic uint64_t rounds_begun, rounds_ended; /* by the thread */
    atomic_bool stuck;                           /* somebody has given up on its present round */
    uint64_t clock_due;
    struct timebase timebase;
    struct heading heading;
    struct list tracks;
    bool writing;
    bool rings_alone; /* they go on without a file */
    uint64_t ring_size;
    struct ring_output rings;
    struct record_file *file; /* the latest, or NULL */
};

static struct track *track_of(struct list *link)
{
    return CONTAINER_OF(link, struct track, link);
}

static uint64_t time_on(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static void enter(struct recorder *recorder)
{
    pthread_mutex_lock(&recorder->lock);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &recorder->cancel_state);
}

static bool enter_soon(struct recorder *recorder)
{
    if (!weir_lock_soon(&recorder->lock))
        return false;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &recorder->cancel_state);
    return true;
}

/* Passes status through. */
static weir_status leave(struct recorder *recorder, weir_status status)
{
    pthread_setcancelstate(recorder->cancel_state, NULL);
    pthread_mutex_unlock(&recorder->lock);
    return status;
}

static bool listening(const struct recorder *recorder)
{
    return recorder->writing || recorder->rings_alone;
}

static void close_file(struct recorder *recorder, bool warned)
{
    recorder->writing = false;
    if (weir_file_close(recorder->file) != WEIR_OK && !warned)
        weir_log(WEIR_LOG_WARNING, "the recording has ended early, and the job goes on: %s",
                 weir_last_error());
}

static void write_turn(struct recorder *recorder, struct track *track, struct turn turn, bool overrun)
{
    weir_file_write(recorder->file, turn.start, turn.end);
    track->in_file |= turn.start != turn.end;
    if (overrun)
        recorder->file->error = ETIMEDOUT;
    if (recorder->file->error)
        close_file(recorder, overrun);
}

static void drain_track(struct recorder *recorder, struct track *track, bool last)
{
    struct trace_buffer *trace = track->followed.trace;
    if (atomic_exchange(&trace->behind, false))
        track->followed.catch_up(track->followed.context);
    struct turn turn = weir_trace_buffer_take(trace, last || !listening(recorder));
    bool overrun = atomic_exchange(&trace->overrun, false);
    if (track->ring && listening(recorder))
        weir_ring_feed(track->ring, turn, &recorder->rings, &recorder->heading);
    if (recorder->writing)
        write_turn(recorder, track, turn, overrun);
}

/* With last set, the trace buffers stop. */
static void drain(struct recorder *recorder, bool last)
{
    LIST_EACH (link, &recorder->tracks)
        drain_track(recorder, track_of(link), last);
}

static void add_clocks(struct recorder *recorder)
{
    LIST_EACH (link, &recorder->tracks) {
        struct trace_buffer *trace = track_of(link)->followed.trace;
        if (recorder->writing && weir_trace_buffer_try(trace)) {
            weir_trace_buffer_put(trace, &(struct event){.kind = EVENT_CLOCK});
            weir_trace_buffer_leave(trace);
        }
    }
    recorder->clock_due = time_on(CLOCK_MONOTONIC) + SECOND;
}

static void tick(void *context)
{
    struct recorder *recorder = context;
    recorder->rounds_begun++;
    pthread_mutex_lock(&recorder->lock); /* unlike enter, it leaves a stuck write cancellable */
    if (time_on(CLOCK_MONOTONIC) >= recorder->clock_due)
        add_clocks(recorder);
    drain(recorder, false);
    pthread_mutex_unlock(&recorder->lock);
    recorder->stuck = false;
    recorder->rounds_ended++;
}

bool weir_recorder_await_round(struct recorder *recorder)
{
    uint64_t wanted = recorder->rounds_begun + 1;
    weir_ticker_wake(&recorder->ticker);
    for (int naps = 0; recorder->rounds_ended < wanted && !recorder->stuck; naps++) {
        if (naps == MOST_NAPS)
            recorder->stuck = true;
        weir_nap(NAP_NS);
    }
    return recorder->rounds_ended >= wanted;
}

static void put_ends(struct recorder *recorder)
{
    struct event end = {.kind = EVENT_END, .time = timebase_now(&recorder->timebase)};
    bool any = false;
    LIST_EACH (link, &recorder->tracks) {
        const struct track *track = track_of(link);
        if (!track->in_file)
            continue;
        weir_file_put(recorder->file, &(struct event){.kind = EVENT_TURN, .value = track->followed.device});
        weir_file_put(recorder->file, &end);
        any = true;
    }
    if (!any)
        weir_file_put(recorder->file, &end);
}

static void end_file(struct recorder *recorder)
{
    drain(recorder, !recorder->rings_alone);
    if (!recorder->writing)
        return;
    put_ends(recorder);
    close_file(recorder, false);
}

static void end_everything(struct recorder *recorder)
{
    drain(recorder, true);
    recorder->rings_alone = false;
    end_file(recorder);
}

static bool jammed(const struct recorder *recorder)
{
    LIST_EACH (link, &recorder->tracks)
        if (weir_trace_buffer_jammed(track_of(link)->followed.trace))
            return true;
    return false;
}

static void end_at_exit(void *context)
{
    struct recorder *recorder = context;
    if (!enter_soon(recorder))
        return;
    if (!jammed(recorder))
        end_everything(recorder);
    leave(recorder, WEIR_OK);
}

weir_status weir_recorder_open(struct timebase timebase, bool simulated, struct recorder **opened)
{
    struct recorder *recorder = calloc(1, sizeof *recorder);
    if (!recorder)
        return WEIR_FAIL_HOST_MEMORY();
    recorder->pid = getpid();
    recorder->timebase = timebase;
    recorder->heading.simulated = simulated;
    recorder->rings.keeper = &recorder->keeper;
    recorder->rings.next_number = 1;
    pthread_mutex_init(&recorder->lock, NULL);
    list_init(&recorder->tracks);
    weir_status status =
        weir_ticker_start(&recorder->ticker, "weir-recorder", SECOND / TICKS_A_SECOND, tick, recorder);
    if (status != WEIR_OK) {
        free(recorder);
        return status;
    }
    recorder->at_exit = (struct exit_task){.run = end_at_exit, .context = recorder};
    weir_exit_add(&recorder->at_exit);
    *opened = recorder;
    return WEIR_OK;
}

bool weir_recorder_inherited(const struct recorder *recorder)
{
    return recorder->pid != getpid();
}

void weir_recorder_close(struct recorder *recorder)
{
    if (!recorder)
        return;
    weir_exit_remove(&recorder->at_exit);
    weir_ticker_stop(&recorder->ticker);
    end_everything(recorder);
    weir_keeper_stop(&recorder->keeper);
    LIST_EACH_SAFE (link, &recorder->tracks) {
        weir_trace_buffer_close(track_of(link)->followed.trace);
        weir_ring_close(track_of(link)->ring);
        free(track_of(link));
    }
    pthread_mutex_destroy(&recorder->lock);
    free(recorder->file);
    free(recorder);
}

static weir_status create_file(struct keeper *keeper, const char *folder, const struct heading *heading,
                               struct record_file **file)
{
    *file = malloc(sizeof **file);
    if (!*file)
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status = weir_file_create(*file, keeper, folder, heading, &(uint32_t){1});
    if (status != WEIR_OK)
        free(*file);
    return status;
}

static weir_status describe_process(void *process)
{
    weir_process_describe(process);
    return WEIR_OK;
}

static weir_status begin(struct recorder *recorder, struct record_plan plan)
{
    char folder[PATH_MAX] = "", ring_folder[PATH_MAX];
    struct record_file *file = NULL;
    if (plan.folder)
        WEIR_TRY(weir_folder_prepare(plan.folder, folder));
    if (plan.ring_folder)
        WEIR_TRY(weir_folder_prepare(plan.ring_folder, ring_folder));
    struct heading heading = {.started = time_on(CLOCK_REALTIME), .simulated = recorder->heading.simulated};
    uint64_t origin = recorder->timebase.now(recorder->timebase.context);
    WEIR_TRY(weir_keeper_run(&recorder->keeper, describe_process, &heading.process));
    if (plan.folder)
        WEIR_TRY(create_file(&recorder->keeper, folder, &heading, &file));

    drain(recorder, true);
    LIST_EACH (link, &recorder->tracks)
        track_of(link)->in_file = false;
    if (file) {
        free(recorder->file);
        recorder->file = file;
    }
    recorder->writing = file != NULL;
    recorder->heading = heading;
    recorder->timebase.origin = origin;
    recorder->clock_due = time_on(CLOCK_MONOTONIC) + SECOND;
    recorder->rings_alone = plan.ring_folder != NULL;
    recorder->ring_size = plan.ring_size;
    snprintf(recorder->rings.folder, PATH_MAX, "%s", plan.ring_folder ? ring_folder : folder);
    return WEIR_OK;
}

weir_status weir_recorder_begin(struct recorder *recorder, struct record_plan plan)
{
    enter(recorder);
    if (recorder->writing)
        return leave(recorder, WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "a recording is running already, in %s",
                                         QUOTED(weir_text(recorder->file->path))));
    return leave(recorder, begin(recorder, plan));
}

static struct track *find_track(const struct recorder *recorder, const struct trace_buffer *trace)
{
    LIST_EACH (link, &recorder->tracks)
        if (track_of(link)->followed.trace == trace)
            return track_of(link);
    return NULL;
}

static weir_status add_track(struct recorder *recorder, struct followed followed)
{
    struct track *track = calloc(1, sizeof *track);
    if (!track)
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status =
        recorder->ring_size ? weir_ring_open(followed.device, recorder->ring_size, &track->ring) : WEIR_OK;
    if (status == WEIR_OK)
        status = weir_trace_buffer_open(followed.trace, followed.device, &recorder->ticker);
    if (status != WEIR_OK) {
        weir_ring_close(track->ring);
        free(track);
        return status;
    }
    track->followed = followed;
    list_append(&recorder->tracks, &track->link);
    return WEIR_OK;
}

weir_status weir_recorder_follow(struct recorder *recorder, struct followed followed,
                                 struct timebase *timebase)
{
    enter(recorder);
    *timebase = recorder->timebase;
    return leave(recorder, find_track(recorder, followed.trace) ? WEIR_OK : add_track(recorder, followed));
}

bool weir_recorder_listening(struct recorder *recorder)
{
    enter(recorder);
    bool answer = listening(recorder);
    leave(recorder, WEIR_OK);
    return answer;
}

static weir_status check_file(const struct recorder *recorder)
{
    return recorder->file ? weir_file_check(recorder->file) : WEIR_OK;
}

weir_status weir_recorder_flush(struct recorder *recorder)
{
    enter(recorder);
    add_clocks(recorder);
    drain(recorder, false);
    return leave(recorder, check_file(recorder));
}

weir_status weir_recorder_stop(struct recorder *recorder)
{
    enter(recorder);
    end_file(recorder);
    return leave(recorder, check_file(recorder));
}

static weir_status copy_path(const struct record_file *file, char *path, size_t capacity)
{
    if (!file)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "no recording has been started");
    size_t needed = strlen(file->path) + 1;
    if (needed > capacity)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "the recording's path needs %zu bytes, not %zu", needed,
                         capacity);
    memcpy(path, file->path, needed);
    return WEIR_OK;
}

weir_status weir_recorder_path(struct recorder *recorder, char *path, size_t capacity)
{
    if (!recorder)
        return copy_path(NULL, path, capacity);
    enter(recorder);
    return leave(recorder, copy_path(recorder->file, path, capacity));
}

void weir_recorder_explain(struct recorder *recorder, const struct trace_buffer *trace)
{
    static const char words[] = "; the latest events are in ";
    char cause[WEIR_ERROR_TEXT_SIZE];
    size_t length = (size_t)snprintf(cause, sizeof cause, "%s", weir_last_error());
    if (!weir_recorder_await_round(recorder) || !enter_soon(recorder))
        return;
    const struct ring *ring = find_track(recorder, trace)->ring;
    const char *path = ring && listening(recorder) ? weir_ring_path(ring) : NULL;
    bool fits = path && length + sizeof words + strlen(path) <= sizeof cause;
    weir_set_error("%s%s%s", cause, fits ? words : "", fits ? path : "");
    leave(recorder, WEIR_OK);
}
