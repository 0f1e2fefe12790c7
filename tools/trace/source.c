#include "tools/trace/source.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "tools/exit_status.h"
#include "tools/trace/conversion.h"
#include "tools/trace/folder.h"
#include "tools/trace/lines.h"
#include "tools/trace/progress.h"
#include "tools/trace/recording.h"
#include "tools/trace/validator.h"

enum {
    EVENTS_AN_UPDATE = 1024,
    TAR_BLOCK = 512,
    TAR_MARK_AT = 256
};

struct trace {
    struct trace_facts facts;
    struct lines lines;
    struct recording recording;
    const char *snapshot_form; /* until it has been converted */
    uint64_t entries;          /* of the snapshot's device, up to the latest event */
    struct progress progress;
    struct validator validator;
    struct input input;
    char where[64];
};

static void start_over(struct trace *trace, enum trace_kind kind)
{
    trace->facts = (struct trace_facts){.kind = kind, .process = {.pid = -1, .rank = -1, .world_size = -1}};
    trace->lines = (struct lines){0};
    trace->recording = (struct recording){0};
    weir_validator_clear(&trace->validator);
}

/* An empty text trace is valid, but an empty snapshot is what a job leaves that dies as it saves one. */
static weir_status check_start(const struct input *input, const char *path)
{
    if (!input_left(input) && weir_is_named_as_snapshot(path))
        return BAD_TRACE("it is empty: no snapshot was written to it");
    if (input_left(input) >= TAR_BLOCK && memcmp(input->at + TAR_MARK_AT, "\0ustar", 6) == 0)
        return BAD_TRACE("this is a tar archive; unpack it, and give the folder");
    return WEIR_OK;
}

static weir_status begin(struct trace *trace, const char *path, bool again)
{
    WEIR_TRY(weir_input_open(&trace->input, path, again));
    WEIR_TRY(weir_decompress(&trace->input));
    WEIR_TRY(check_start(&trace->input, path));
    trace->snapshot_form = weir_snapshot_form(&trace->input);
    enum trace_kind other = weir_recording_recognise(&trace->input) ? TRACE_RECORDING : TRACE_TEXT;
    start_over(trace, trace->snapshot_form ? TRACE_SNAPSHOT : other);
    return WEIR_OK;
}

weir_status weir_trace_open(const char *path, bool again, struct trace **trace)
{
    *trace = calloc(1, sizeof **trace);
    if (!*trace)
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status = begin(*trace, path, again);
    if (status != WEIR_OK) {
        weir_trace_close(*trace);
        *trace = NULL;
    }
    return status;
}

void weir_trace_close(struct trace *trace)
{
    if (!trace)
        return;
    weir_progress_clear(&trace->progress);
    weir_validator_clear(&trace->validator);
    weir_input_close(&trace->input);
    free(trace);
}

weir_status weir_trace_rewind(struct trace *trace)
{
    start_over(trace, trace->facts.kind);
    return weir_input_rewind(&trace->input);
}

/* python/weir/_readers/events.py says what a snapshot's events have in extra. */
static weir_status read_snapshot_event(struct trace *trace, struct event *event)
{
    if (trace->snapshot_form)
        WEIR_TRY(weir_convert_snapshot(&trace->input, trace->snapshot_form, &trace->progress));
    trace->snapshot_form = NULL;
    WEIR_TRY(weir_recording_next(&trace->recording, &trace->input, &trace->facts, event));
    if (event->kind == EVENT_END)
        event->kind = EVENT_NONE;
    if (event->kind == EVENT_DEVICE)
        trace->facts.history[event->device] = (uint8_t)event->extra;
    trace->entries = event->kind == EVENT_DEVICE ? 0 : trace->entries + event->extra;
    event->extra = 0;
    return WEIR_OK;
}

static weir_status read_event(struct trace *trace, struct event *event)
{
    if (trace->facts.kind == TRACE_TEXT)
        return weir_lines_next(&trace->lines, &trace->input, event);
    if (trace->facts.kind == TRACE_SNAPSHOT)
        return read_snapshot_event(trace, event);
    return weir_recording_next(&trace->recording, &trace->input, &trace->facts, event);
}

