#include "base/board.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "base/thread.h"

enum {
    SEATS = 256,
    FIRST_SLOTS = 512,
    MOST_SLOTS = 1 << 20, /* only those that have been used take memory */
    REST_NS = 50000000,
    NAP_NS = 50000,
    PATIENCE_MS = 2000
};

struct seat {
    pthread_mutex_t life;
    _Atomic uint32_t caught_up;
    atomic_bool late;
};

struct shared {
    pthread_mutex_t life;
    _Atomic uint32_t withdrawals;
    struct seat seats[SEATS];
    board_slot slots[MOST_SLOTS];
};

struct board {
    struct shared *shared;
    pthread_mutex_t lock;
    size_t slots, next, found; /* that are searched; and those that were free in this round */
    _Atomic uint64_t last_tag;
};

static struct board *map_board(int descriptor)
{
    int flags = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    struct board *board = malloc(sizeof *board);
    if (!board)
        return NULL;
    *board = (struct board){.lock = PTHREAD_MUTEX_INITIALIZER, .slots = FIRST_SLOTS};
    board->shared = mmap(NULL, sizeof *board->shared, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    if (board->shared != MAP_FAILED) {
        (void)madvise(board->shared, sizeof *board->shared, MADV_DONTDUMP);
        return board;
    }
    free(board);
    return NULL;
}

void weir_board_close(struct board *board)
{
    if (board)
        munmap(board->shared, sizeof *board->shared);
    free(board);
}

static bool init_life(pthread_mutex_t *life)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    bool made = pthread_mutex_init(life, &attributes) == 0;
    pthread_mutexattr_destroy(&attributes);
    return made;
}

/* The kernel takes a dead owner's id out of the word. Trying the lock instead would take it. */
static bool is_held(const pthread_mutex_t *life)
{
    return __atomic_load_n(&life->__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_TID_MASK;
}

static bool bring_to_life(struct shared *shared)
{
    for (size_t i = 0; i < SEATS; i++)
        if (!init_life(&shared->seats[i].life))
            return false;
    return init_life(&shared->life) && pthread_mutex_trylock(&shared->life) == 0;
}

weir_status weir_board_create(struct board **board, int *descriptor)
{
    *descriptor = memfd_create("weir-board", MFD_CLOEXEC);
    bool sized = *descriptor >= 0 && ftruncate(*descriptor, sizeof(struct shared)) == 0;
    *board = map_board(sized ? *descriptor : -1);
    if (*board && sized && bring_to_life((*board)->shared))
        return WEIR_OK;
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
    return *board ? WEIR_OK : WEIR_FAIL_HOST_MEMORY();
}

void weir_board_wake(struct board *board)
{
    syscall(SYS_futex, &board->shared->withdrawals, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void announce(struct board *board)
{
    board->shared->withdrawals++;
    weir_board_wake(board);
}

void weir_board_retire(struct board *board)
{
    if (weir_board_is_alive(board) && pthread_mutex_unlock(&board->shared->life) == 0)
        announce(board);
}

/* Next fit. The round is doubled when less than half of it was free, so a search takes two steps on average.
 */
static board_slot *find_slot(struct board *board)
{
    for (size_t steps = 0; steps <= 2 * (size_t)MOST_SLOTS; steps++) {
        if (board->next == board->slots) {
            if (2 * board->found < board->slots && board->slots < MOST_SLOTS)
                board->slots *= 2;
            else
                board->next = 0;
            board->found = 0;
        }
        board_slot *slot = &board->shared->slots[board->next++];
        if (!*slot) {
            board->found++;
            return slot;
        }
    }
    return NULL;
}

weir_status weir_board_post(struct board *board, uint64_t tag, board_slot **slot)
{
    pthread_mutex_lock(&board->lock);
    *slot = find_slot(board);
    if (*slot)
        **slot = tag;
    pthread_mutex_unlock(&board->lock);
    if (!*slot)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "%d blocks and pages are exported, which is the most",
                         MOST_SLOTS);
    return WEIR_OK;
}

struct notice weir_board_notice(const struct board *board, const board_slot *slot)
{
    return (struct notice){*slot, (uint64_t)(slot - board->shared->slots)};
}

weir_status weir_posting_add(struct posting *posting, struct board *board)
{
    posting->board = board;
    return posting->slot ? WEIR_OK : weir_board_post(board, ++board->last_tag, &posting->slot);
}

void weir_posting_withdraw(struct posting *posting)
{
    if (!posting->slot)
        return;
    *posting->slot = 0;
    posting->slot = NULL;
    announce(posting->board);
}

uint32_t weir_board_withdrawals(const struct board *board)
{
    return board->shared->withdrawals;
}

static int64_t milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static bool lags(const struct seat *seat, uint32_t withdrawals)
{
    return is_held(&seat->life) && !seat->late && (int32_t)(withdrawals - seat->caught_up) > 0;
}

void weir_board_await_importers(struct board *board, uint32_t withdrawals)
{
    int64_t deadline = milliseconds() + PATIENCE_MS;
    for (struct seat *seat = board->shared->seats; seat < board->shared->seats + SEATS; seat++) {
        while (lags(seat, withdrawals)) {
            if (milliseconds() < deadline)
                weir_nap(NAP_NS);
            else
                seat->late = true;
        }
    }
}

struct board *weir_board_open(int descriptor)
{
    struct stat file;
    if (fstat(descriptor, &file) != 0 || file.st_size != sizeof(struct shared))
        return NULL;
    struct board *board = map_board(descriptor);
    if (board && weir_board_is_alive(board))
        return board;
    weir_board_close(board);
    return NULL;
}

bool weir_board_is_alive(const struct board *board)
{
    return is_held(&board->shared->life);
}

bool weir_board_shows(const struct board *board, struct notice notice)
{
    return notice.tag && notice.slot < MOST_SLOTS && board->shared->slots[notice.slot] == notice.tag &&
           weir_board_is_alive(board);
}

struct seat *weir_seat_take(struct board *board)
{
    for (struct seat *seat = board->shared->seats; seat < board->shared->seats + SEATS; seat++) {
        int error = pthread_mutex_trylock(&seat->life);
        if (error == 0 || (error == EOWNERDEAD && pthread_mutex_consistent(&seat->life) == 0)) {
            seat->caught_up = board->shared->withdrawals;
            seat->late = false;
            return seat;
        }
    }
    return NULL;
}

void weir_seat_leave(struct seat *seat)
{
    pthread_mutex_unlock(&seat->life);
}

void weir_seat_rest(struct board *board, struct seat *seat, uint32_t withdrawals)
{
    seat->caught_up = withdrawals;
    seat->late = false;
    syscall(SYS_futex, &board->shared->withdrawals, FUTEX_WAIT, withdrawals,
            &(struct timespec){.tv_nsec = REST_NS}, NULL, 0);
}
