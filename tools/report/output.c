#include "tools/report/output.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <strings.h>
#include <unistd.h>

#define REFUSE(...) WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)
#define FAIL_TO_WRITE(status) WEIR_FAIL(status, "cannot write the %s: %s", output->noun, strerror(errno))

static bool has_suffix(const char *path, const char *suffix)
{
    const char *dot = strrchr(path, '.');
    return dot && suffix && strcasecmp(dot, suffix) == 0;
}

static bool starts_with(const char *path, const char *start)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return false;
    while (*start && fgetc(file) == *start)
        start++;
    fclose(file);
    return !*start;
}

/* In "--html *.weir" the first trace is taken for the page. */
static weir_status check_existing(const struct output *output, const char *path, const struct stat *status,
                                  const input_array *inputs)
{
    if (S_ISDIR(status->st_mode))
        return REFUSE("the %s's name is a folder; write %s=FILE", output->noun, output->option);
    if (!S_ISREG(status->st_mode))
        return WEIR_OK;
    if (weir_inputs_have(inputs, status))
        return REFUSE("the %s would overwrite this trace", output->noun);
    if (status->st_size && !starts_with(path, output->start) && !has_suffix(path, output->suffix))
        return REFUSE("the %s would overwrite this file, which is not an earlier %s; write %s=FILE with "
                      "another name",
                      output->noun, output->noun, output->option);
    return WEIR_OK;
}

weir_status weir_output_check(const struct output *output, const char *path, const input_array *inputs)
{
    struct stat status;
    char copy[PATH_MAX];
    if (stat(path, &status) == 0)
        return check_existing(output, path, &status, inputs);
    if (errno != ENOENT)
        return FAIL_TO_WRITE(WEIR_ERROR_INVALID_ARGUMENT);
    snprintf(copy, sizeof copy, "%s", path);
    return access(dirname(copy), W_OK | X_OK) == 0 ? WEIR_OK : FAIL_TO_WRITE(WEIR_ERROR_INVALID_ARGUMENT);
}

static weir_status print_to(const struct output *output, const char *path, const char *mode,
                            weir_status (*print)(void *context, FILE *out), void *context)
{
    FILE *out = fopen(path, mode);
    if (!out)
        return FAIL_TO_WRITE(WEIR_ERROR_INVALID_ARGUMENT);
    weir_status status = print(context, out);
    bool failed = ferror(out);
    if ((fclose(out) != 0 || failed) && status == WEIR_OK)
        return FAIL_TO_WRITE(WEIR_ERROR_INVALID_STATE);
    return status;
}

static char draft[PATH_MAX + 32];

static void abandon_draft(int number)
{
    unlink(draft);
    signal(number, SIG_DFL);
    raise(number);
}

/* A long write that is interrupted would leave a large hidden file. A limit on size fails the write. */
static void guard_draft(void)
{
    static const int endings[] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
        if (signal(endings[i], abandon_draft) == SIG_IGN)
            signal(endings[i], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

weir_status weir_output_save(const struct output *output, const char *path,
                             weir_status (*print)(void *context, FILE *out), void *context)
{
    char target[PATH_MAX], folder[PATH_MAX];
    struct stat existing;
    if (stat(path, &existing) == 0 && !S_ISREG(existing.st_mode)) /* a device or a pipe is not renamed over */
        return print_to(output, path, "wbe", print, context);
    if (!realpath(path, target))
        snprintf(target, sizeof target, "%s", path);
    memcpy(folder, target, sizeof folder);
    snprintf(draft, sizeof draft, "%s/.weir-report-%ld", dirname(folder), (long)getpid());
    guard_draft();
    weir_status status = print_to(output, draft, "wbxe", print, context);
    if (status == WEIR_OK && rename(draft, target) != 0)
        status = FAIL_TO_WRITE(WEIR_ERROR_INVALID_STATE);
    if (status != WEIR_OK)
        unlink(draft);
    return status;
}

weir_status weir_writer_reread(const struct writer *writer, struct input *input, const char *label)
{
    *writer->culprit = input->path;
    WEIR_TRY(input->trace ? weir_trace_rewind(input->trace)
                          : weir_trace_open(input->path, false, &input->trace));
    weir_trace_show_progress(input->trace, label, writer->progress);
    return WEIR_OK;
}
