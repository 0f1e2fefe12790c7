#include "tools/run.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <weir/weir.h>

#include "base/error.h"
#include "base/options.h"
#include "base/text.h"
#include "device/shim.h"
#include "device/shim_folder.h"
#include "tools/exit_status.h"
#include "tools/jemalloc_tunable.h"
#include "tools/package.h"

/* As a shell gives them. */
enum {
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127
};

/* The flags that name a folder, and the option that each sets. */
static const struct folder_flag {
    const char *flag, *option;
} folder_flags[] = {{"--record", "record"}, {"--record-oom", "record_oom"}};

enum {
    FOLDER_COUNT = sizeof folder_flags / sizeof *folder_flags
};

struct request {
    const char *folders[FOLDER_COUNT]; /* NULL where none was given */
    char **command;
    bool help;
};

static const char usage[] =
    "Usage: weir run [--record FOLDER] [--record-oom FOLDER] [--] COMMAND [ARGUMENT...]\n\n"
    "Runs COMMAND. In every Python that it starts, and that PYTHONPATH reaches, PyTorch, CuPy and Numba\n"
    "allocate from Weir. WEIR_CONF sets Weir's options, and WEIR_DISABLE=1 leaves their allocators alone.\n"
    "Every program that loads the CUDA driver gets it through Weir's shim, unless driver_shim is off.\n"
    "NCCL loads Weir's profiler plug-in, unless you have one or nccl_profiler is off.\n\n"
    "  --record FOLDER      Record each process to a file there, for weir report and weir replay\n"
    "  --record-oom FOLDER  Write the latest events there when a process runs out of memory\n\n"
    "The exit status is COMMAND's; or 2 for a bad setting, 126 if it cannot be run, 127 if it is not "
    "found.\n";

/* Returns false, for the caller to pass on. */
__attribute__((format(printf, 1, 2))) static bool complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("weir run: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return false;
}

static bool set_variable(const char *name, const char *value)
{
    return setenv(name, value, true) == 0 || complain("cannot set %s: %s", name, strerror(errno));
}

static bool prepend_to_variable(const char *name, const char *folder)
{
    const char *rest = getenv(name);
    bool more = rest && *rest; /* an empty entry would add the working folder */
    char *text;
    if (asprintf(&text, "%s%s%s", folder, more ? ":" : "", more ? rest : "") < 0)
        return complain("out of memory");
    bool done = set_variable(name, text);
    free(text);
    return done;
}

/* Unset and blank both read as off. */
static bool read_switch(const char *name, bool *on)
{
    struct text word = weir_text_trim(weir_text(getenv(name)));
    *on = false;
    return !word.length || weir_parse_bool(word, on) ||
           complain("%s cannot be %s; it takes %s", name, QUOTED(word), WEIR_BOOL_FORMS);
}

static bool check_options(void)
{
    weir_allocator *allocator;
    if (weir_create(NULL, &allocator) != WEIR_OK)
        return complain("%s", weir_last_error());
    weir_destroy(allocator);
    return true;
}

/* Python's -E, -I and -S each keep the sitecustomize from running, which would leave Weir off unnoticed. */
static bool check_python_flags(char **command)
{
    const char *slash = strrchr(command[0], '/');
    const char *name = slash ? slash + 1 : command[0];
    if (strncmp(name, "python", 6) != 0 || name[6 + strspn(name + 6, "0123456789.t")])
        return true;
    for (char **word = command + 1; *word && (*word)[0] == '-' && (*word)[1] && (*word)[1] != '-'; word++) {
        const char *flag = *word + strcspn(*word, "EIScmWX");
        if (*flag == 'c' || *flag == 'm')
            break;
        if (*flag == 'W' || *flag == 'X')
            word += !flag[1] && word[1]; /* its value is the next word */
        else if (*flag)
            return complain("Python's -%c would keep Weir from being installed. Leave it out.", *flag);
    }
    return true;
}

/* PyTorch takes any value but 1, even a blank, as asking for its communication pool. */
static bool normalise_comm_switch(void)
{
    const char *name = "DDP_DISABLE_COMM_MEM";
    bool disabled;
    if (!weir_text_trim(weir_text(getenv(name))).length)
        return unsetenv(name) == 0;
    return read_switch(name, &disabled) && set_variable(name, disabled ? "1" : "0");
}

