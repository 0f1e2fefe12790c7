#include "tools/report/perfetto.h"

#include <weir/flight.h>

#include "base/bytes.h"
#include "streams/journal.h"
#include "tools/json.h"

#define START "{\"otherData\": {\"exporter\": \"weir\"}"

const struct output weir_perfetto_output = {"export", "--perfetto", START, NULL};

enum {
    MOST_STRETCHES = 20000, /* of one rank */
    LEAST_STRETCHES = 1000,
    SHARED_STRETCHES = 160000,
    MOST_STACK_DEPTH = 128,
    MOST_OPEN = 1 << 16 /* threads, or unfinished work items */
};

enum counter {
    LIVE,
    HELD,
    RESERVED,
    ON_HOST,
    COUNTERS
};

/* A stretch of samples is thinned to each counter's highest, which have the counters' numbers, and these. */
enum {
    LOWEST_LIVE = COUNTERS,
    LATEST,
    EXTREMES
};

struct sample {
    uint64_t number, time, bytes[COUNTERS];
};

/* A thread, or an unfinished work item. */
struct open {
    uint64_t tid, depth;
    uint32_t name;
};

struct process_track {
    struct exporter *exporter;
    const struct summary *rank;
    const struct trace *trace;
    uint64_t pid, calls_tid;
    uint64_t start, now, events;
    struct sample state, extremes[EXTREMES];
    uint64_t written, stretch_start; /* the last sample's number, and the next one's time */
    bool unsampled;                  /* a sleep or a wake has changed the state, for all its blocks at once */
    struct table threads, works;
};

struct exporter {
    const struct writer *writer;
    struct json json;
    uint64_t earliest, stretches;
    uint64_t last_id; /* Perfetto takes a thread's number to be no other thread's or process's */
};

static void put_label(struct json *json, const char *key, const char *text)
{
    weir_write_json_for_perfetto(member(json, key), text);
}

/* Leaves the event's object open. */
static struct json *begin_event(const struct process_track *track, const char *phase, const char *name,
                                uint64_t tid, uint64_t time)
{
    struct json *json = &track->exporter->json;
    time = min_u64(track->start + min_u64(time, TRACE_SIZE_LIMIT), TRACE_SIZE_LIMIT);
    fprintf(member(json, NULL),
            "\n{\"ph\": \"%s\", \"pid\": %" PRIu64 ", \"tid\": %" PRIu64 ", \"ts\": %" PRIu64 ".%03" PRIu64,
            phase, track->pid, tid, time / 1000, time % 1000);
    if (name)
        put_label(json, "name", name);
    return json;
}

static void end_with_arguments(struct json *json)
{
    end(json, '}');
    end(json, '}');
}

static struct json *begin_instant(const struct process_track *track, const char *name, uint64_t tid)
{
    struct json *json = begin_event(track, "i", name, tid, track->now);
    put_label(json, "s", tid == track->pid ? "p" : "t");
    begin(json, "args", '{');
    return json;
}

static uint64_t add_track(struct process_track *track, const char *kind, const char *name, uint64_t id)
{
    struct json *json = begin_event(track, "M", kind, id, 0);
    begin(json, "args", '{');
    put_label(json, "name", name);
    end_with_arguments(json);
    return id;
}

static uint64_t add_thread(struct process_track *track, const char *name)
{
    return add_track(track, "thread_name", name, ++track->exporter->last_id);
}

static const char *name_of(const struct process_track *track, uint32_t name)
{
    return weir_trace_name(track->trace, track->rank->device, name);
}

static void put_event_text(struct json *json, const char *key, const struct event *event)
{
    char text[EVENT_TEXT_LIMIT + 1];
    snprintf(text, sizeof text, "%.*s", (int)event->text_length, event->text_length ? event->text : "");
    put_label(json, key, text);
}

static int compare_samples(const void *first, const void *second)
{
    const struct sample *a = first, *b = second;
    return (a->number > b->number) - (a->number < b->number);
}

