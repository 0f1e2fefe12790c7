#include "debug/leaks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "base/log.h"
#include "pools/block.h"

enum {
    LOCK_TRIES = 5000,
    NAP_NS = 1000000
};

/* Blocks of one tag. */
struct leak {
    weir_label tag;
    uint64_t blocks, bytes;
    uint64_t largest;
    weir_address address; /* of that one */
};

static bool lock_soon(struct device *device)
{
    for (int i = 0; i < LOCK_TRIES; i++) {
        if (device_try_lock(device))
            return true;
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    }
    return false;
}

/* One for each block, or NULL. */
static struct leak *gather(struct device *device, size_t *count)
{
    if (!lock_soon(device))
        return NULL;
    struct leak *leaks = calloc(device_total(device, WEIR_GAUGE_LIVE_BLOCKS) + 1, sizeof *leaks);
    *count = 0;
    for (const struct block *block = NULL; leaks && (block = weir_block_next(device, block));)
        leaks[(*count)++] =
            (struct leak){block->labels.tag, 1, block->requested, block->requested, block->address};
    device_unlock(device);
    return leaks;
}

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int by_bytes(const void *left, const void *right)
{
    const struct leak *a = left, *b = right;
    return a->bytes != b->bytes ? compare(b->bytes, a->bytes) : compare(a->address, b->address);
}

static int by_tag(const void *left, const void *right)
{
    const struct leak *a = left, *b = right;
    return a->tag != b->tag ? compare(a->tag, b->tag) : by_bytes(a, b);
}

/* Leaves one for each tag, the largest first, and gives their number. */
static size_t merge(struct leak *leaks, size_t count)
{
    size_t tags = 0;
    qsort(leaks, count, sizeof *leaks, by_tag);
    for (size_t i = 0; i < count; i++) {
        if (tags && leaks[tags - 1].tag == leaks[i].tag) {
            leaks[tags - 1].blocks++;
            leaks[tags - 1].bytes += leaks[i].bytes;
        } else {
            leaks[tags++] = leaks[i];
        }
    }
    qsort(leaks, tags, sizeof *leaks, by_bytes);
    return tags;
}

static void warn_of(const struct leak *leak, int ordinal, const char *when)
{
    weir_log(WEIR_LOG_WARNING,
             "leak on device %d at %s: %s in %" PRIu64 " block%s %s%s; the largest has %s at %#" PRIx64,
             ordinal, when, BYTES_TEXT(leak->bytes), leak->blocks, leak->blocks == 1 ? "" : "s",
             leak->tag ? "tagged " : "with no tag", leak->tag ? QUOTED(weir_label_text(leak->tag)) : "",
             BYTES_TEXT(leak->largest), leak->address);
}

static void list_leaks(struct device *device, const char *when)
{
    size_t count;
    struct leak *leaks = gather(device, &count);
    if (!leaks) {
        weir_log(WEIR_LOG_WARNING,
                 "cannot list the leaks on device %d: another thread is stuck in Weir, or the host is out of "
                 "memory",
                 device->ordinal);
        return;
    }
    count = merge(leaks, count);
    for (size_t i = 0; i < count; i++)
        warn_of(&leaks[i], device->ordinal, when);
    free(leaks);
}

static void list_at_exit(void *device)
{
    list_leaks(device, "exit");
}

void weir_leaks_watch(struct exit_task *task, struct device *device)
{
    if (!device->options.debug_leaks)
        return;
    *task = (struct exit_task){.run = list_at_exit, .context = device};
    weir_exit_add(task);
}

void weir_leaks_end(struct exit_task *task)
{
    if (!task->run)
        return;
    weir_exit_remove(task);
    list_leaks(task->context, "weir_destroy");
}
