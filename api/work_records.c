/* Reading the records of work. Nothing here takes a lock or calls CUDA. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <weir/work.h>

#include "api/allocator.h"
#include "base/descriptor.h"
#include "base/text.h"

weir_status weir_work_visit(weir_allocator *allocator, int device, weir_work_visitor visitor, void *context)
{
    struct device *started;
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(visitor);
    WEIR_TRY(weir_allocator_peek(allocator, device, &started));
    if (!started)
        return WEIR_OK;
    return weir_slots_visit(&started->works.slots, started->driver->now(started->driver), visitor, context);
}

struct dump {
    int descriptor, device;
    int error; /* the first errno */
};

/* Unlike dprintf, it takes no memory, and so no lock of malloc's. */
__attribute__((format(printf, 2, 3))) static void put_line(struct dump *dump, const char *format, ...)
{
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (!dump->error)
        dump->error = weir_descriptor_write(dump->descriptor, line, strlen(line));
}

static void dump_record(void *context, const weir_work_record *record)
{
    static const char *const states[] = {"begun", "enqueued", "untracked", "captured", "completed", "failed"};
    struct dump *dump = context;
    char state[32], duration[32] = "-";
    bool failed = record->state == WEIR_WORK_FAILED;
    snprintf(state, sizeof state, "%s%s%s", states[record->state], failed ? ": " : "",
             failed ? weir_failure_text(record->failure) : "");
    if (record->duration_ns)
        snprintf(duration, sizeof duration, "%.3f", (double)record->duration_ns / 1e6);
    put_line(dump, "%6d %10" PRIu64 " %14" PRIu64 " %12.3f %12s  %-20s  %s\n", dump->device, record->sequence,
             record->bytes, (double)record->age_ns / 1e6, duration, state, QUOTED(weir_text(record->name)));
}

weir_status weir_work_dump(weir_allocator *allocator, int descriptor)
{
    struct dump dump = {.descriptor = descriptor};
    REQUIRE_ARGUMENT(allocator);
    put_line(&dump, "%6s %10s %14s %12s %12s  %-20s  %s\n", "device", "sequence", "bytes", "age ms",
             "duration ms", "state", "name");
    for (; dump.device < allocator->device_count && !dump.error; dump.device++)
        WEIR_TRY(weir_work_visit(allocator, dump.device, dump_record, &dump));
    if (dump.error)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "cannot write to file descriptor %d: %s", descriptor,
                         strerror(dump.error));
    return WEIR_OK;
}
