/* A folder of traces that a test writes, and the report on it. */
#ifndef WEIR_TESTS_REPORT_SCRATCH_H
#define WEIR_TESTS_REPORT_SCRATCH_H

#include "base/bytes.h"
#include "tests/tools/command.h"
#include "tests/trace/writer.h"

#define MS ((uint64_t)1000000)

/* A suite's init and fini. The folder is the test's working folder, and $SCRATCH in a script. */
void scratch_make(void);
void scratch_remove(void);

/* Runs weir report there, and expects status 0. Wrapped lines are joined, and runs of blanks become one. */
const struct outcome *report(const char *arguments);

void expect_not_in(const char *output, const char *words);

/* Begins the recording NAME.weir, on a card of 16 GiB, with streams 1 and 2 and communication pool 1. */
struct writer begin_recording(const char *name, int rank);

/* Gives number. */
uint32_t define_name(struct writer *writer, uint32_t number, const char *text);

#endif
