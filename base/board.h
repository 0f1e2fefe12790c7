/* Shared memory in which an exporter shows which of its exported blocks and pages still stand, so that an
 * importer can trust a mapping that it has kept without asking, and learns when to let it go.
 *
 * Each has a slot, which holds its tag until the block is freed, or the page leaves its address. A page's
 * withdrawal is also counted, and wakes the importers. Each of those has a seat, where it says up to which
 * count it has caught up. The exporter and each seat have a robust mutex that one thread holds for good: the
 * kernel marks it when the process dies, so one load tells whether that is still there.
 *
 * A lock of the board's own guards the search for a free slot. All else is atomic. */
#ifndef WEIR_BASE_BOARD_H
#define WEIR_BASE_BOARD_H

#include <stdatomic.h>
#include <stdbool.h>

#include <weir/status.h>
#include <weir/types.h>

struct board;
struct seat;
typedef _Atomic uint64_t board_slot;

/* What an importer is told of a block or a page. With tag 0 it never stands. */
struct notice {
    uint64_t tag;
    uint64_t slot;
};

/* A page's place on a board. Zeroed, it has none. */
struct posting {
    struct board *board;
    board_slot *slot;
};

/* The exporter's side. *descriptor is -1 if the board cannot be shared; importers then keep nothing. The
 * thread that creates it keeps it alive, until that thread ends or retires it. */
weir_status weir_board_create(struct board **board, int *descriptor);
void weir_board_retire(struct board *board);

/* tag is not 0. A block is withdrawn by storing 0 in its slot. */
weir_status weir_board_post(struct board *board, uint64_t tag, board_slot **slot);
struct notice weir_board_notice(const struct board *board, const board_slot *slot);

/* Both do nothing if it has been done. */
weir_status weir_posting_add(struct posting *posting, struct board *board);
void weir_posting_withdraw(struct posting *posting);

uint32_t weir_board_withdrawals(const struct board *board);

/* Waits until the importers have caught up with that count. One that takes two seconds is passed over, then
 * and until it moves again. */
void weir_board_await_importers(struct board *board, uint32_t withdrawals);

/* The importer's side. Gives NULL if the descriptor is not a living board's. */
struct board *weir_board_open(int descriptor);

bool weir_board_is_alive(const struct board *board);
bool weir_board_shows(const struct board *board, struct notice notice);

/* Gives NULL if all are taken. A seat is the calling thread's, until that ends or leaves it. */
struct seat *weir_seat_take(struct board *board);
void weir_seat_leave(struct seat *seat);

/* Says that the importer has caught up with that count, and sleeps until it changes, or for 50 ms. */
void weir_seat_rest(struct board *board, struct seat *seat, uint32_t withdrawals);

/* Ends the seats' rests early. */
void weir_board_wake(struct board *board);

/* For either side. NULL is accepted. */
void weir_board_close(struct board *board);

#endif
