#include "record/ring.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "record/past.h"

struct ring {
    uint32_t device;
    bool incomplete; /* the host ran out of memory */
    bool written;    /* at the latest out of memory */
    struct past past;
    char paths[RING_FILES_KEPT][PATH_MAX]; /* the latest first */
    struct record_file file;
    size_t size, count, oldest;
    struct event events[]; /* their texts come from malloc */
};

weir_status weir_ring_open(uint32_t device, uint64_t size, struct ring **opened)
{
    struct ring *ring = *opened = calloc(1, sizeof *ring + size * sizeof *ring->events);
    if (!ring)
        return WEIR_FAIL_HOST_MEMORY();
    ring->device = device;
    ring->size = size;
    weir_past_init(&ring->past);
    return WEIR_OK;
}

static void forget_events(struct ring *ring)
{
    for (size_t i = 0; i < ring->count; i++)
        free((void *)ring->events[i].text);
    ring->count = ring->oldest = 0;
    ring->incomplete = false;
    weir_past_destroy(&ring->past);
    weir_past_init(&ring->past);
}

void weir_ring_close(struct ring *ring)
{
    if (ring)
        forget_events(ring);
    free(ring);
}

static struct event *next_place(struct ring *ring)
{
    if (ring->count < ring->size)
        return &ring->events[ring->count++];
    struct event *oldest = &ring->events[ring->oldest];
    ring->incomplete |= weir_past_add(&ring->past, oldest) != WEIR_OK;
    ring->oldest = ring->oldest + 1 < ring->size ? ring->oldest + 1 : 0;
    return oldest;
}

static void add(struct ring *ring, const struct event *event)
{
    struct event *place = next_place(ring);
    *place = *event;
    place->text = event->text_length ? strndup(event->text, event->text_length) : NULL;
    ring->incomplete |= event->text_length && !place->text;
}

static uint64_t start_of(const struct ring *ring)
{
    return ring->events[ring->oldest].time;
}

static void put_earlier(void *context, struct event event)
{
    struct ring *ring = context;
    if (event.kind == EVENT_WORK)
        event.extra += start_of(ring) - event.time;
    if (event.kind == EVENT_MAP)
        event.flags &= ~(uint32_t)(MAP_MOVE | MAP_KEPT);
    event_make_earlier(&event);
    weir_file_put(&ring->file, &event);
}

static void put_events(struct ring *ring)
{
    weir_file_put(&ring->file, &(struct event){.kind = EVENT_TURN, .value = ring->device});
    weir_past_visit(&ring->past, put_earlier, ring);
    for (size_t i = 0; i < ring->count; i++) {
        struct event event = ring->events[(ring->oldest + i) % ring->size];
        event.time -= start_of(ring);
        if (!weir_past_forgot(&ring->past, &event))
            weir_file_put(&ring->file, &event);
    }
    weir_file_put(&ring->file, &(struct event){.kind = EVENT_END, .time = ring->file.time});
}

static void keep_latest_files(struct ring *ring)
{
    if (ring->paths[RING_FILES_KEPT - 1][0])
        unlink(ring->paths[RING_FILES_KEPT - 1]);
    memmove(ring->paths + 1, ring->paths, (RING_FILES_KEPT - 1) * sizeof *ring->paths);
    memcpy(ring->paths[0], ring->file.path, sizeof *ring->paths);
}

static weir_status write_out(struct ring *ring, struct ring_output *output, struct heading heading)
{
    if (ring->incomplete)
        return WEIR_FAIL_HOST_MEMORY();
    heading.ring = true;
    heading.started += start_of(ring);
    WEIR_TRY(weir_file_create(&ring->file, output->keeper, output->folder, &heading, &output->next_number));
    put_events(ring);
    weir_status status = weir_file_close(&ring->file);
    if (status == WEIR_OK)
        keep_latest_files(ring);
    else
        unlink(ring->file.path);
    return status;
}

static void note_out_of_memory(struct ring *ring, struct ring_output *output, const struct heading *heading)
{
    ring->written = write_out(ring, output, *heading) == WEIR_OK;
    if (!ring->written && !output->warned)
        weir_log(WEIR_LOG_WARNING, "the events before an out of memory are lost: %s", weir_last_error());
    output->warned |= !ring->written;
}

void weir_ring_feed(struct ring *ring, struct turn turn, struct ring_output *output,
                    const struct heading *heading)
{
    struct event event = {0};
    while (weir_event_decode(&turn.start, turn.end, event.time, &event) == DECODED) {
        if (event.kind == EVENT_DEVICE) /* the trace buffer has started afresh */
            forget_events(ring);
        if (event.kind != EVENT_TURN && event.kind != EVENT_CLOCK)
            add(ring, &event);
        if (event.kind == EVENT_OUT_OF_MEMORY)
            note_out_of_memory(ring, output, heading);
    }
}

const char *weir_ring_path(const struct ring *ring)
{
    return ring->written ? ring->paths[0] : NULL;
}
