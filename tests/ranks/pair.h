/* Two allocators on a simulator of two devices. They stand for two processes, and talk over a real socket. */
#ifndef WEIR_TESTS_RANKS_PAIR_H
#define WEIR_TESTS_RANKS_PAIR_H

#include <weir/weir.h>

#include "tests/ranks/world.h"

extern weir_allocator *owner, *guest;
extern weir_stream near, other, far; /* two of device 0, and one of device 1 */

void pair_start(void);

/* Fails on a finding, and if a resource or a file descriptor is left. */
void pair_finish(void);

size_t open_descriptors(void);

enum source {
    FROM_COMPUTE,
    FROM_PRIVATE,
    FROM_COMM,
    SOURCE_COUNT
};

/* The owner's block on device 0, with value written and the write finished. */
void *filled_block(enum source source, size_t size, uint32_t value);

uint64_t owner_counter(weir_counter counter);

struct view {
    weir_import *import;
    void *pointer;
};

/* For a block of the owner's. The view is the guest's. */
weir_ticket ticket_for(const void *block);
struct view view_of(const void *block);

#endif
