/* Where the live view's pages lie, and which of them have an owner that is still there.
 *
 * Pages lie in a folder that is this user's and that nobody else can write. A publisher holds a POSIX write
 * lock on its page. The kernel drops that when the process ends or execs, and gives it to no child, so a page
 * that can be locked is dead, whatever has become of its pid and in whichever namespace. It is removed under
 * that lock. Closing any descriptor of a file drops the process's lock on it, so a process that has pages
 * does not walk the folder. */
#ifndef WEIR_LIVE_FOLDER_H
#define WEIR_LIVE_FOLDER_H

#include <limits.h>
#include <sys/types.h>

#include <weir/status.h>
#include <weir/types.h>

#define LIVE_FOLDER_VARIABLE "WEIR_STATS_DIR"
#define LIVE_SUFFIX ".weir-live"

/* In order of preference. */
struct live_folders {
    size_t count;
    bool chosen; /* by the variable */
    char paths[2][PATH_MAX];
};

void weir_live_folders(struct live_folders *folders);

/* Unless create is set, a folder that is not there gives a descriptor of -1 and no failure. */
weir_status weir_live_folder_open(const char *path, bool create, int *folder);

/* A page whose owner is alive or, if descriptor is -1, one that was refused, as the thread's error says. */
struct live_find {
    const char *name;
    int descriptor;
    pid_t holder; /* in this pid namespace; 0 if it cannot be seen from here */
};

/* Removes the dead pages, and visits the others unless visit is NULL. Other files are left alone. */
weir_status weir_live_folder_walk(const char *path, void (*visit)(void *context, const struct live_find *),
                                  void *context);

#endif
