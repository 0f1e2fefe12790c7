#include "live/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"

#define REFUSE(...) WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

/* O_NOFOLLOW would not see a link that "/" or "/." follows. */
static void trim_path(char *path)
{
    size_t length = strlen(path);
    while (length > 1 && (path[length - 1] == '/' || (path[length - 1] == '.' && path[length - 2] == '/')))
        path[--length] = '\0';
}

void weir_live_folders(struct live_folders *folders)
{
    const char *chosen = secure_getenv(LIVE_FOLDER_VARIABLE);
    char here[PATH_MAX / 2] = "";
    folders->chosen = chosen && *chosen;
    folders->count = folders->chosen ? 1 : 2;
    if (chosen && *chosen) {
        bool relative = *chosen != '/' && getcwd(here, sizeof here); /* the job may change its folder */
        snprintf(folders->paths[0], PATH_MAX, "%s%s%s", relative ? here : "", relative ? "/" : "", chosen);
        trim_path(folders->paths[0]);
    } else {
        snprintf(folders->paths[0], PATH_MAX, "/dev/shm/weir-%u", (unsigned)geteuid());
        snprintf(folders->paths[1], PATH_MAX, "/tmp/weir-%u", (unsigned)geteuid());
    }
}

/* Why a file or folder cannot be trusted, or NULL. */
static const char *objection(const struct stat *facts)
{
    if (S_ISLNK(facts->st_mode))
        return "it is a symbolic link";
    if (facts->st_uid != geteuid())
        return "it belongs to another user";
    return facts->st_mode & (S_IWGRP | S_IWOTH) ? "other users can write to it" : NULL;
}

static weir_status refuse_folder(const char *path, int error)
{
    struct stat facts;
    const char *reason = lstat(path, &facts) == 0 ? objection(&facts) : NULL;
    return REFUSE("cannot use the folder %s: %s", QUOTED(weir_text(path)), reason ? reason : strerror(error));
}

weir_status weir_live_folder_open(const char *path, bool create, int *folder)
{
    struct stat facts;
    *folder = -1;
    if (create && mkdir(path, S_IRWXU) != 0 && errno != EEXIST)
        return refuse_folder(path, errno);
    int opened = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (opened < 0)
        return errno == ENOENT && !create ? WEIR_OK : refuse_folder(path, errno);
    if (fstat(opened, &facts) != 0 || objection(&facts)) {
        close(opened);
        return refuse_folder(path, EPERM);
    }
    *folder = opened;
    return WEIR_OK;
}

static bool is_page_name(const char *name)
{
    size_t length = strlen(name), suffix = strlen(LIVE_SUFFIX);
    return length > suffix && strcmp(name + length - suffix, LIVE_SUFFIX) == 0;
}

static const char *objection_to_page(const struct stat *facts)
{
    const char *reason = objection(facts);
    return reason || S_ISREG(facts->st_mode) ? reason : "it is not a regular file";
}

/* Leaves the descriptor at -1, with no failure, if the page has just gone. */
static weir_status open_page(int folder, struct live_find *find)
{
    struct stat facts;
    if (fstatat(folder, find->name, &facts, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT ? WEIR_OK : REFUSE("%s", strerror(errno));
    if (objection_to_page(&facts))
        return REFUSE("%s", objection_to_page(&facts));
    find->descriptor = openat(folder, find->name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    return find->descriptor >= 0 || errno == ENOENT ? WEIR_OK : REFUSE("%s", strerror(errno));
}

static bool remove_if_dead(int folder, struct live_find *find)
{
    struct flock lock = {.l_type = F_RDLCK};
    if (fcntl(find->descriptor, F_SETLK, &lock) == 0) {
        unlinkat(folder, find->name, 0);
        return true;
    }
    if (fcntl(find->descriptor, F_GETLK, &lock) == 0 && lock.l_pid > 0)
        find->holder = lock.l_pid;
    return lock.l_type == F_UNLCK;
}

weir_status weir_live_folder_walk(const char *path, void (*visit)(void *context, const struct live_find *),
                                  void *context)
{
    int folder;
    WEIR_TRY(weir_live_folder_open(path, false, &folder));
    if (folder < 0)
        return WEIR_OK;
    DIR *listing = fdopendir(folder);
    if (!listing) {
        close(folder);
        return WEIR_FAIL_HOST_MEMORY();
    }
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct live_find find = {.name = entry->d_name, .descriptor = -1};
        if (!is_page_name(find.name))
            continue;
        bool refused = open_page(folder, &find) != WEIR_OK;
        if ((refused || (find.descriptor >= 0 && !remove_if_dead(folder, &find))) && visit)
            visit(context, &find);
        if (find.descriptor >= 0)
            close(find.descriptor);
    }
    closedir(listing);
    return WEIR_OK;
}
