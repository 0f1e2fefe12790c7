#include "tools/report/inputs.h"

#include <errno.h>
#include <unistd.h>

#include "tools/trace/folder.h"

#define FAIL_TO_OPEN() WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "cannot open: %s", strerror(errno))

bool weir_inputs_have(const input_array *inputs, const struct stat *file)
{
    for (size_t i = 0; i < inputs->count; i++) {
        const struct stat *known = &inputs->items[i].status;
        if (known->st_dev == file->st_dev && known->st_ino == file->st_ino)
            return true;
    }
    return false;
}

static weir_status add_file(input_array *inputs, const char *path, const struct stat *status)
{
    struct input input = {.status = *status};
    if (weir_inputs_have(inputs, status))
        return WEIR_OK;
    WEIR_TRY(ARRAY_PUSH(inputs, input));
    return (inputs->items[inputs->count - 1].path = strdup(path)) ? WEIR_OK : WEIR_FAIL_HOST_MEMORY();
}

static weir_status add_entry(void *inputs, const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return FAIL_TO_OPEN();
    return add_file(inputs, path, &status);
}

weir_status weir_inputs_add(input_array *inputs, const char *path)
{
    struct stat status;
    bool standard = strcmp(path, "-") == 0;
    if ((standard ? fstat(STDIN_FILENO, &status) : stat(path, &status)) != 0)
        return FAIL_TO_OPEN();
    return S_ISDIR(status.st_mode) && !standard ? weir_folder_visit(path, add_entry, inputs)
                                                : add_file(inputs, path, &status);
}

void weir_inputs_destroy(input_array *inputs)
{
    for (size_t i = 0; i < inputs->count; i++) {
        if (inputs->items[i].trace)
            weir_trace_close(inputs->items[i].trace);
        free(inputs->items[i].path);
    }
    free(inputs->items);
}
