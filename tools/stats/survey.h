/* Every live page of this user, read at one moment.
 *
 * Each publisher is asked for fresh figures, and the pages are read again until all have answered, for about
 * a second at most. One that is stopped, or has long been silent, is not waited for. */
#ifndef WEIR_TOOLS_STATS_SURVEY_H
#define WEIR_TOOLS_STATS_SURVEY_H

#include "live/folder.h"
#include "tools/stats/teams.h"

/* What is older than this no longer stands for the present. */
#define SURVEY_OLD (2 * LIVE_SECOND)

enum job_state {
    JOB_RUNNING,
    JOB_STOPPED, /* by a signal or a debugger */
    JOB_SILENT   /* its page is old, for some other reason */
};

/* One allocator of one process or, as a flier, its communicators. */
struct job {
    struct live_view view; /* no two jobs have the same pid and view.allocator */
    uint64_t pid;          /* as seen from here, unless it is foreign */
    bool foreign;          /* in a pid namespace that cannot be seen from here */
    enum job_state state;
};

/* A page or folder that was left out. */
struct problem {
    uint64_t pid; /* 0 if it is not known */
    char text[800];
};

enum {
    SURVEY_MOST_JOBS = 4096,
    SURVEY_MOST_PROBLEMS = 32
};

struct survey {
    uint64_t now;
    struct job *jobs; /* by rank, then pid */
    size_t job_count;
    struct job *fliers; /* likewise, and of every process */
    size_t flier_count;
    struct team *teams;
    size_t team_count;
    struct problem problems[SURVEY_MOST_PROBLEMS];
    size_t problem_count;
};

/* pid is 0 for every process. The survey is destroyed afterwards, also after a failure. */
weir_status weir_survey_take(uint64_t pid, struct survey *survey);
void weir_survey_destroy(struct survey *survey);

/* Why a live page of that process was left out, or NULL. */
const char *weir_survey_problem_of(const struct survey *survey, uint64_t pid);

/* Words why a survey found nothing of pid, and gives WEIR_ERROR_INVALID_ARGUMENT. */
weir_status weir_survey_explain(const struct survey *survey, uint64_t pid);

#endif
