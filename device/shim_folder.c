#include "device/shim_folder.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "device/shim_interface.h"

#define FOLDER_PREFIX "/weir-driver-shim-"

struct plan {
    char shim[PATH_MAX], driver_folder[PATH_MAX];
};

__attribute__((format(printf, 2, 3))) static bool compose(char path[static PATH_MAX], const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    errno = ENAMETOOLONG;
    return length < PATH_MAX;
}

/* This may load another shim, which passes this function on. The toolkit's stub fails it. */
static weir_status find_driver_folder(char folder[static PATH_MAX])
{
    void *driver = dlopen(DRIVER_NAME, RTLD_LAZY);
    if (!driver)
        return WEIR_FAIL(WEIR_ERROR_NO_DRIVER, "cannot load the CUDA driver (%s)", dlerror());
    int (*get_version)(int *version) = dlsym(driver, "cuDriverGetVersion"), version;
    Dl_info place;
    if (!get_version || get_version(&version) != 0 || !dladdr((void *)get_version, &place))
        return WEIR_FAIL(WEIR_ERROR_NO_DRIVER, DRIVER_NAME " is not a working CUDA driver");
    const char *slash = strrchr(place.dli_fname, '/');
    char found[PATH_MAX], file[PATH_MAX];
    if (slash && compose(found, "%.*s/", (int)(slash - place.dli_fname), place.dli_fname) &&
        realpath(found, folder) && compose(file, "%s/" DRIVER_NAME, folder) && access(file, R_OK) == 0)
        return WEIR_OK;
    return WEIR_FAIL(WEIR_ERROR_NO_DRIVER, "there is no " DRIVER_NAME " beside the driver %s",
                     place.dli_fname);
}

