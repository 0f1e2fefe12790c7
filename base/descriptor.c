#include "base/descriptor.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/sanitizers.h"

/* close_range came with Linux 5.9, and older headers lack it. */
enum {
    CLOSE_RANGE_CALL = 436,
    UNSHARE_FIRST = 2
};

/* TSan takes equal numbers in two tables for one descriptor, so it does not watch such a thread. */
static _Thread_local bool apart;

static void stand_apart(void)
{
    if (!apart)
        HIDE_ACCESSES_FROM_TSAN();
    apart = true;
}

void weir_descriptors_done(void)
{
    if (apart)
        SHOW_ACCESSES_TO_TSAN();
    apart = false;
}

static bool unshare_and_close_from(unsigned first)
{
    return syscall(CLOSE_RANGE_CALL, first, UINT_MAX, UNSHARE_FIRST) == 0;
}

static bool close_listed(void)
{
    DIR *listing = opendir("/proc/thread-self/fd");
    if (!listing)
        return false;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        int descriptor = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && descriptor != dirfd(listing))
            close(descriptor);
    }
    closedir(listing);
    return true;
}

void weir_descriptors_start_empty(void)
{
    stand_apart();
    if (unshare_and_close_from(0) || unshare(CLONE_FILES) != 0 || close_listed())
        return;
    for (long descriptor = sysconf(_SC_OPEN_MAX); descriptor--;)
        close((int)descriptor);
}

void weir_descriptors_start_copy(void)
{
    stand_apart();
    if (!unshare_and_close_from(INT_MAX))
        (void)unshare(CLONE_FILES);
}

int weir_descriptor_lift(int descriptor)
{
    if (descriptor < 0 || descriptor > STDERR_FILENO)
        return descriptor;
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(descriptor);
    return moved;
}

bool weir_descriptor_names(int descriptor, const struct stat *known)
{
    struct stat found;
    return fstat(descriptor, &found) == 0 && found.st_dev == known->st_dev && found.st_ino == known->st_ino;
}

int weir_descriptor_write(int descriptor, const void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        ssize_t written = write(descriptor, (const char *)bytes + done, count - done);
        if (written > 0)
            done += (size_t)written;
        else if (written == 0 || errno != EINTR)
            return written ? errno : ENOSPC;
    }
    return 0;
}
