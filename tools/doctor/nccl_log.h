/* Tallies an NCCL debug log, process by process.
 *
 * A record is "HOST:PID:TID [DEVICE] NCCL INFO message", or the same with "FILE:LINE NCCL WARN". It is found
 * by its marker, so any prefix may come before it, and several may share a line. Messages are matched from
 * their start. The log is read once through a fixed buffer; memory grows only with the number of processes.
 */
#ifndef WEIR_TOOLS_DOCTOR_NCCL_LOG_H
#define WEIR_TOOLS_DOCTOR_NCCL_LOG_H

#include <weir/status.h>
#include <weir/types.h>

#include "tools/doctor/paths.h"

enum log_event {
    EVENT_USED,                                     /* one for each path */
    EVENT_FELL_BACK = EVENT_USED + (int)PATH_COUNT, /* likewise */
    EVENT_REGISTERED = EVENT_FELL_BACK + (int)PATH_COUNT,
    EVENT_REGISTRATION_SKIPPED,
    EVENT_NVLS_ALGORITHM,
    EVENT_OTHER_ALGORITHM,
    EVENT_MULTICAST,
    EVENT_NO_MULTICAST,
    EVENT_NO_WINDOWS,
    EVENT_SOCKETS,
    EVENT_COUNT
};

#define EVENT_USED_ON(path) (EVENT_USED + (int)(path))
#define EVENT_FELL_BACK_ON(path) (EVENT_FELL_BACK + (int)(path))

enum {
    MOST_RANKS_A_PROCESS = 16
};

struct log_process {
    char host[256];
    uint64_t pid;
    int version;                          /* 0 if it did not log one */
    uint64_t world;                       /* the size of its largest communicator; 0 if it logged none */
    uint64_t ranks[MOST_RANKS_A_PROCESS]; /* its own, in communicators of that size */
    size_t rank_count;
    bool leads;     /* it is rank 0 of some communicator */
    bool shows_reg; /* it logged a line of the REG subsystem */
    uint64_t info_lines, warnings, events[EVENT_COUNT];
    char first_warning[256];
};

struct nccl_log {
    const char *path;
    bool compressed;
    int version; /* the first that it names, if any */
    size_t process_count;
    struct log_process **processes; /* by host, rank and process id */
};

/* "-" is standard input. The log is to be destroyed even after a failure. */
weir_status weir_nccl_log_read(const char *path, struct nccl_log *log);
void weir_nccl_log_destroy(struct nccl_log *log);

#endif
