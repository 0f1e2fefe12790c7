#include "tools/trace/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "tools/trace/conversion.h"

#define RECORDINGS "*.weir?(.gz|.xz)"
#define SNAPSHOTS "*.@(pickle|pkl|json)?(.gz|.xz)"

struct visitor {
    const char *folder;
    weir_status (*visit)(void *context, const char *path);
    void *context;
    size_t found;
};

bool weir_is_named_as_snapshot(const char *path)
{
    return fnmatch(SNAPSHOTS, path, FNM_EXTMATCH) == 0;
}

static bool window_has(const struct input *input, const char *word)
{
    return memmem(input->at, input_left(input), word, strlen(word)) != NULL;
}

/* So that ASCII's words are found in UTF-16 too. */
static void drop_zeros(struct input *input)
{
    uint8_t *to = input->window;
    for (; input->at < input->end; input->at++)
        if (*input->at)
            *to++ = *input->at;
    input->at = input->window;
    input->end = to;
}

static bool starts_like_snapshot(struct input *input)
{
    drop_zeros(input);
    return window_has(input, "device_traces") || window_has(input, "external_annotations") ||
           window_has(input, "allocated_size") ||
           (window_has(input, "total_size") && window_has(input, "address"));
}

/* Jobs keep settings, profiles and checkpoints beside their snapshots, and some are too large to load for a
 * look. A file that cannot be read may be a rank's, so it is kept, to be complained of. */
static bool holds_something_else(const char *path)
{
    struct input input;
    bool other = weir_input_open(&input, path, false) == WEIR_OK &&
                 weir_peek_at_contents(&input) == WEIR_OK && !starts_like_snapshot(&input);
    weir_input_close(&input);
    return other;
}

/* A process that is killed as it starts leaves an empty file, which should not hide the other ranks. */
static weir_status visit_entry(struct visitor *visitor, const char *name)
{
    const char *folder = visitor->folder;
    char *path;
    struct stat file;
    if (asprintf(&path, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name) < 0)
        return WEIR_FAIL_HOST_MEMORY();
    bool usable = stat(path, &file) == 0 && S_ISREG(file.st_mode);
    if (usable && fnmatch(RECORDINGS, name, FNM_EXTMATCH) == 0)
        usable = file.st_size;
    else if (usable && !(usable = !holds_something_else(path)))
        fprintf(stderr, "weir: %s is left out, since it does not start like a snapshot\n",
                QUOTED(weir_text(path)));
    weir_status status = usable ? visitor->visit(visitor->context, path) : WEIR_OK;
    visitor->found += usable;
    free(path);
    return status;
}

/* Hidden files are passed over, as by a shell: an archive from a Mac has a "._" file for each. */
static weir_status visit_matches(struct visitor *visitor, const char *pattern)
{
    struct dirent **entries;
    int count = scandir(visitor->folder, &entries, NULL, versionsort);
    if (count < 0)
        return BAD_TRACE("cannot open: %s", strerror(errno));
    weir_status status = WEIR_OK;
    for (int i = 0; i < count; i++) {
        if (status == WEIR_OK && fnmatch(pattern, entries[i]->d_name, FNM_EXTMATCH | FNM_PERIOD) == 0)
            status = visit_entry(visitor, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return status;
}

weir_status weir_folder_visit(const char *folder, weir_status (*visit)(void *context, const char *path),
                              void *context)
{
    struct visitor visitor = {folder, visit, context, 0};
    WEIR_TRY(visit_matches(&visitor, RECORDINGS));
    if (!visitor.found)
        WEIR_TRY(visit_matches(&visitor, SNAPSHOTS));
    return visitor.found
               ? WEIR_OK
               : BAD_TRACE(
                     "the folder has no recordings (*.weir) and no snapshots (*.pickle, *.pkl, *.json)");
}