/* Puts the folder of Weir's sitecustomize at the front of PYTHONPATH. */
static bool add_startup_folder(void)
{
    char path[PATH_MAX];
    if (weir_package_path("_startup/sitecustomize.py", path) != WEIR_OK)
        return complain("%s", weir_last_error());
    if (strchr(path, ':'))
        return complain("PYTHONPATH cannot name %s, because of its colon. Move Weir.",
                        QUOTED(weir_text(path)));
    if (access(path, R_OK) != 0)
        return complain("Weir's Python package is missing: %s: %s", QUOTED(weir_text(path)), strerror(errno));
    *strrchr(path, '/') = '\0';
    return prepend_to_variable("PYTHONPATH", path);
}

/* Takes the folder of any outer `weir run` off LD_LIBRARY_PATH. */
static bool remove_shim(void)
{
    struct text rest = weir_text(getenv("LD_LIBRARY_PATH")), entry;
    if (!weir_is_shim_folder(rest))
        return true;
    char *kept = calloc(1, rest.length + 2), *end = kept;
    if (!kept)
        return complain("out of memory");
    for (bool more = true; more;) {
        more = weir_text_cut(&rest, ':', &entry);
        if (!weir_is_shim_folder(entry))
            end = stpcpy(mempcpy(end, entry.start, entry.length), ":");
    }
    if (end > kept)
        end[-1] = '\0';
    bool done = *kept ? set_variable("LD_LIBRARY_PATH", kept) : unsetenv("LD_LIBRARY_PATH") == 0;
    free(kept);
    return done;
}

static weir_status make_shim_folder(struct shim_folder *folder)
{
    char file[PATH_MAX];
    WEIR_TRY(weir_package_path(PACKAGE_SHIM, file));
    return weir_shim_folder_make(file, folder);
}

/* Weir is safe without the shim, so the job goes on if it cannot have it. */
static bool add_shim(void)
{
    struct weir_options options;
    if (weir_options_load(&options, NULL) != WEIR_OK || !shim_is_wanted(&options))
        return true;
    struct shim_folder folder;
    weir_status status = make_shim_folder(&folder);
    if (status != WEIR_OK && status != WEIR_ERROR_NO_DRIVER)
        complain("going on without the driver shim: %s", weir_last_error());
    return status != WEIR_OK || prepend_to_variable("LD_LIBRARY_PATH", folder.entry);
}

static bool prepare_nccl(void)
{
    char file[PATH_MAX];
    return (weir_package_path(PACKAGE_PROFILER, file) == WEIR_OK && weir_prepare_nccl(file) == WEIR_OK) ||
           complain("%s", weir_last_error());
}

/* Workers may start in another folder, or change theirs. */
static bool make_absolute(const char *flag, const char *folder, char path[static WEIR_PATH_SIZE])
{
    char start[PATH_MAX] = "";
    if (folder[0] != '/' && !getcwd(start, sizeof start))
        return complain("%s: cannot find the working folder: %s", flag, strerror(errno));
    const char *slash = start[0] && start[1] ? "/" : "";
    return snprintf(path, WEIR_PATH_SIZE, "%s%s%s", start, slash, folder) < WEIR_PATH_SIZE ||
           complain("%s: the whole path of %s must be under %d bytes", flag, QUOTED(weir_text(folder)),
                    WEIR_PATH_SIZE);
}

static bool check_option_can_carry(const char *flag, const char *path)
{
    struct text text = weir_text(path);
    if (strchr(path, ','))
        return complain("%s: WEIR_CONF cannot name %s, because of its comma", flag, QUOTED(text));
    return weir_text_trim(text).length == text.length ||
           complain("%s: WEIR_CONF cannot name %s, because it ends with a blank", flag, QUOTED(text));
}

static bool make_one_folder(const char *flag, const char *path)
{
    return access(path, F_OK) == 0 || mkdir(path, 0777) == 0 || errno == EEXIST ||
           complain("%s: cannot make %s: %s", flag, QUOTED(weir_text(path)), strerror(errno));
}