/* FNV-1a. */
static uint64_t digest(uint64_t sum, const char *text)
{
    do
        sum = (sum ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    while (*text++);
    return sum;
}

/* Gives what the loader adds to an entry of its path, and what the entry must end with for that. */
static const char *loaders_subfolder(const char **ending)
{
    *ending = "";
    if (strverscmp(gnu_get_libc_version(), "2.37") < 0)
        return "tls";
#ifdef __x86_64__
    return "glibc-hwcaps/x86-64-v2";
#else
    *ending = "/$PLATFORM";
    return (const char *)getauxval(AT_PLATFORM);
#endif
}

/* A group that can write there is taken for the user's own only if it is the user's first. */
static bool is_safe(const struct stat *folder)
{
    bool shared = folder->st_mode & S_IWOTH || (folder->st_mode & S_IWGRP && folder->st_gid != getegid());
    return (folder->st_uid == geteuid() || folder->st_uid == 0) && (!shared || folder->st_mode & S_ISVTX);
}

/* Makes each missing folder of an absolute path. From own on, each must be this user's alone, and no link. */
static bool make_folders(char *path, const char *own)
{
    for (char *end = path + 1; end[-1]; end++) {
        char kept = *end;
        if (kept && kept != '/')
            continue;
        struct stat folder;
        *end = '\0';
        int refusal = mkdir(path, 0700) == 0 ? 0 : errno;
        bool there = (end > own ? lstat(path, &folder) : stat(path, &folder)) == 0;
        *end = kept;
        errno = there ? EPERM : refusal;
        if (!there || !S_ISDIR(folder.st_mode) ||
            (end > own && (folder.st_uid != geteuid() || folder.st_mode & (S_IWGRP | S_IWOTH))))
            return false;
    }
    return true;
}

static bool make_link(const char *folder, const char *name, const char *target)
{
    char path[PATH_MAX], found[PATH_MAX];
    if (!compose(path, "%s/%s", folder, name))
        return false;
    if (symlink(target, path) == 0)
        return true;
    return errno == EEXIST && readlink(path, found, sizeof found) == (ssize_t)strlen(target) &&
           memcmp(found, target, strlen(target)) == 0;
}

/* The way to the shim leads through the driver's folder. A machine that shares this one's files but has its
 * driver elsewhere then finds no shim, rather than one that cannot be loaded. */
static bool make_links(const struct plan *plan, const char *folder)
{
    char up[PATH_MAX] = "", target[PATH_MAX];
    size_t length = 0;
    for (const char *at = plan->driver_folder; *at && length + 4 < sizeof up; at++)
        if (*at == '/')
            length = (size_t)(stpcpy(up + length, "/..") - up);
    return compose(target, SHIM_DRIVER_LINK "%s%s", up, plan->shim) &&
           make_link(folder, SHIM_DRIVER_LINK, plan->driver_folder) &&
           make_link(folder, DRIVER_NAME, target) && make_link(folder, "libcuda.so", DRIVER_NAME);
}

static bool is_safe_place(const char *place)
{
    char above[PATH_MAX + 1];
    struct stat folder;
    snprintf(above, sizeof above, "%s/", place);
    for (char *slash; (slash = strrchr(above, '/')) && slash > above;) {
        *slash = '\0';
        if (stat(above, &folder) != 0 || !is_safe(&folder)) {
            errno = EPERM;
            return false;
        }
    }
    errno = EINVAL;
    return !strpbrk(place, ":;$"); /* which mean something in LD_LIBRARY_PATH */
}

static bool make_in(const struct plan *plan, char *wanted, struct shim_folder *folder)
{
    char place[PATH_MAX], top[PATH_MAX], links[PATH_MAX];
    const char *ending, *subfolder = loaders_subfolder(&ending);
    uint64_t key = digest(digest(UINT64_C(0xcbf29ce484222325), plan->shim), plan->driver_folder);
    return make_folders(wanted, wanted + strlen(wanted)) && realpath(wanted, place) && is_safe_place(place) &&
           compose(top, "%s" FOLDER_PREFIX "%u-%016" PRIx64, place, geteuid(), key) &&
           compose(links, "%s/%s", top, subfolder) && make_folders(links, links + strlen(place)) &&
           make_links(plan, links) && compose(folder->entry, "%s%s", top, ending) &&
           compose(folder->library, "%s/" DRIVER_NAME, links);
}

/* The user's own places come first: a job's variables may travel to machines whose /tmp lacks the folder. */
static weir_status make_somewhere(const struct plan *plan, struct shim_folder *folder)
{
    static const struct {
        const char *variable, *rest;
    } places[] = {{"WEIR_CACHE_DIR", ""},   {"XDG_CACHE_HOME", "/weir"},
                  {"HOME", "/.cache/weir"}, {"XDG_RUNTIME_DIR", ""},
                  {"TMPDIR", ""},           {NULL, "/tmp"},
                  {NULL, "/dev/shm"}};
    char wanted[PATH_MAX];
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        const char *start = places[i].variable ? getenv(places[i].variable) : "";
        if (start && (*start == '/' || !places[i].variable) &&
            compose(wanted, "%s%s", start, places[i].rest) && make_in(plan, wanted, folder))
            return WEIR_OK;
    }
    return WEIR_FAIL(WEIR_ERROR_INVALID_STATE,
                     "there is no safe place for its links (the last was %s: %s); set WEIR_CACHE_DIR to a "
                     "folder that only you can write in",
                     wanted, strerror(errno));
}

weir_status weir_shim_folder_make(const char *shim_file, struct shim_folder *folder)
{
    struct plan plan;
    WEIR_TRY(find_driver_folder(plan.driver_folder));
    if (!realpath(shim_file, plan.shim))
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "cannot find %s: %s", shim_file, strerror(errno));
    return make_somewhere(&plan, folder);
}

bool weir_is_shim_folder(struct text entry)
{
    return entry.length && memmem(entry.start, entry.length, FOLDER_PREFIX, strlen(FOLDER_PREFIX));
}
