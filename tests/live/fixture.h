/* Runs jobs (job.c) as child processes, with their pages in a folder of the test's own. They, weir stats
 * and the test share a driven clock (clock.h), which weir_live_sleep makes pass. */
#ifndef WEIR_TESTS_LIVE_FIXTURE_H
#define WEIR_TESTS_LIVE_FIXTURE_H

#include <stdio.h>
#include <sys/types.h>

#include "base/bytes.h"
#include "tests/tools/command.h"

#define LIVE_SUITE(name) TestSuite(name, .init = make_folder, .fini = remove_folder, .timeout = 300)

/* WEIR_STATS_DIR is its subfolder "pages", which is not made. */
extern char scratch[];

void make_folder(void);
void remove_folder(void);

struct child {
    pid_t pid;
    FILE *to, *from;
};

/* argument is "real", or any other word for a job that is known to be simulated. */
struct child start_job(const char *argument);

/* Has the job carry out steps, separated by newlines, and gives its answer to the last. */
const char *tell(struct child *job, const char *steps);

/* Ends the job's input, and expects it to exit with status 0. */
void end_job(struct child *job);
void kill_job(struct child *job);
void stop_job(const struct child *job);

/* Runs weir stats --json, again and again if need be, until it prints these words. Four seconds of
 * the driven clock may pass. */
const struct outcome *look_for(const char *words);

/* A number of the first device's pool, or of the first object that has it. */
uint64_t pool_member(const struct outcome *outcome, const char *pool, const char *name);
double real_member(const struct outcome *outcome, const char *name);

size_t count_of(const char *text, const char *words);
size_t count_pages(void);

#endif
