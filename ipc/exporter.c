#include "ipc/exporter.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/own_thread.h"

enum {
    REQUEST_SECONDS = 10,
    RETRY_MILLISECONDS = 10,
    IDLE_MILLISECONDS = 1000
};

struct exporter {
    struct list link;
    struct device *_Atomic *devices;
    int device_count;
    struct channel_name name;
    int listener, stop;
    struct lasting_thread thread;
};

static pthread_mutex_t exporters_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list exporters = {&exporters, &exporters};
static pthread_once_t fork_watch = PTHREAD_ONCE_INIT;

static weir_status answer(const struct exporter *exporter, const struct request *request, struct reply *reply,
                          struct descriptors *pages)
{
    uint64_t ordinal = request->claim.device;
    struct device *device = ordinal < (uint64_t)exporter->device_count ? exporter->devices[ordinal] : NULL;
    if (!device)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "the exporting process has no such device");
    WEIR_TRY(device_enter(device));
    return device_leave(device, weir_claim_answer(device, request, reply, pages));
}

/* If the exchange fails, the importer reports it. */
static void serve(const struct exporter *exporter, int channel)
{
    struct request request;
    struct descriptors pages;
    if (weir_channel_receive(channel, &request, sizeof request, REQUEST_SECONDS, &pages) != WEIR_OK)
        return;
    weir_descriptors_close(&pages);
    struct reply reply = {0};
    reply.status = answer(exporter, &request, &reply, &pages);
    if (reply.status != WEIR_OK)
        snprintf(reply.error, sizeof reply.error, "%s", weir_last_error());
    (void)weir_channel_send(channel, &reply, sizeof reply, &pages);
    weir_descriptors_close(&pages);
}

static void serve_next(const struct exporter *exporter)
{
    int channel;
    if (weir_channel_accept(exporter->listener, &channel) == WEIR_OK) {
        serve(exporter, channel);
        close(channel);
    } else { /* out of descriptors, the listener stays readable */
        poll(&(struct pollfd){.fd = exporter->stop, .events = POLLIN}, 1, RETRY_MILLISECONDS);
    }
}

/* Gives whether to go on. */
static bool await_importer(void *argument)
{
    const struct exporter *exporter = argument;
    struct pollfd watched[] = {{.fd = exporter->stop, .events = POLLIN},
                               {.fd = exporter->listener, .events = POLLIN}};
    int ready = poll(watched, 2, IDLE_MILLISECONDS);
    if (ready > 0 && watched[0].revents)
        return false;
    if (ready)
        serve_next(exporter);
    return true;
}

static void close_sockets(struct exporter *exporter)
{
    list_remove(&exporter->link);
    close(exporter->listener);
    if (exporter->stop >= 0)
        close(exporter->stop);
}

static void lock_exporters(void)
{
    pthread_mutex_lock(&exporters_lock);
}

static void unlock_exporters(void)
{
    pthread_mutex_unlock(&exporters_lock);
}

static void close_in_child(void)
{
    LIST_EACH_SAFE (link, &exporters)
        close_sockets(CONTAINER_OF(link, struct exporter, link));
    unlock_exporters();
}

static void watch_forks(void)
{
    pthread_atfork(lock_exporters, unlock_exporters, close_in_child);
}

static weir_status start_thread(struct exporter *exporter)
{
    exporter->stop = eventfd(0, EFD_CLOEXEC);
    if (exporter->stop < 0)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "cannot serve importers: %m");
    exporter->thread =
        (struct lasting_thread){.name = "weir-exporter", .step = await_importer, .context = exporter};
    return weir_lasting_thread_start(&exporter->thread);
}

static weir_status launch(struct exporter *exporter)
{
    WEIR_TRY(weir_channel_listen(&exporter->name, &exporter->listener));
    list_append(&exporters, &exporter->link);
    weir_status status = start_thread(exporter);
    if (status != WEIR_OK)
        close_sockets(exporter);
    return status;
}

static weir_status create_exporter(struct device *_Atomic *devices, int device_count,
                                   struct exporter **created)
{
    struct exporter *exporter = calloc(1, sizeof *exporter);
    if (!exporter)
        return WEIR_FAIL_HOST_MEMORY();
    exporter->devices = devices;
    exporter->device_count = device_count;
    weir_status status = launch(exporter);
    if (status == WEIR_OK)
        *created = exporter;
    else
        free(exporter);
    return status;
}

weir_status weir_exporter_start(struct exporter **exporter, struct device *_Atomic *devices, int device_count,
                                struct channel_name *name)
{
    pthread_once(&fork_watch, watch_forks);
    lock_exporters();
    weir_status status = *exporter ? WEIR_OK : create_exporter(devices, device_count, exporter);
    if (status == WEIR_OK)
        *name = (*exporter)->name;
    unlock_exporters();
    return status;
}

void weir_exporter_stop(struct exporter *exporter)
{
    if (!exporter)
        return;
    eventfd_write(exporter->stop, 1);
    weir_lasting_thread_join(&exporter->thread);
    lock_exporters();
    close_sockets(exporter);
    unlock_exporters();
    free(exporter);
}

bool weir_exporter_is_local(const struct channel_name *name)
{
    bool found = false;
    lock_exporters();
    LIST_EACH (link, &exporters)
        found |= memcmp(&CONTAINER_OF(link, struct exporter, link)->name, name, sizeof *name) == 0;
    unlock_exporters();
    return found;
}
