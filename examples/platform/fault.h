/* A machine's first fault. Any thread may set or read it, with no lock. */
#ifndef WEIR_EXAMPLES_FAULT_H
#define WEIR_EXAMPLES_FAULT_H

#include "machine.h"

#include <stdatomic.h>

/* All zeroes means no fault. */
struct fault {
    atomic_bool claimed;
    atomic_bool written;
    char text[MACHINE_TEXT_SIZE];
};

/* Does nothing if there is a fault already. */
__attribute__((format(printf, 2, 3))) void fault_set(struct fault *fault, const char *format, ...);

/* NULL if there is no fault. */
const char *fault_text(struct fault *fault);

#endif
