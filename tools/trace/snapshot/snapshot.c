#include "tools/trace/snapshot/snapshot.h"

#include <inttypes.h>
#include <stdio.h>

#include "tools/trace/snapshot/unpickler.h"

static weir_status read_dump(struct snapshot *snapshot, struct input *input, struct progress *progress,
                             struct dump *dump)
{
    struct pickle pickle = {0};
    pickled root;
    uint64_t offset = 0;
    weir_status status = weir_unpickle(input, progress, &pickle, &root, &offset);
    if (status == WEIR_OK)
        status = weir_dump_read(dump, &pickle, root, &snapshot->list.texts, snapshot->failed_at);
    else
        snprintf(snapshot->failed_at, PLACE_SIZE, "byte %" PRIu64, offset);
    weir_pickle_destroy(&pickle);
    return status;
}

/* An empty snapshot is of one idle device, as an empty text trace is. */
static weir_status write_event_list(struct event_list *list, struct dump *dump)
{
    for (size_t i = 0; i < TRACE_DEVICE_LIMIT; i++)
        if (dump->devices[i].entries.count || dump->devices[i].segments.count)
            WEIR_TRY(weir_event_list_add_device(list, dump, (uint16_t)i));
    return list->events.count ? WEIR_OK : weir_event_list_add_device(list, dump, 0);
}

weir_status weir_snapshot_load(struct snapshot *snapshot, struct input *input, struct progress *progress)
{
    struct dump dump = {0};
    weir_snapshot_destroy(snapshot);
    weir_status status = read_dump(snapshot, input, progress, &dump);
    if (status == WEIR_OK)
        status = write_event_list(&snapshot->list, &dump);
    snapshot->started = 1000 * dump.started;
    snapshot->loaded = status == WEIR_OK;
    weir_dump_destroy(&dump);
    return status;
}

void weir_snapshot_next(struct snapshot *snapshot, struct event *event)
{
    if (snapshot->next == snapshot->list.events.count) {
        *event = (struct event){.kind = EVENT_NONE};
        return;
    }
    const struct packed_event *packed = &snapshot->list.events.items[snapshot->next++];
    *event = (struct event){.kind = packed->kind,
                            .device = packed->device,
                            .time = packed->time,
                            .id = packed->id,
                            .size = packed->size,
                            .value = packed->value,
                            .stream = packed->stream,
                            .pool = packed->pool,
                            .tag = packed->tag,
                            .site = packed->site,
                            .flags = packed->flags};
    if (packed->kind == EVENT_NAME || packed->kind == EVENT_OUT_OF_MEMORY) {
        event->text = texts_get(&snapshot->list.texts, (uint32_t)packed->value);
        event->text_length = (uint32_t)strlen(event->text);
        event->value = 0;
    }
}

void weir_snapshot_where(const struct snapshot *snapshot, char place[PLACE_SIZE])
{
    const struct packed_event *packed =
        snapshot->next ? &snapshot->list.events.items[snapshot->next - 1] : NULL;
    if (!packed)
        snprintf(place, PLACE_SIZE, "%s", snapshot->failed_at);
    else if (packed->entry)
        snprintf(place, PLACE_SIZE, ENTRY_PLACE, (size_t)packed->entry - 1, (size_t)packed->device);
    else
        snprintf(place, PLACE_SIZE, "the start of device %d", packed->device);
}

void weir_snapshot_destroy(struct snapshot *snapshot)
{
    free(snapshot->list.events.items);
    weir_texts_destroy(&snapshot->list.texts);
    *snapshot = (struct snapshot){0};
}
