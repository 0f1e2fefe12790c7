#include "tools/wheels.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tools/package.h"

/* From the root, since Python would search the current folder too. */
#define LIST_FOLDERS                                                                                         \
    "cd / && python3 -c 'import nvidia; print(*nvidia.__path__, sep=chr(10))' 2>/dev/null </dev/null"

static bool is_in(const char *folder, const char *name, char path[static PATH_MAX])
{
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX && access(path, R_OK) == 0;
}

bool weir_wheel_file(const char *name, char path[static PATH_MAX])
{
    char folder[PATH_MAX];
    if (weir_package_path("../nvidia", folder) == WEIR_OK && is_in(folder, name, path))
        return true;
    FILE *folders = popen(LIST_FOLDERS, "re"); /* NOLINT(cert-env33-c): the text is fixed */
    bool found = false;
    while (folders && !found && fgets(folder, sizeof folder, folders)) {
        folder[strcspn(folder, "\n")] = '\0';
        found = is_in(folder, name, path);
    }
    if (folders)
        pclose(folders);
    return found;
}
