#include "tools/report/inputs.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#define FAIL_TO_OPEN() WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "cannot open: %s", strerror(errno))

bool weir_inputs_have(const struct vector *inputs, const struct stat *file)
{
    for (size_t i = 0; i < inputs->count; i++) {
        const struct stat *known = &input_at(inputs, i)->status;
        if (known->st_dev == file->st_dev && known->st_ino == file->st_ino)
            return true;
    }
    return false;
}

static weir_status add_file(struct vector *inputs, const char *path, const struct stat *status)
{
    struct input input = {.status = *status};
    if (weir_inputs_have(inputs, status))
        return WEIR_OK;
    WEIR_TRY(VECTOR_APPEND(inputs, input));
    return (input_at(inputs, inputs->count - 1)->path = strdup(path)) ? WEIR_OK : WEIR_FAIL_HOST_MEMORY();
}

static int is_recording(const struct dirent *entry)
{
    const char *dot = strrchr(entry->d_name, '.');
    return dot && strcmp(dot, ".weir") == 0;
}

/* A process that is killed as it starts leaves an empty file, which should not hide the other ranks. */
static weir_status add_entry(struct vector *inputs, const char *folder, const char *name, size_t *found)
{
    char *path;
    struct stat file;
    if (asprintf(&path, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name) < 0)
        return WEIR_FAIL_HOST_MEMORY();
    bool usable = stat(path, &file) == 0 && S_ISREG(file.st_mode) && file.st_size;
    weir_status status = usable ? add_file(inputs, path, &file) : WEIR_OK;
    *found += usable;
    free(path);
    return status;
}

static weir_status add_folder(struct vector *inputs, const char *folder)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, is_recording, versionsort);
    if (count < 0)
        return FAIL_TO_OPEN();
    weir_status status = WEIR_OK;
    size_t found = 0;
    for (int i = 0; i < count; i++) {
        if (status == WEIR_OK)
            status = add_entry(inputs, folder, entries[i]->d_name, &found);
        free(entries[i]);
    }
    free(entries);
    WEIR_TRY(status);
    return found ? WEIR_OK : WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "the folder has no recordings (*.weir)");
}

weir_status weir_inputs_add(struct vector *inputs, const char *path)
{
    struct stat status;
    bool standard = strcmp(path, "-") == 0;
    if ((standard ? fstat(STDIN_FILENO, &status) : stat(path, &status)) != 0)
        return FAIL_TO_OPEN();
    return S_ISDIR(status.st_mode) && !standard ? add_folder(inputs, path) : add_file(inputs, path, &status);
}

void weir_inputs_destroy(struct vector *inputs)
{
    for (size_t i = 0; i < inputs->count; i++) {
        if (input_at(inputs, i)->trace)
            weir_trace_close(input_at(inputs, i)->trace);
        free(input_at(inputs, i)->path);
    }
    vector_clear(inputs);
}