static bool make_folders(const char *flag, char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        bool made = make_one_folder(flag, path);
        *slash = '/';
        if (!made)
            return false;
    }
    return make_one_folder(flag, path);
}

/* Permissions do not show a full disk, nor what a file server lets root do. */
static bool check_writable(const char *flag, const char *path)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s/.weir-XXXXXX", path);
    int file = mkstemp(name);
    bool written = file >= 0 && write(file, "", 1) == 1;
    int cause = errno;
    if (file >= 0) {
        close(file);
        unlink(name);
    }
    return written || complain("%s: cannot write in %s: %s", flag, QUOTED(weir_text(path)), strerror(cause));
}

/* Last, so that it overrides the user's. */
static bool add_option(const char *option, const char *value)
{
    const char *rest = getenv("WEIR_CONF");
    bool more = rest && *rest;
    char *text;
    if (asprintf(&text, "%s%s%s:%s", more ? rest : "", more ? "," : "", option, value) < 0)
        return complain("out of memory");
    bool done = set_variable("WEIR_CONF", text);
    free(text);
    return done;
}

static bool prepare_folder(const struct folder_flag *kind, const char *folder)
{
    char path[WEIR_PATH_SIZE] = "";
    return make_absolute(kind->flag, folder, path) && check_option_can_carry(kind->flag, path) &&
           make_folders(kind->flag, path) && check_writable(kind->flag, path) &&
           add_option(kind->option, path);
}

static bool prepare_folders(const struct request *request, bool disabled)
{
    for (size_t i = 0; i < FOLDER_COUNT; i++) {
        if (request->folders[i] && disabled)
            complain("%s has no effect, because WEIR_DISABLE is set", folder_flags[i].flag);
        else if (request->folders[i] && !prepare_folder(&folder_flags[i], request->folders[i]))
            return false;
    }
    return true;
}

/* With Weir disabled, a program that imports the package must still find it. */
static bool prepare(const struct request *request)
{
    bool disabled;
    if (!read_switch("WEIR_DISABLE", &disabled) || !add_startup_folder() || !remove_shim())
        return false;
    if (!disabled &&
        !(check_options() && check_python_flags(request->command) && normalise_comm_switch() && add_shim()))
        return false;
    if (!disabled && !weir_set_jemalloc_tunable())
        return complain("cannot set GLIBC_TUNABLES: %s", strerror(errno));
    return prepare_nccl() && prepare_folders(request, disabled);
}

static int execute(char **command)
{
    execvp(command[0], command);
    int cause = errno;
    complain("cannot run %s: %s", QUOTED(weir_text(command[0])), strerror(cause));
    return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}

/* Takes one flag, and its folder, off the front of the command. */
static bool take_folder(struct request *request)
{
    const char *word = *request->command++;
    size_t length = strcspn(word, "=");
    for (size_t i = 0; i < FOLDER_COUNT; i++) {
        const char *flag = folder_flags[i].flag;
        if (strlen(flag) != length || strncmp(word, flag, length) != 0)
            continue;
        if (word[length])
            request->folders[i] = word + length + 1;
        else
            request->folders[i] = *request->command && **request->command != '-' ? *request->command++ : "";
        return request->folders[i][0] || complain("%s needs a folder", flag);
    }
    return complain("unknown option %s", QUOTED(weir_text(word)));
}

static bool parse(struct request *request)
{
    for (const char *word; (word = *request->command) && word[0] == '-';) {
        if (strcmp(word, "--") == 0) {
            request->command++;
            break;
        }
        request->help = strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
        if (request->help)
            return true;
        if (!take_folder(request))
            return false;
    }
    return *request->command || complain("no command was given");
}

int weir_run_main(int argc, char **argv)
{
    (void)argc; /* argv ends with NULL */
    struct request request = {.command = argv + 1};
    if (!parse(&request)) {
        fputs(usage, stderr);
        return EXIT_BAD_INPUT;
    }
    if (request.help) {
        fputs(usage, stdout);
        return 0;
    }
    return prepare(&request) ? execute(request.command) : EXIT_BAD_INPUT;
}
