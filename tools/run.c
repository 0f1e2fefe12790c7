#include "tools/run.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <weir/weir.h>

#include "base/text.h"
#include "tools/exit_status.h"

/* As a shell gives them. */
enum {
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127
};

static const char usage[] =
    "Usage: weir run [--] COMMAND [ARGUMENT...]\n\n"
    "Runs COMMAND. Every Python that it starts allocates PyTorch's CUDA memory from Weir, provided that\n"
    "PYTHONPATH reaches it. WEIR_CONF sets Weir's options, and WEIR_DISABLE=1 leaves PyTorch's allocator "
    "alone.\n\n"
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

static bool set_variable(const char *name, const char *value, bool replace)
{
    return setenv(name, value, replace) == 0 || complain("cannot set %s: %s", name, strerror(errno));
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

/* PyTorch reads the first of these that is set, and has its own words for no. */
static bool check_no_register_hook(void)
{
    static const char *const off[] = {"", "0", "n", "no", "f", "false"};
    const char *name = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK";
    if (!getenv(name))
        name = "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK";
    for (size_t i = 0; i < sizeof off / sizeof *off; i++)
        if (weir_text_is(weir_text(getenv(name)), off[i]))
            return true;
    return complain("%s would register Weir's pages with NCCL, which would go on using them after they move. "
                    "Unset it, or set WEIR_DISABLE=1.",
                    name);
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
    return read_switch(name, &disabled) && set_variable(name, disabled ? "1" : "0", true);
}

/* The folder that holds this program's folder. */
static bool find_prefix(char prefix[static PATH_MAX])
{
    if (!realpath("/proc/self/exe", prefix))
        return complain("cannot find this program through /proc/self/exe: %s", strerror(errno));
    for (int level = 0; level < 2; level++) {
        char *slash = strrchr(prefix, '/');
        if (slash)
            *slash = '\0';
    }
    return !strchr(prefix, ':') ||
           complain("PYTHONPATH cannot name %s, because of its colon. Move Weir.", QUOTED(weir_text(prefix)));
}

/* Puts the folder of Weir's sitecustomize at the front of PYTHONPATH. The build says where under prefix it
 * is. */
static bool add_startup_folder(const char *prefix)
{
    char *text;
    if (asprintf(&text, "%s/%s/sitecustomize.py", prefix, STARTUP_FOLDER) < 0)
        return complain("out of memory");
    bool done = access(text, R_OK) == 0 || complain("Weir's Python package is missing: %s: %s",
                                                    QUOTED(weir_text(text)), strerror(errno));
    free(text);
    if (!done)
        return false;

    const char *rest = getenv("PYTHONPATH");
    bool more = rest && *rest; /* an empty entry would add the working folder */
    if (asprintf(&text, "%s/%s%s%s", prefix, STARTUP_FOLDER, more ? ":" : "", more ? rest : "") < 0)
        return complain("out of memory");
    done = set_variable("PYTHONPATH", text, true);
    free(text);
    return done;
}

/* With Weir disabled, a program that imports the package must still find it. */
static bool prepare(char **command)
{
    char prefix[PATH_MAX];
    bool disabled;
    if (!read_switch("WEIR_DISABLE", &disabled) || !find_prefix(prefix) || !add_startup_folder(prefix))
        return false;
    if (disabled)
        return true;
    return check_options() && check_no_register_hook() && check_python_flags(command) &&
           normalise_comm_switch() && set_variable("NCCL_GRAPH_REGISTER", "0", false);
}

static int execute(char **command)
{
    execvp(command[0], command);
    int cause = errno;
    complain("cannot run %s: %s", QUOTED(weir_text(command[0])), strerror(cause));
    return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}

int weir_run_main(int argc, char **argv)
{
    const char *first = argc > 1 ? argv[1] : "";
    if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0) {
        fputs(usage, stdout);
        return 0;
    }
    int start = strcmp(first, "--") == 0 ? 2 : 1;
    if (start >= argc)
        complain("no command was given");
    else if (start == 1 && first[0] == '-')
        complain("unknown option %s", QUOTED(weir_text(first)));
    else
        return prepare(argv + start) ? execute(argv + start) : EXIT_BAD_INPUT;
    fputs(usage, stderr);
    return EXIT_BAD_INPUT;
}