static void end_stretch(struct process_track *track)
{
    qsort(track->extremes, EXTREMES, sizeof *track->extremes, compare_samples);
    for (const struct sample *sample = track->extremes; sample < track->extremes + EXTREMES; sample++) {
        if (sample->number <= track->written)
            continue;
        struct json *json = begin_event(track, "C", "Bytes", track->pid, sample->time);
        begin(json, "args", '{');
        put_number(json, "live", sample->bytes[LIVE]);
        put_number(json, "held", sample->bytes[HELD]);
        if (track->rank->peak_reserved)
            put_number(json, "reserved", sample->bytes[RESERVED]);
        if (track->rank->overflow.peak)
            put_number(json, "overflow", sample->bytes[ON_HOST]);
        end_with_arguments(json);
        track->written = sample->number;
    }
}

/* A stretch is bounded in events and in time, so that neither a burst nor a pause is lost. */
static void take_sample(struct process_track *track)
{
    struct sample *state = &track->state, *extremes = track->extremes;
    uint64_t stretches = track->exporter->stretches, duration = track->rank->duration;
    if (state->number - track->written > track->rank->events / stretches ||
        (duration && track->now - track->stretch_start > duration / stretches))
        end_stretch(track);
    bool first = state->number++ == track->written;
    state->time = track->now;
    track->unsampled = false;
    if (first)
        track->stretch_start = track->now;
    for (enum counter counter = 0; counter < COUNTERS; counter++)
        if (first || state->bytes[counter] > extremes[counter].bytes[counter])
            extremes[counter] = *state;
    if (first || state->bytes[LIVE] < extremes[LOWEST_LIVE].bytes[LIVE])
        extremes[LOWEST_LIVE] = *state;
    extremes[LATEST] = *state;
}

static void change(struct process_track *track, enum counter counter, uint64_t more, uint64_t less)
{
    track->state.bytes[counter] = excess(track->state.bytes[counter] + more, less);
    take_sample(track);
}

/* Gives NULL if there are too many. */
static weir_status open_entry(struct table *table, uint64_t key, struct open **open)
{
    if ((*open = weir_table_get(table, key)) || table->count >= MOST_OPEN)
        return WEIR_OK;
    WEIR_TRY(weir_table_make_room(table));
    if (!(*open = calloc(1, sizeof **open)))
        return WEIR_FAIL_HOST_MEMORY();
    weir_table_put(table, key, *open);
    return WEIR_OK;
}

static void forget_entries(struct table *table)
{
    for (size_t i = 0; i < table->capacity; i++)
        free(table->slots[i].value);
    weir_table_destroy(table);
}

static weir_status put_range(struct process_track *track, const struct event *event)
{
    struct open *thread;
    bool begins = event->kind == EVENT_RANGE;
    WEIR_TRY(open_entry(&track->threads, event->id, &thread));
    if (!thread || (!begins && !thread->depth))
        return WEIR_OK;
    if (!thread->tid) {
        char name[48];
        snprintf(name, sizeof name, "Ranges (thread %" PRIu64 ")", event->id);
        thread->tid = add_thread(track, name);
    }
    thread->depth = begins ? thread->depth + 1 : thread->depth - 1;
    end(begin_event(track, begins ? "B" : "E", begins ? name_of(track, event->tag) : NULL, thread->tid,
                    track->now),
        '}');
    return WEIR_OK;
}

/* Items overlap freely, so they are asynchronous slices, whose two ends agree in name and id. */
static struct json *begin_work_event(const struct process_track *track, const char *phase, uint32_t name,
                                     uint64_t id)
{
    struct json *json =
        begin_event(track, phase, name ? name_of(track, name) : "Work", track->pid, track->now);
    fprintf(member(json, "id2"), "{\"local\": \"0x%" PRIx64 "\"}, \"cat\": \"work\"", id);
    begin(json, "args", '{');
    return json;
}

static weir_status begin_work(struct process_track *track, const struct event *event)
{
    struct open *work;
    WEIR_TRY(open_entry(&track->works, event->id, &work));
    if (!work)
        return WEIR_OK;
    work->name = event->tag;
    struct json *json = begin_work_event(track, "b", work->name, event->id);
    put_number(json, "sequence", event->id);
    put_number(json, "bytes", event->size);
    put_number(json, "stream", event->stream);
    put_number(json, "communicator", event->value);
    end_with_arguments(json);
    return WEIR_OK;
}

static void end_work(struct process_track *track, uint64_t id, const char *outcome)
{
    struct open *work = weir_table_remove(&track->works, id);
    if (!work)
        return;
    struct json *json = begin_work_event(track, "e", work->name, id);
    put_label(json, "outcome", outcome);
    end_with_arguments(json);
    free(work);
}

