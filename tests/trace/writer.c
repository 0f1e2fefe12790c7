#include "tests/trace/writer.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "stats/codec.h"

static void require(bool done)
{
    if (!done) {
        perror("cannot write the recording");
        abort();
    }
}

struct writer writer_open(const char *path)
{
    struct writer writer = {.file = fopen(path, "wb")};
    require(writer.file && fprintf(writer.file, "%s%c", TRACE_MAGIC, TRACE_VERSION) > 0);
    return writer;
}

static void put_record(struct writer *writer, const struct event *event)
{
    uint8_t bytes[RECORD_LIMIT];
    size_t length = (size_t)(weir_event_encode(event, writer->time, bytes) - bytes);
    require(fwrite(bytes, 1, length, writer->file) == length);
    writer->time = event->time;
}

void writer_put(struct writer *writer, struct event event)
{
    if (event.kind != EVENT_FACT && (!writer->in_turn || event.device != writer->device)) {
        *writer = (struct writer){.file = writer->file, .device = event.device, .in_turn = true};
        put_record(writer, &(struct event){.kind = EVENT_TURN, .value = event.device});
    }
    if (event.text && !event.text_length)
        event.text_length = (uint32_t)strnlen(event.text, EVENT_TEXT_LIMIT);
    event.time = max_u64(event.time, writer->time);
    put_record(writer, &event);
}

void writer_close(struct writer *writer, bool in_good_order)
{
    if (in_good_order)
        WRITE_EVENT(writer, .kind = EVENT_END, .device = writer->device);
    require(fclose(writer->file) == 0);
}

void write_recording(const char *path, const struct event *events, size_t count)
{
    struct writer writer = writer_open(path);
    for (size_t i = 0; i < count; i++)
        writer_put(&writer, events[i]);
    writer_close(&writer, true);
}
