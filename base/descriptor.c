#include "base/descriptor.h"

#include <fcntl.h>
#include <unistd.h>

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
