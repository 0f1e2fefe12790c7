/* Threads that take turns, so that a program of several replays from its seed. Only one runs at a time. It
 * may pass the turn to another, chosen by the seed, before each call of Weir and at each pause of a wait,
 * where no lock may be held. A thread that another starts and joins runs in that one's turn. */
#ifndef WEIR_TESTS_ACTOR_TURNS_H
#define WEIR_TESTS_ACTOR_TURNS_H

#include <weir/sim.h>

#define MOST_SEATS 8

/* Lasts until each of the seats has been taken and left. Outside that, the other calls do nothing. */
void turns_begin(weir_sim *sim, uint64_t seed, int seats);

/* Returns at the seat's first turn. */
void turns_take_seat(int seat);
void turns_leave_seat(void);

void turns_offer(void);

#endif
