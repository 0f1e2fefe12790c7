#include "device/host_pages.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/thread.h"

enum {
    MOST_THREADS = 8,
    ADVICE_COLLAPSE = 25 /* MADV_COLLAPSE, of Linux 6.1 */
};

/* What a thread takes at a time. */
#define SLICE (4 * HOST_HUGE_PAGE)

struct filling {
    char *memory;
    size_t size;
    atomic_size_t taken;
};

static void touch(volatile char *memory, size_t size, size_t stride)
{
    for (size_t offset = 0; offset < size; offset += stride)
        memory[offset] = 0;
}

/* By default a fault in shared memory brings no huge page. A collapse does, where one page is present. */
static void *fill(void *context)
{
    struct filling *filling = context;
    for (size_t start; (start = atomic_fetch_add(&filling->taken, SLICE)) < filling->size;) {
        char *slice = filling->memory + start;
        size_t size = min_u64(SLICE, filling->size - start);
        touch(slice, size, HOST_HUGE_PAGE);
        (void)madvise(slice, size, ADVICE_COLLAPSE);
        touch(slice, size, (size_t)getpagesize());
    }
    return NULL;
}

static size_t threads_for(size_t size)
{
    cpu_set_t allowed;
    size_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed) : 1;
    return min_u64(min_u64(cores, MOST_THREADS), size / SLICE);
}

/* The caller works too, so a thread that cannot start costs only time. */
static void fill_together(struct filling *filling)
{
    pthread_t helpers[MOST_THREADS];
    size_t started = 0, wanted = threads_for(filling->size);
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    while (started + 1 < wanted && weir_thread_start(&helpers[started], fill, filling) == WEIR_OK)
        started++;
    fill(filling);
    while (started)
        pthread_join(helpers[--started], NULL);
    pthread_setcancelstate(state, NULL);
}

/* Addresses without memory, from the start of a huge page. */
static char *reserve_aligned(size_t size)
{
    char *wide = mmap(NULL, size + HOST_HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (wide == MAP_FAILED)
        return NULL;
    size_t head = round_up((uintptr_t)wide, HOST_HUGE_PAGE) - (uintptr_t)wide;
    if (head)
        munmap(wide, head);
    munmap(wide + head + size, HOST_HUGE_PAGE - head);
    return wide + head;
}

void *weir_host_pages_map(size_t size)
{
    char *memory = reserve_aligned(round_up(size, (size_t)getpagesize()));
    if (!memory)
        return NULL;
    if (mmap(memory, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != memory) {
        munmap(memory, size);
        return NULL;
    }
    (void)madvise(memory, size, MADV_HUGEPAGE);
    fill_together(&(struct filling){.memory = memory, .size = size});
    return memory;
}
