#include "actor_tally.h"

#include <stdatomic.h>

_Thread_local uint64_t tally[TALLY_ITEMS];

static _Atomic uint64_t totals[TALLY_ITEMS];

void tally_flush(void)
{
    for (size_t i = 0; i < TALLY_ITEMS; i++) {
        totals[i] += tally[i];
        tally[i] = 0;
    }
}

void tally_take(uint64_t counts[TALLY_ITEMS])
{
    tally_flush();
    for (size_t i = 0; i < TALLY_ITEMS; i++)
        counts[i] = atomic_exchange(&totals[i], 0);
}

const char *tally_name(enum tally_item item)
{
#define NAME(name) #name,
    static const char *const names[] = {OPERATIONS(NAME) FEATS(NAME)};
    return names[item];
}
