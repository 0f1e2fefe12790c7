/* CUDA's legacy IPC calls, for one allocator's memory. A handle's bytes are a claim (see ipc/claim.h).
 *
 * They are made by other libraries, at any moment, also from inside an observer, whose thread holds a
 * device's lock. Those that say whether the memory is the allocator's then say that it is not. */
#ifndef WEIR_API_LEGACY_IPC_H
#define WEIR_API_LEGACY_IPC_H

#include "api/allocator.h"

/* Gives whether address is the allocator's. It notes that the program knows the range. */
bool weir_legacy_range(weir_allocator *allocator, weir_address address, struct weir_mapping *range);

/* Gives whether address is the allocator's, and only then sets *status. */
bool weir_legacy_export(weir_allocator *allocator, weir_address address, struct weir_legacy_handle *handle,
                        weir_status *status);

/* handle is Weir's. Opens on one device nest, and give the same address. */
weir_status weir_legacy_open(weir_allocator *allocator, int ordinal, const struct weir_legacy_handle *handle,
                             weir_address *address);

/* Gives whether an open gave address, and only then sets *status. The last close waits for the device. */
bool weir_legacy_close(weir_allocator *allocator, weir_address address, weir_status *status);

#endif
