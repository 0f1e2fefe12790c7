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
        status = weir_dump_read(dump, &pickle, root, &snapshot->script.texts, snapshot->failed_at);
    else
        snprintf(snapshot->failed_at, PLACE_SIZE, "byte %" PRIu64, offset);
    weir_pickle_destroy(&pickle);
    return status;
}

/* An empty snapshot is of one idle device, as an empty text trace is. */
static weir_status write_script(struct script *script, struct dump *dump)
{
    for (size_t i = 0; i < TRACE_DEVICE_LIMIT; i++)
        if (dump->devices[i].entries.count || dump->devices[i].segments.count)
            WEIR_TRY(weir_script_add_device(script, dump, (uint16_t)i));
    return script->cues.count ? WEIR_OK : weir_script_add_device(script, dump, 0);
}

weir_status weir_snapshot_load(struct snapshot *snapshot, struct input *input, struct progress *progress)
{
    struct dump dump = {0};
    weir_snapshot_destroy(snapshot);
    weir_status status = read_dump(snapshot, input, progress, &dump);
    if (status == WEIR_OK)
        status = write_script(&snapshot->script, &dump);
    snapshot->started = 1000 * dump.started;
    snapshot->loaded = status == WEIR_OK;
    weir_dump_destroy(&dump);
    return status;
}

void weir_snapshot_next(struct snapshot *snapshot, struct event *event)
{
    if (snapshot->next == snapshot->script.cues.count) {
        *event = (struct event){.kind = EVENT_NONE};
        return;
    }
    const struct cue *cue = &snapshot->script.cues.items[snapshot->next++];
    *event = (struct event){.kind = cue->kind,
                            .device = cue->device,
                            .time = cue->time,
                            .id = cue->id,
                            .size = cue->size,
                            .value = cue->value,
                            .stream = cue->stream,
                            .pool = cue->pool,
                            .tag = cue->tag,
                            .site = cue->site,
                            .flags = cue->flags};
    if (cue->kind == EVENT_NAME || cue->kind == EVENT_OUT_OF_MEMORY) {
        event->text = texts_get(&snapshot->script.texts, (uint32_t)cue->value);
        event->text_length = (uint32_t)strlen(event->text);
        event->value = 0;
    }
}

void weir_snapshot_where(const struct snapshot *snapshot, char place[PLACE_SIZE])
{
    const struct cue *cue = snapshot->next ? &snapshot->script.cues.items[snapshot->next - 1] : NULL;
    if (!cue)
        snprintf(place, PLACE_SIZE, "%s", snapshot->failed_at);
    else if (cue->entry)
        snprintf(place, PLACE_SIZE, ENTRY_PLACE, (size_t)cue->entry - 1, (size_t)cue->device);
    else
        snprintf(place, PLACE_SIZE, "the start of device %d", cue->device);
}

void weir_snapshot_destroy(struct snapshot *snapshot)
{
    free(snapshot->script.cues.items);
    weir_texts_destroy(&snapshot->script.texts);
    *snapshot = (struct snapshot){0};
}