/* It has a mark of its own, since it may come after the item's end. */
static void put_failure(struct process_track *track, const struct event *event)
{
    struct json *json = begin_instant(track, "Work failed", track->pid);
    put_number(json, "sequence", event->id);
    put_label(json, "cause",
              event->value <= WEIR_FAILURE_ABORTED ? weir_failure_text((weir_work_failure)event->value)
                                                   : "other");
    end_with_arguments(json);
}

static void put_call(struct process_track *track, const struct event *event)
{
    const char *operation = weir_operation_name((weir_operation)min_u64(event->id, UINT8_MAX));
    char name[48];
    snprintf(name, sizeof name, "%s%s", operation ? operation : "Unknown operation",
             event->kind == EVENT_LAUNCH ? " launch" : "");
    if (!track->calls_tid)
        track->calls_tid = add_thread(track, "NCCL");
    struct json *json = begin_instant(track, name, track->calls_tid);
    put_number(json, "bytes", event->size);
    put_bool(json, "captured", event->flags & WORK_CAPTURED);
    if (event->kind == EVENT_CALL) {
        fprintf(member(json, "communicator"), "\"0x%" PRIx64 "\"", event->extra);
        put_number(json, "number", event->value);
    } else {
        put_event_text(json, "algorithm", event);
        put_number(json, "examined_bytes", event->value);
        put_number(json, "registered_bytes", event->extra);
    }
    end_with_arguments(json);
}

static void put_sleep_or_wake(struct process_track *track, const struct event *event)
{
    struct json *json = begin_instant(track, event->kind == EVENT_SLEEP ? "Sleep" : "Wake", track->pid);
    put_label(json, "region", event->text);
    if (event->kind == EVENT_SLEEP)
        put_number(json, "kept_bytes", event->size);
    end_with_arguments(json);
}

static void put_request(struct process_track *track, const char *name, const struct event *event)
{
    struct json *json = begin_instant(track, name, track->pid);
    put_number(json, "bytes", event->size);
    put_label(json, "tag", name_of(track, event->tag));
    if (event->kind == EVENT_OUT_OF_MEMORY)
        put_event_text(json, "report", event);
    begin(json, "stack", '[');
    for (uint32_t site = event->site, depth = 0; site && depth < MOST_STACK_DEPTH; depth++) {
        put_label(json, NULL, name_of(track, site));
        site = weir_trace_caller(track->trace, event->device, site);
    }
    end(json, ']');
    end_with_arguments(json);
}

static weir_status put_event(struct process_track *track, const struct event *event,
                             const struct trace_block *block)
{
    if (event->kind == EVENT_BLOCK_SLEEPS || event->kind == EVENT_BLOCK_WAKES) {
        track->state.bytes[block->held ? HELD : LIVE] += block->asleep ? 0 - block->size : block->size;
        track->unsampled = true;
        return WEIR_OK;
    }
    if (track->unsampled)
        take_sample(track);
    uint64_t size = block && !block->asleep ? block->size : 0;
    track->now = track->rank->duration ? event->time : 1000 * track->events++;
    switch (event->kind) {
    case EVENT_ALLOCATE:
        change(track, LIVE, size, 0);
        break;
    case EVENT_FREE:
        track->state.bytes[HELD] += event->flags & BLOCK_HELD ? size : 0;
        change(track, LIVE, 0, size);
        break;
    case EVENT_RETURN:
        change(track, HELD, 0, size);
        break;
    case EVENT_MAP:
        change(track, RESERVED, event->size, 0);
        break;
    case EVENT_UNMAP:
        change(track, RESERVED, 0, event->size);
        break;
    case EVENT_RANGE:
    case EVENT_RANGE_END:
        return put_range(track, event);
    case EVENT_WORK:
        return begin_work(track, event);
    case EVENT_WORK_ENQUEUED:
        if (event->flags & WORK_UNTRACKED)
            end_work(track, event->id, "enqueued, and not tracked");
        break;
    case EVENT_WORK_RETIRED:
        end_work(track, event->id, "captured");
        break;
    case EVENT_WORK_ENDED:
        end_work(track, event->id, event->value ? "failed" : "completed");
        if (event->value)
            put_failure(track, event);
        break;
    case EVENT_CALL:
    case EVENT_LAUNCH:
        put_call(track, event);
        break;
    case EVENT_OUT_OF_MEMORY:
        put_request(track, "Out of memory", event);
        break;
    case EVENT_OVERFLOW:
        change(track, ON_HOST, event->size, 0);
        if (!(event->flags & EVENT_EARLIER))
            put_request(track, "Overflow", event);
        break;
    case EVENT_OVERFLOW_END:
        change(track, ON_HOST, 0, event->size);
        break;
    case EVENT_SLEEP:
    case EVENT_WAKE:
        put_sleep_or_wake(track, event);
        break;
    default:
        break;
    }
    return WEIR_OK;
}

