/* The job's steps as NCCL, which calls the profiler plug-in. They are on the communicator last named. */
#include <stdio.h>
#include <string.h>

#include "shim/profiler.h"
#include "tests/live/job.h"

extern struct profiler ncclProfiler_v5;

static void *contexts[1024], **current;
static bool capturing;

/* ID RANK RANKS [NAME] */
static void join(const char *argument)
{
    char *rest = (char *)argument;
    size_t id = number(strsep(&rest, " ")), rank = number(strsep(&rest, " ")),
           ranks = number(strsep(&rest, " "));
    current = &contexts[id];
    ncclProfiler_v5.open(current, id, &(int){0}, rest, 1, (int)ranks, (int)rank, NULL);
}

static void choose(const char *id)
{
    current = &contexts[number(id)];
}

static void leave(const char *unused)
{
    (void)unused;
    ncclProfiler_v5.close(*current);
}

static void capture(const char *on)
{
    capturing = number(on);
}

/* FUNCTION BYTES [TIMES] */
static void call(const char *argument)
{
    char *rest = (char *)argument;
    struct profiler_event event = {PROFILE_COLLECTIVE_CALL,
                                   .collective_call = {.function = strsep(&rest, " ")}};
    event.collective_call.count = number(strsep(&rest, " "));
    event.collective_call.type = "ncclInt8";
    event.collective_call.captured = capturing;
    for (size_t times = rest ? number(rest) : 1; times--;)
        ncclProfiler_v5.start(*current, &(void *){NULL}, &event);
}

/* FUNCTION BYTES PEER */
static void transfer(const char *argument)
{
    char *rest = (char *)argument;
    const char *function = strsep(&rest, " ");
    size_t bytes = number(strsep(&rest, " "));
    struct profiler_event launch = {
        PROFILE_TRANSFER_LAUNCH, .transfer_launch = {function, NULL, "ncclInt8", bytes, (int)number(rest)}};
    ncclProfiler_v5.start(
        *current, &launch.parent,
        &(struct profiler_event){PROFILE_TRANSFER_CALL,
                                 .transfer_call = {function, bytes, "ncclInt8", NULL, capturing}});
    ncclProfiler_v5.start(*current, &(void *){NULL}, &launch);
}

const struct step nccl_steps[] = {{"join", join},
                                  {"on", choose},
                                  {"leave", leave},
                                  {"capture", capture},
                                  {"call", call},
                                  {"transfer", transfer},
                                  {0}};
