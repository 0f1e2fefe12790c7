#include "tools/package.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

/* The build says where the package is, under the folder that holds this program's folder. */
weir_status weir_package_path(const char *name, char path[static PATH_MAX])
{
    if (!realpath("/proc/self/exe", path))
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "cannot find this program through /proc/self/exe: %s",
                         strerror(errno));
    for (int level = 0; level < 2; level++) {
        char *slash = strrchr(path, '/');
        if (slash)
            *slash = '\0';
    }
    size_t length = strlen(path), room = PATH_MAX - length;
    if ((size_t)snprintf(path + length, room, PACKAGE_FOLDER "/%s", name) >= room)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the path of Weir's %s is too long", name);
    return WEIR_OK;
}