/* The wall clock at time 0, or 0 if the trace's times are not the wall's. */
static uint64_t start_of(const struct summary *rank)
{
    return rank->duration && !rank->facts.simulated ? min_u64(rank->facts.started, TRACE_SIZE_LIMIT) : 0;
}

static void begin_process(struct process_track *track)
{
    char name[600];
    track->start = excess(start_of(track->rank), track->exporter->earliest);
    snprintf(name, sizeof name, "%s%s", track->rank->label,
             track->rank->duration ? "" : " (no times: 1 us an event)");
    add_track(track, "process_name", name, track->pid);
}

/* tracks is by device. One that the diagnosis leaves out has no rank. */
static weir_status put_events(struct process_track *tracks, struct trace *trace, FILE *out)
{
    while (!ferror(out)) {
        struct event event;
        struct trace_block *block;
        WEIR_TRY(weir_trace_next(trace, &event, &block));
        if (event.kind == EVENT_NONE)
            break;
        if (tracks[event.device].rank)
            WEIR_TRY(put_event(&tracks[event.device], &event, block));
    }
    return WEIR_OK;
}

static weir_status put_trace(struct exporter *exporter, size_t input, struct trace *trace)
{
    const rank_array *ranks = &exporter->writer->diagnosis->ranks;
    struct process_track *tracks = calloc(TRACE_DEVICE_LIMIT, sizeof *tracks);
    if (!tracks)
        return WEIR_FAIL_HOST_MEMORY();
    for (size_t i = 0; i < ranks->count; i++) {
        const struct summary *rank = ranks->items[i];
        if (rank->input != input)
            continue;
        tracks[rank->device] = (struct process_track){exporter, rank, trace, .pid = i + 1};
        begin_process(&tracks[rank->device]);
    }
    weir_status status = put_events(tracks, trace, exporter->json.out);
    for (struct process_track *track = tracks; track < tracks + TRACE_DEVICE_LIMIT; track++) {
        if (track->unsampled)
            take_sample(track);
        end_stretch(track);
        forget_entries(&track->threads);
        forget_entries(&track->works);
    }
    free(tracks);
    return status;
}

static weir_status print_export(void *context, FILE *out)
{
    struct exporter *exporter = context;
    const struct writer *writer = exporter->writer;
    exporter->json.out = out;
    fputs(START ", \"traceEvents\": [", out);
    for (size_t i = 0; i < writer->inputs->count && !ferror(out); i++) {
        struct input *input = &writer->inputs->items[i];
        bool kept = input->trace;
        WEIR_TRY(weir_writer_reread(writer, input, "weir report: exporting"));
        WEIR_TRY(put_trace(exporter, i, input->trace));
        if (!kept) {
            weir_trace_close(input->trace);
            input->trace = NULL;
        }
    }
    *writer->culprit = writer->path;
    fputs("\n]}\n", out);
    return WEIR_OK;
}

weir_status weir_perfetto_write(const struct writer *writer)
{
    const rank_array *ranks = &writer->diagnosis->ranks;
    struct exporter exporter = {writer, .earliest = UINT64_MAX, .last_id = ranks->count};
    exporter.stretches = min_u64(max_u64(SHARED_STRETCHES / ranks->count, LEAST_STRETCHES), MOST_STRETCHES);
    for (size_t i = 0; i < ranks->count; i++)
        if (start_of(ranks->items[i]))
            exporter.earliest = min_u64(exporter.earliest, start_of(ranks->items[i]));
    return weir_output_save(&weir_perfetto_output, writer->path, print_export, &exporter);
}