static weir_status read_checked_event(struct trace *trace, struct event *event, struct trace_block **block)
{
    do {
        WEIR_TRY(read_event(trace, event));
        if (event->kind == EVENT_NONE)
            return WEIR_OK;
        WEIR_TRY(weir_validator_apply(&trace->validator, event, block));
    } while (event->kind == EVENT_NONE);
    return WEIR_OK;
}

weir_status weir_trace_next(struct trace *trace, struct event *event, struct trace_block **block)
{
    *block = NULL;
    if (trace->validator.change.kind && weir_validator_next_change(&trace->validator, event, block))
        return WEIR_OK;
    weir_status status = read_checked_event(trace, event, block);
    trace->facts.skipped_frees = trace->validator.skipped_frees;
    if (status != WEIR_OK || event->kind == EVENT_NONE)
        weir_progress_clear(&trace->progress);
    else if (++trace->facts.events % EVENTS_AN_UPDATE == 0)
        weir_progress_update(&trace->progress, input_offset(&trace->input), trace->input.size);
    return status;
}

const struct trace_facts *weir_trace_facts(const struct trace *trace)
{
    return &trace->facts;
}

static const struct name *find_name(const struct trace *trace, uint32_t device, uint32_t name)
{
    static const struct name none = {.text = ""};
    bool defined =
        device < TRACE_DEVICE_LIMIT && name && name <= trace->validator.devices[device].names.count;
    return defined ? &trace->validator.devices[device].names.items[name - 1] : &none;
}

const char *weir_trace_name(const struct trace *trace, uint32_t device, uint32_t name)
{
    return find_name(trace, device, name)->text;
}

uint32_t weir_trace_caller(const struct trace *trace, uint32_t device, uint32_t site)
{
    return find_name(trace, device, site)->caller;
}

bool weir_trace_in_library(const struct trace *trace, uint32_t device, uint32_t site)
{
    return find_name(trace, device, site)->library;
}

void weir_trace_blocks(const struct trace *trace, uint32_t device,
                       void (*visit)(void *context, struct trace_block *block), void *context)
{
    struct trace_block *block;
    for (uint32_t at = 0; device < TRACE_DEVICE_LIMIT &&
                          (block = weir_blocks_next(&trace->validator.devices[device].blocks, &at));)
        visit(context, block);
}

const char *weir_trace_where(struct trace *trace)
{
    trace->where[0] = '\0';
    if (trace->entries)
        snprintf(trace->where, sizeof trace->where, "entry %" PRIu64 " of device %" PRIu32,
                 trace->entries - 1, trace->recording.device);
    else if (trace->facts.kind == TRACE_SNAPSHOT && trace->recording.begun)
        snprintf(trace->where, sizeof trace->where, "the start of device %" PRIu32, trace->recording.device);
    else if (trace->lines.number)
        snprintf(trace->where, sizeof trace->where, "line %" PRIu64, trace->lines.number);
    else if (trace->recording.offset)
        snprintf(trace->where, sizeof trace->where, "byte %" PRIu64, trace->recording.offset);
    return trace->where;
}

void weir_trace_show_progress(struct trace *trace, const char *label, bool always)
{
    weir_progress_start(&trace->progress, label, always);
}

static int exit_status_of(weir_status status)
{
    switch (status) {
    case WEIR_ERROR_OUT_OF_MEMORY:
        return EXIT_OUT_OF_MEMORY;
    case WEIR_ERROR_INVALID_ARGUMENT:
    case WEIR_ERROR_INVALID_OPTION:
        return EXIT_BAD_INPUT;
    default:
        return EXIT_FAULT;
    }
}

int weir_trace_complain(const char *command, const char *path, struct trace *trace, weir_status status)
{
    if (trace)
        weir_progress_clear(&trace->progress);
    fprintf(stderr, "weir %s: ", command);
    if (path)
        fprintf(stderr, "%s: ", strcmp(path, "-") == 0 ? "standard input" : QUOTED(weir_text(path)));
    if (trace && *weir_trace_where(trace))
        fprintf(stderr, "%s: ", trace->where);
    fprintf(stderr, "%s\n", weir_last_error());
    return exit_status_of(status);
}
