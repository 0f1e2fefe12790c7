/* Finds the smallest card on which a trace fits.
 *
 * A pass on a card with room to spare gives both ends of the search: no card under the peak of live bytes can
 * do, and one as large as the peak in use probably can. Each later pass halves that range, and one that runs
 * out of memory stops early. The card that it names has been tried. */
#ifndef WEIR_TOOLS_REPLAY_SMALLEST_H
#define WEIR_TOOLS_REPLAY_SMALLEST_H

#include "tools/replay/pass.h"

/* If no card will do, the answer is out of memory. */
weir_status weir_replay_smallest(struct reading *reading, const struct question *question,
                                 struct answer *answer);

#endif
