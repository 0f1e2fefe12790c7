/* What the library takes from the C library: memory, threads and descriptors. The linker sends those calls
 * here, where they are counted, entered in a ledger, and failed by plan.
 *
 * A call is the library's if it comes from one of the library's threads, or from the test's between
 * libc_enter and libc_leave, and the simulator's lock is not held. */
#ifndef WEIR_TESTS_FAULTS_LIBC_H
#define WEIR_TESTS_FAULTS_LIBC_H

#include <stdbool.h>
#include <stdint.h>

enum resource {
    NO_RESOURCE,
    MEMORY, /* and threads */
    DESCRIPTORS
};

/* Starts an empty ledger. Of the calls for resource, skip succeed and then count fail. */
void libc_plan(enum resource resource, uint64_t skip, uint64_t count);

/* Bracket a call of the library. Unless failing is set, the plan is suspended meanwhile. A call that asks the
 * simulator without end fails a check. */
void libc_enter(bool failing);
void libc_leave(void);

uint64_t libc_failures(void);

/* Everything taken since the plan must have been given back. */
void libc_check_ledger(void);

/* Excuses the memory now in the ledger, which is meant to last as long as the process. */
void libc_excuse_memory(void);

#endif
