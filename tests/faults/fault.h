/* One run's fault: the n-th call of some kind fails, once or from then on. Only calls made between fault_arm
 * and fault_disarm count, and those of the library's own threads. */
#ifndef WEIR_TESTS_FAULTS_FAULT_H
#define WEIR_TESTS_FAULTS_FAULT_H

#include "libc.h"
#include "tests/behaviour/check.h"

struct fault_kind {
    const char *name;
    const char *cause;      /* words that the error must have */
    weir_status status;     /* that the simulator gives, or that the library must; WEIR_OK for any */
    enum resource resource; /* or, with NO_RESOURCE, a call of the simulator's: */
    const char *call;       /* NULL for any */
};

struct fault {
    const struct fault_kind *kind; /* NULL for none */
    uint64_t skip;
    bool lasting;
};

void fault_plan(struct fault fault);
enum resource fault_resource(void);

/* Bracket a call of the library. fault_disarm says whether anything was failed meanwhile. */
void fault_arm(void);
void fault_arm_lifted(void);
bool fault_disarm(void);

/* How many calls have been failed in this run. */
uint64_t fault_count(void);

#endif
