#include "tests/live/clock.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "live/view.h"

#define FIRST_READING (1000 * LIVE_SECOND)

static struct driven_clock *shared;

static void map_clock(void)
{
    const char *path = getenv(CLOCK_VARIABLE);
    if (!path)
        return;
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || (lseek(file, 0, SEEK_END) == 0 && ftruncate(file, sizeof *shared) != 0))
        abort();
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED)
        abort();
    close(file);
    atomic_compare_exchange_strong(&shared->now, &(uint64_t){0}, FIRST_READING);
}

struct driven_clock *driven_clock(void)
{
    static pthread_once_t mapped = PTHREAD_ONCE_INIT;
    pthread_once(&mapped, map_clock);
    return shared;
}

uint64_t machine_now(void) __asm__("__real_weir_live_now");
uint64_t driven_now(void) __asm__("__wrap_weir_live_now");

/* No two readings are the same, since a publisher tells requests apart by their time. */
uint64_t driven_now(void)
{
    return driven_clock() ? ++shared->now : machine_now();
}
