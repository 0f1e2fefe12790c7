#include "record/file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"

static bool blames_path(int error)
{
    return error == ENOENT || error == ENOTDIR || error == ENAMETOOLONG || error == ELOOP ||
           error == EACCES || error == EPERM || error == EROFS;
}

static weir_status refuse_folder(const char *folder, int error)
{
    return WEIR_FAIL(blames_path(error) ? WEIR_ERROR_INVALID_ARGUMENT : WEIR_ERROR_INVALID_STATE,
                     "cannot record in the folder %s: %s", QUOTED(weir_text(folder)), strerror(error));
}

static int make_folder(const char *path)
{
    struct stat found;
    int error = mkdir(path, 0777) == 0 ? 0 : errno;
    if (error && stat(path, &found) == 0)
        return S_ISDIR(found.st_mode) ? 0 : ENOTDIR;
    return error;
}

static int make_folders(char *path)
{
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        int error = make_folder(path);
        *slash = '/';
        if (error)
            return error;
    }
    return make_folder(path);
}

weir_status weir_folder_prepare(const char *folder, char resolved[static PATH_MAX])
{
    char path[PATH_MAX];
    int error = snprintf(path, sizeof path, "%s", folder) < PATH_MAX ? make_folders(path) : ENAMETOOLONG;
    if (!error && (!realpath(folder, resolved) || faccessat(AT_FDCWD, resolved, W_OK | X_OK, AT_EACCESS)))
        error = errno;
    return error ? refuse_folder(folder, error) : WEIR_OK;
}

/* Opens the file again if the keeper has lost it. */
static int keep_open(struct record_file *file)
{
    if (weir_descriptor_names(file->descriptor, &file->identity))
        return 0;
    file->descriptor = weir_descriptor_lift(open(file->path, O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC));
    if (file->descriptor < 0)
        return errno;
    if (weir_descriptor_names(file->descriptor, &file->identity))
        return 0;
    close(file->descriptor);
    file->descriptor = -1;
    return ESTALE;
}

struct writing {
    struct record_file *file;
    const uint8_t *start, *end;
};

/* Passing RLIMIT_FSIZE raises SIGXFSZ on the thread that writes, and a keeper blocks it. */
static weir_status write_bytes(void *argument)
{
    const struct writing *writing = argument;
    struct record_file *file = writing->file;
    file->error = keep_open(file);
    if (!file->error)
        file->error =
            weir_descriptor_write(file->descriptor, writing->start, (size_t)(writing->end - writing->start));
    return WEIR_OK;
}

static void write_quietly(struct record_file *file, const uint8_t *start, const uint8_t *end)
{
    if (!file->error && start != end &&
        weir_keeper_run(file->keeper, write_bytes, &(struct writing){file, start, end}) != WEIR_OK)
        file->error = ENOMEM;
}

static void write_pending(struct record_file *file)
{
    write_quietly(file, file->pending, file->pending + file->used);
    file->used = 0;
}

void weir_file_write(struct record_file *file, const uint8_t *start, const uint8_t *end)
{
    write_pending(file);
    write_quietly(file, start, end);
}

void weir_file_put(struct record_file *file, const struct event *event)
{
    if (file->used + RECORD_LIMIT > sizeof file->pending)
        write_pending(file);
    uint64_t previous = event->kind == EVENT_TURN ? 0 : file->time;
    file->used = (size_t)(weir_event_encode(event, previous, file->pending + file->used) - file->pending);
    file->time = event->time;
}

weir_status weir_file_check(const struct record_file *file)
{
    if (file->error)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "cannot write %s: %s", QUOTED(weir_text(file->path)),
                         strerror(file->error));
    return WEIR_OK;
}

static weir_status close_descriptor(void *argument)
{
    struct record_file *file = argument;
    if (weir_descriptor_names(file->descriptor, &file->identity) && close(file->descriptor) != 0 &&
        errno != EINTR && !file->error)
        file->error = errno;
    file->descriptor = -1;
    return WEIR_OK;
}

weir_status weir_file_close(struct record_file *file)
{
    write_pending(file);
    (void)weir_keeper_run(file->keeper, close_descriptor, file);
    return weir_file_check(file);
}

static void put_number(struct record_file *file, enum fact fact, int64_t value)
{
    if (value >= 0)
        weir_file_put(file, &(struct event){.kind = EVENT_FACT, .id = fact, .value = (uint64_t)value});
}

static void put_text(struct record_file *file, enum fact fact, const char *text)
{
    uint32_t length = (uint32_t)strlen(text);
    weir_file_put(file, &(struct event){.kind = EVENT_FACT, .id = fact, .text = text, .text_length = length});
}

static void write_heading(struct record_file *file, const struct heading *heading)
{
    memcpy(file->pending, TRACE_MAGIC, TRACE_MAGIC_SIZE);
    file->pending[TRACE_MAGIC_SIZE] = TRACE_VERSION;
    file->used = TRACE_MAGIC_SIZE + 1;
    put_number(file, FACT_RANK, heading->process.rank);
    put_number(file, FACT_WORLD_SIZE, heading->process.world_size);
    put_number(file, FACT_PID, heading->process.pid);
    put_number(file, FACT_STARTED, (int64_t)heading->started);
    put_text(file, FACT_HOST, heading->process.host);
    put_text(file, FACT_COMMAND, heading->process.command);
    put_text(file, FACT_VERSION, weir_version());
    if (heading->ring)
        put_number(file, FACT_RING, 1);
    if (heading->simulated)
        put_number(file, FACT_SIMULATED, 1);
    write_pending(file);
}

static bool make_name(char path[static PATH_MAX], const char *folder, const struct heading *heading,
                      uint32_t number)
{
    const struct process *process = &heading->process;
    char rank[32] = "", host[sizeof process->host] = "", suffix[32] = "";
    if (process->rank >= 0)
        snprintf(rank, sizeof rank, "rank%" PRId64 "-", process->rank);
    for (size_t i = 0; process->host[i] && process->host[i] != '.'; i++)
        host[i] = (char)(isalnum((unsigned char)process->host[i]) ? process->host[i] : '-');
    if (heading->ring || number > 1)
        snprintf(suffix, sizeof suffix, "%s%" PRIu32, heading->ring ? ".oom-" : ".", number);
    return snprintf(path, PATH_MAX, "%s/%s%s-%" PRId64 "%s.weir", folder, rank, *host ? host : "host",
                    process->pid, suffix) < PATH_MAX;
}

static weir_status open_new(void *argument)
{
    struct record_file *file = argument;
    file->descriptor = weir_descriptor_lift(open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    file->error = file->descriptor >= 0 && fstat(file->descriptor, &file->identity) == 0 ? 0 : errno;
    return WEIR_OK;
}

weir_status weir_file_create(struct record_file *file, struct keeper *keeper, const char *folder,
                             const struct heading *heading, uint32_t *number)
{
    file->keeper = keeper;
    file->time = 0;
    do {
        if (!make_name(file->path, folder, heading, (*number)++))
            return refuse_folder(folder, ENAMETOOLONG);
        WEIR_TRY(weir_keeper_run(keeper, open_new, file));
    } while (file->error == EEXIST || file->error == EINTR);
    if (file->error)
        return refuse_folder(folder, file->error);
    write_heading(file, heading);
    if (!file->error)
        return WEIR_OK;
    (void)weir_file_close(file);
    unlink(file->path);
    return refuse_folder(folder, file->error);
}
