/* Replacing a registered pool's idle segments with one. Its size is the pool's bound or, if the latest calls
 * would not have fitted in that, the first larger one in which they would. */
#ifndef WEIR_POOLS_COMM_CONSOLIDATION_H
#define WEIR_POOLS_COMM_CONSOLIDATION_H

#include "pools/comm/pool.h"

/* Does nothing unless that one is smaller than they are. */
weir_status weir_comm_pool_consolidate(weir_comm_pool *pool);

/* Fails on a rank on which it has not, and says how to go on. */
weir_status weir_consolidation_finished(const weir_comm_pool *pool);

#endif
