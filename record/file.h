/* A recording's file: its folder, its name, its first records, and writing to it. A keeper holds it
 * open. The owner locks. */
#ifndef WEIR_RECORD_FILE_H
#define WEIR_RECORD_FILE_H

#include <limits.h>

#include <weir/status.h>

#include "base/descriptor.h"
#include "base/keeper.h"
#include "base/process.h"
#include "stats/codec.h"

/* What a file says of itself. */
struct heading {
    struct process process;
    uint64_t started;
    bool simulated, ring;
};

struct record_file {
    struct keeper *keeper;
    int descriptor;
    struct stat identity;
    int error;     /* the errno of the first write that failed, after which none is made */
    uint64_t time; /* of the latest record */
    char path[PATH_MAX];
    size_t used;
    uint8_t pending[16 * RECORD_LIMIT];
};

/* Makes a folder and its parents, checks that it can be written, and gives a name for it that survives a
 * change of the working folder. Here and in creating a file, a bad path is WEIR_ERROR_INVALID_ARGUMENT, and
 * other trouble, such as a full disk, WEIR_ERROR_INVALID_STATE. */
weir_status weir_folder_prepare(const char *folder, char resolved[static PATH_MAX]);

/* Creates a file that did not exist, and writes its heading. It tries the numbers from *number on, and leaves
 * the next one there. */
weir_status weir_file_create(struct record_file *file, struct keeper *keeper, const char *folder,
                             const struct heading *heading, uint32_t *number);

/* Single events wait in the file's own buffer, until it fills or whole turns are written. */
void weir_file_put(struct record_file *file, const struct event *event);
void weir_file_write(struct record_file *file, const uint8_t *start, const uint8_t *end);

/* Words the file's error, if it has one. */
weir_status weir_file_check(const struct record_file *file);
weir_status weir_file_close(struct record_file *file);

#endif
