#include "actor_turns.h"

#include "actor_tally.h"
#include "dice.h"
#include "sim/machine.h"

#include <semaphore.h>

/* Only the thread whose turn it is touches this, the semaphores aside. */
static struct {
    weir_sim *sim; /* NULL while no turns are taken */
    struct dice dice;
    size_t length; /* of a turn on average, in offers */
    int seats[MOST_SEATS];
    size_t count, current;
    sem_t calls[MOST_SEATS];
} turns;

static void await_turn(int seat)
{
    while (sem_wait(&turns.calls[seat]) != 0)
        ;
}

static void call_on(size_t place)
{
    turns.current = place;
    sem_post(&turns.calls[turns.seats[place]]);
}

static bool pass_turn(size_t odds)
{
    if (turns.count < 2 || !one_in(&turns.dice, odds))
        return false;
    int seat = turns.seats[turns.current];
    call_on((turns.current + 1 + roll(&turns.dice, turns.count - 1)) % turns.count);
    await_turn(seat);
    return true;
}

static void yield(bool stuck)
{
    FEAT(turns_passed_inside_waits) += pass_turn(stuck ? 1 : 4);
}

void turns_begin(weir_sim *sim, uint64_t seed, int seats)
{
    turns.sim = sim;
    sim->yield = yield;
    turns.dice = dice_from(seed);
    turns.length = roll_size(&turns.dice, 2, 7);
    turns.count = (size_t)seats;
    for (int seat = 0; seat < seats; seat++) {
        turns.seats[seat] = seat;
        sem_init(&turns.calls[seat], 0, 0);
    }
    call_on(roll(&turns.dice, turns.count));
}

void turns_take_seat(int seat)
{
    if (turns.sim)
        await_turn(seat);
}

void turns_leave_seat(void)
{
    if (!turns.sim)
        return;
    sem_destroy(&turns.calls[turns.seats[turns.current]]);
    turns.seats[turns.current] = turns.seats[--turns.count];
    if (turns.count) {
        call_on(roll(&turns.dice, turns.count));
        return;
    }
    turns.sim->yield = NULL;
    turns.sim = NULL;
}

void turns_offer(void)
{
    if (turns.sim && pass_turn(turns.length))
        FEAT(turns_passed_between_calls)++;
}
