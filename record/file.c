#include "record/file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"

static weir_status refuse_folder(const char *folder, int error)
{
    return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "cannot record in the folder %s: %s",
                     QUOTED(weir_text(folder)), strerror(error));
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

/* Opens the file again if the program has closed the descriptor, whose number is then not Weir's. */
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

/* Passing RLIMIT_FSIZE raises SIGXFSZ on the thread that writes, which would end the program. */
static void write_quietly(struct record_file *file, const uint8_t *start, const uint8_t *end)
{
    sigset_t too_large, before;
    if (file->error || start == end)
        return;
    file->error = keep_open(file);
    if (file->error)
        return;
    sigemptyset(&too_large);
    sigaddset(&too_large, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &too_large, &before);
    file->error = weir_descriptor_write(file->descriptor, start, (size_t)(end - start));
    if (file->error == EFBIG)
        sigtimedwait(&too_large, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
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

weir_status weir_file_close(struct record_file *file)
{
    write_pending(file);
    if (weir_descriptor_names(file->descriptor, &file->identity) && close(file->descriptor) != 0 &&
        errno != EINTR && !file->error)
        file->error = errno;
    file->descriptor = -1;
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

weir_status weir_file_create(struct record_file *file, const char *folder, const struct heading *heading,
                             uint32_t *number)
{
    file->error = 0;
    file->time = 0;
    do {
        if (!make_name(file->path, folder, heading, (*number)++))
            return refuse_folder(folder, ENAMETOOLONG);
        file->descriptor =
            weir_descriptor_lift(open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    } while (file->descriptor < 0 && (errno == EEXIST || errno == EINTR));
    if (file->descriptor < 0)
        return refuse_folder(folder, errno);
    file->error = fstat(file->descriptor, &file->identity) == 0 ? 0 : errno;
    write_heading(file, heading);
    if (!file->error)
        return WEIR_OK;
    if (file->descriptor >= 0)
        close(file->descriptor);
    unlink(file->path);
    return refuse_folder(folder, file->error);
}
