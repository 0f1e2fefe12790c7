#include "tools/report/html.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <strings.h>
#include <unistd.h>

#include "tools/report/page/page.h"

#define REFUSE(...) WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)
#define FAIL_TO_WRITE(status) WEIR_FAIL(status, "cannot write the page: %s", strerror(errno))

static bool has_suffix(const char *path, const char *suffix)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, suffix) == 0;
}

static int first_byte(const char *path)
{
    FILE *file = fopen(path, "rb");
    int byte = file ? fgetc(file) : 0;
    if (file)
        fclose(file);
    return byte;
}

/* In "--html *.weir" the first trace is taken for the page. No trace starts as a page does. */
static weir_status check_existing(const char *path, const struct stat *status, const struct vector *inputs)
{
    if (S_ISDIR(status->st_mode))
        return REFUSE("the page's name is a folder; put --html after the traces, or write --html=FILE");
    if (!S_ISREG(status->st_mode))
        return WEIR_OK;
    if (weir_inputs_have(inputs, status))
        return REFUSE("the page would overwrite this trace");
    int byte = first_byte(path);
    if (byte != '<' && byte != EOF && !has_suffix(path, ".html"))
        return REFUSE("the page would overwrite this file, which is not a page; put --html after the traces, "
                      "or write --html=FILE");
    return WEIR_OK;
}

weir_status weir_html_check(const char *path, const struct vector *inputs)
{
    struct stat status;
    char copy[PATH_MAX];
    if (stat(path, &status) == 0)
        return check_existing(path, &status, inputs);
    if (errno != ENOENT)
        return FAIL_TO_WRITE(WEIR_ERROR_INVALID_ARGUMENT);
    snprintf(copy, sizeof copy, "%s", path);
    return access(dirname(copy), W_OK | X_OK) == 0 ? WEIR_OK : FAIL_TO_WRITE(WEIR_ERROR_INVALID_ARGUMENT);
}

struct builder {
    struct page *page;
    struct vector *inputs;
    bool progress;
    const char **culprit;
};

static weir_status add_trace(struct builder *builder, const struct summary *rank)
{
    struct input *input = input_at(builder->inputs, rank->input);
    if (input->on_page)
        return WEIR_OK;
    input->on_page = true;
    *builder->culprit = input->path;
    WEIR_TRY(input->trace ? weir_trace_rewind(input->trace)
                          : weir_trace_open(input->path, false, &input->trace));
    weir_trace_show_progress(input->trace, "weir report: drawing", builder->progress);
    weir_status status = weir_page_add_trace(builder->page, input->path, input->trace);
    weir_trace_close(input->trace);
    input->trace = NULL;
    return status;
}

/* The page may leave later traces out, so those that the findings name come first. */
static weir_status add_traces(struct builder *builder, const struct diagnosis *diagnosis)
{
    for (size_t i = 0; i < diagnosis->findings.count; i++) {
        const struct finding *finding = finding_at(diagnosis, i);
        WEIR_TRY(add_trace(builder, finding->rank));
        if (finding->others.count)
            WEIR_TRY(add_trace(builder, rank_at(&finding->others, 0)));
        if (finding->kind == FINDING_PEAK_DIFFERS)
            WEIR_TRY(add_trace(builder, finding->peak.typical));
    }
    WEIR_TRY(add_trace(builder, weir_highest_rank(diagnosis)));
    for (size_t i = 0; i < diagnosis->ranks.count; i++)
        WEIR_TRY(add_trace(builder, rank_at(&diagnosis->ranks, i)));
    return WEIR_OK;
}

/* Closes out. */
static weir_status write_to(FILE *out, struct page *page, const char *text)
{
    weir_status status = weir_page_write(page, text, out);
    bool failed = ferror(out);
    if ((fclose(out) != 0 || failed) && status == WEIR_OK)
        return FAIL_TO_WRITE(WEIR_ERROR_INVALID_STATE);
    if (failed)
        return WEIR_ERROR_INVALID_STATE;
    return status;
}

static weir_status replace(const char *path, struct page *page, const char *text)
{
    char target[PATH_MAX], folder[PATH_MAX], draft[PATH_MAX + 32];
    if (!realpath(path, target))
        snprintf(target, sizeof target, "%s", path);
    memcpy(folder, target, sizeof folder);
    snprintf(draft, sizeof draft, "%s/.weir-report-%ld", dirname(folder), (long)getpid());
    FILE *out = fopen(draft, "wbx");
    if (!out)
        return FAIL_TO_WRITE(WEIR_ERROR_INVALID_ARGUMENT);
    weir_status status = write_to(out, page, text);
    if (status == WEIR_OK && rename(draft, target) != 0)
        status = FAIL_TO_WRITE(WEIR_ERROR_INVALID_STATE);
    if (status != WEIR_OK)
        unlink(draft);
    return status;
}

/* A device or a pipe must not be renamed over. */
static weir_status save(const char *path, struct page *page, const char *text)
{
    struct stat status;
    if (stat(path, &status) != 0 || S_ISREG(status.st_mode))
        return replace(path, page, text);
    FILE *out = fopen(path, "wb");
    if (!out)
        return FAIL_TO_WRITE(WEIR_ERROR_INVALID_ARGUMENT);
    return write_to(out, page, text);
}

static weir_status print_to_text(const struct diagnosis *diagnosis, char **text)
{
    size_t length;
    FILE *out = open_memstream(text, &length);
    if (!out)
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status = weir_diagnosis_print(diagnosis, out);
    if (fclose(out) != 0)
        return WEIR_FAIL_HOST_MEMORY();
    return status;
}

weir_status weir_html_write(const char *path, const struct diagnosis *diagnosis, struct vector *inputs,
                            bool progress, const char **culprit)
{
    struct builder builder = {NULL, inputs, progress, culprit};
    char *text = NULL;
    WEIR_TRY(weir_page_create(&builder.page));
    weir_status status = add_traces(&builder, diagnosis);
    if (status == WEIR_OK) {
        *culprit = path;
        status = print_to_text(diagnosis, &text);
    }
    if (status == WEIR_OK)
        status = save(path, builder.page, text);
    free(text);
    weir_page_destroy(builder.page);
    return status;
}
