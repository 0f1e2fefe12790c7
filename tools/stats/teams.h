/* NCCL's communicators, each put together from those of its ranks that have a page here, and who is late.
 *
 * All ranks call a communicator's collectives in one order, and the nth send to a peer meets that peer's nth
 * receive. So counts tell who has yet to make a call that others have made. They say nothing of the GPU, or
 * of a rank that is not seen. Pages are written at different moments, so a rank is late only if its page is a
 * second younger than the call, or it has stopped publishing. */
#ifndef WEIR_TOOLS_STATS_TEAMS_H
#define WEIR_TOOLS_STATS_TEAMS_H

#include "live/view.h"

struct job;
struct survey;

struct member {
    const struct job *job;
    const struct live_flight *flight;
    uint64_t rank; /* as its team numbers them */
    bool late;     /* for the awaited collective */
};

/* One collective. */
struct collective {
    uint64_t number;              /* 0 if there is none */
    const struct live_call *call; /* NULL if no rank remembers it */
    uint64_t at;                  /* when it was first called or, if it is forgotten, a later time */
};

/* Sends, or receives, that a peer has not launched its half of. */
struct unmatched {
    const struct member *ahead, *late;
    enum live_direction direction;
    uint64_t count;
    const struct live_lane *latest;
};

struct team {
    uint64_t id, size;
    const char *name;
    struct member *members; /* by rank */
    size_t member_count;
    bool launchers_ranks; /* they are numbered as the launcher did, and not within the communicator */
    bool captured;        /* it has calls in graphs */
    struct collective latest, awaited;
    /* The first collective that two ranks remember differently; 0 if there is none. */
    uint64_t disputed;
    const struct member *disputants[2];
    struct unmatched *unmatched;
    size_t unmatched_count;
};

/* Makes the survey's teams: all, or unless pid is 0 those of that process. */
weir_status weir_teams_gather(struct survey *survey, uint64_t pid);
void weir_teams_destroy(struct survey *survey);

/* NULL if the rank has not called it, or has forgotten. */
const struct live_call *weir_member_call(const struct member *member, uint64_t number);

/* A team in which the member's process has itself made a call that another rank is late for, or NULL. */
const struct team *weir_member_waits_in(const struct survey *survey, const struct member *member);

const char *weir_call_name(const struct live_call *call);

#endif
