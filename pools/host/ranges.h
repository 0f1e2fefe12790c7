/* Locked ranges by address, as a balanced tree that is NULL when empty. */
#ifndef WEIR_POOLS_HOST_RANGES_H
#define WEIR_POOLS_HOST_RANGES_H

#include "device/driver.h"

weir_status weir_host_ranges_add(void **tree, struct weir_locked *range);

/* It need not be there. */
void weir_host_ranges_remove(void **tree, const struct weir_locked *range);

/* The range that holds address, or NULL. */
struct weir_locked *weir_host_ranges_find(void *const *tree, const void *address);

#endif
