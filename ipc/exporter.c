#include "ipc/exporter.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/keeper.h"
#include "base/own_thread.h"

enum {
    REQUEST_SECONDS = 10,
    RETRY_NS = 10000000,
    IDLE_MILLISECONDS = 1000
};

/* One of the keeper's descriptors. */
struct socket {
    int descriptor;
    struct stat identity;
};

struct exporter {
    struct list link;
    struct device *_Atomic *devices;
    int device_count;
    struct channel_name name;
    struct socket listener, board_file;
    struct board *board;
    atomic_bool stopping;
    struct keeper keeper;
    struct lasting_thread thread;
};

/* One request, from its arrival to its reply. */
struct exchange {
    struct exporter *exporter;
    struct socket importer, relay;
    struct channel_name relay_name;
    struct request request;
    struct reply reply;
    bool has_pages; /* waiting at the relay */
};

static pthread_mutex_t exporters_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list exporters = {&exporters, &exporters};
static pthread_once_t fork_watch = PTHREAD_ONCE_INIT;

static bool asks_for_pages(const struct request *request)
{
    return request->from < request->to;
}

static weir_status answer(const struct exporter *exporter, const struct request *request, struct reply *reply,
                          struct descriptors *pages)
{
    uint64_t ordinal = request->claim.device;
    struct device *device = ordinal < (uint64_t)exporter->device_count ? exporter->devices[ordinal] : NULL;
    if (!device)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "the exporting process has no such device");
    WEIR_TRY(device_enter(device));
    if (asks_for_pages(request)) /* only now, or a wait for the lock would keep the program's files open */
        weir_descriptors_start_copy();
    return device_leave(device, weir_claim_answer(device, exporter->board, request, reply, pages));
}

static void note_outcome(struct reply *reply, weir_status status)
{
    reply->status = status;
    if (status != WEIR_OK)
        snprintf(reply->error, sizeof reply->error, "%s", weir_last_error());
}

static weir_status send_to_relay(struct exchange *exchange, const struct descriptors *pages)
{
    int channel;
    WEIR_TRY(weir_channel_connect(&exchange->relay_name, &channel));
    weir_status status = weir_channel_send(channel, "", 1, pages);
    close(channel);
    exchange->has_pages = status == WEIR_OK;
    return status;
}

static void *run_courier(void *argument)
{
    struct exchange *exchange = argument;
    struct descriptors pages = {0};
    weir_thread_name("weir-courier");
    weir_status status = answer(exchange->exporter, &exchange->request, &exchange->reply, &pages);
    if (status == WEIR_OK && pages.count)
        status = send_to_relay(exchange, &pages);
    note_outcome(&exchange->reply, status);
    weir_descriptors_close(&pages);
    weir_descriptors_done();
    return NULL;
}

/* The courier uses the exchange, so the wait for it is not cancelled. */
static void fetch_pages(struct exchange *exchange)
{
    pthread_t courier;
    if (!asks_for_pages(&exchange->request)) {
        note_outcome(&exchange->reply, answer(exchange->exporter, &exchange->request, &exchange->reply,
                                              &(struct descriptors){0}));
        return;
    }
    weir_status status = weir_thread_start(&courier, run_courier, exchange);
    if (status != WEIR_OK) {
        note_outcome(&exchange->reply, status);
        return;
    }
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    pthread_join(courier, NULL);
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
}

static bool is_open(const struct socket *socket)
{
    return weir_descriptor_names(socket->descriptor, &socket->identity);
}

static void close_socket(struct socket *socket)
{
    if (is_open(socket))
        close(socket->descriptor);
    socket->descriptor = -1;
}

/* Takes the status of the call that was to open it. */
static weir_status note_opened(struct socket *socket, weir_status status)
{
    if (status != WEIR_OK || fstat(socket->descriptor, &socket->identity) != 0)
        socket->descriptor = -1;
    return status;
}

static weir_status listen_at(struct socket *listener, const struct channel_name *name)
{
    return note_opened(listener, weir_channel_listen(name, &listener->descriptor));
}

static weir_status keep_listening(void *argument)
{
    struct exporter *exporter = argument;
    return is_open(&exporter->listener) ? WEIR_OK : listen_at(&exporter->listener, &exporter->name);
}

static weir_status read_request(struct exchange *exchange)
{
    struct descriptors unwanted;
    struct socket *importer = &exchange->importer;
    WEIR_TRY(note_opened(
        importer, weir_channel_accept(exchange->exporter->listener.descriptor, &importer->descriptor)));
    WEIR_TRY(weir_channel_receive(importer->descriptor, &exchange->request, sizeof exchange->request,
                                  REQUEST_SECONDS, &unwanted));
    weir_descriptors_close(&unwanted);
    return WEIR_OK;
}

static weir_status open_relay(struct exchange *exchange)
{
    WEIR_TRY(weir_random_bytes(&exchange->relay_name, sizeof exchange->relay_name));
    return listen_at(&exchange->relay, &exchange->relay_name);
}

/* On the keeper. It leaves the importer's socket open only if there is a request. */
static weir_status await_request(void *argument)
{
    struct exchange *exchange = argument;
    struct exporter *exporter = exchange->exporter;
    WEIR_TRY(keep_listening(exporter));
    struct pollfd watched = {.fd = exporter->listener.descriptor, .events = POLLIN};
    if (poll(&watched, 1, IDLE_MILLISECONDS) <= 0 || exporter->stopping || !is_open(&exporter->listener))
        return WEIR_OK;
    weir_status status = read_request(exchange);
    if (status != WEIR_OK)
        close_socket(&exchange->importer);
    else if (asks_for_pages(&exchange->request))
        note_outcome(&exchange->reply, open_relay(exchange));
    return status;
}

static weir_status take_from_relay(const struct socket *relay, struct descriptors *pages)
{
    int channel;
    if (!is_open(relay))
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the exporting process has closed Weir's socket");
    WEIR_TRY(weir_channel_accept(relay->descriptor, &channel));
    weir_status status = weir_channel_receive(channel, &(char){0}, 1, REQUEST_SECONDS, pages);
    close(channel);
    return status;
}

static void send_with_board(struct exchange *exchange, struct descriptors sent)
{
    const struct socket *board = &exchange->exporter->board_file;
    struct reply *reply = &exchange->reply;
    reply->has_board = reply->status == WEIR_OK && exchange->request.wants_board &&
                       sent.count <= PAGES_A_REPLY && is_open(board);
    if (reply->has_board)
        sent.items[sent.count++] = board->descriptor;
    (void)weir_channel_send(exchange->importer.descriptor, reply, sizeof *reply, &sent);
}

/* On the keeper. If it fails, the importer reports it. */
static weir_status send_reply(void *argument)
{
    struct exchange *exchange = argument;
    struct descriptors pages = {0};
    if (exchange->has_pages)
        note_outcome(&exchange->reply, take_from_relay(&exchange->relay, &pages));
    if (is_open(&exchange->importer))
        send_with_board(exchange, pages);
    weir_descriptors_close(&pages);
    close_socket(&exchange->relay);
    close_socket(&exchange->importer);
    return WEIR_OK;
}

/* Gives whether to go on. */
static bool serve_next(void *argument)
{
    struct exporter *exporter = argument;
    struct exchange exchange = {.exporter = exporter, .importer.descriptor = -1, .relay.descriptor = -1};
    if (weir_keeper_run(&exporter->keeper, await_request, &exchange) != WEIR_OK) {
        weir_nap(RETRY_NS); /* out of descriptors, the listener stays readable */
    } else if (exchange.importer.descriptor >= 0) {
        if (exchange.reply.status == WEIR_OK)
            fetch_pages(&exchange);
        (void)weir_keeper_run(&exporter->keeper, send_reply, &exchange);
    }
    return !exporter->stopping;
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
    LIST_EACH_SAFE (link, &exporters) {
        close_socket(&CONTAINER_OF(link, struct exporter, link)->listener);
        close_socket(&CONTAINER_OF(link, struct exporter, link)->board_file);
        list_remove(link);
    }
    unlock_exporters();
}

static void watch_forks(void)
{
    pthread_atfork(lock_exporters, unlock_exporters, close_in_child);
}

static weir_status open_up(void *argument)
{
    struct exporter *exporter = argument;
    WEIR_TRY(keep_listening(exporter));
    return note_opened(&exporter->board_file,
                       weir_board_create(&exporter->board, &exporter->board_file.descriptor));
}

static weir_status close_down(void *argument)
{
    struct exporter *exporter = argument;
    close_socket(&exporter->listener);
    close_socket(&exporter->board_file);
    if (exporter->board)
        weir_board_retire(exporter->board);
    return WEIR_OK;
}

static void stop_keeper(struct exporter *exporter)
{
    if (exporter->keeper.running)
        (void)weir_keeper_run(&exporter->keeper, close_down, exporter);
    weir_keeper_stop(&exporter->keeper);
}

static void listen_again(void *argument)
{
    struct exporter *exporter = argument;
    (void)weir_keeper_run(&exporter->keeper, keep_listening, exporter);
}

static weir_status launch(struct exporter *exporter)
{
    exporter->listener.descriptor = exporter->board_file.descriptor = -1;
    exporter->thread = (struct lasting_thread){
        .name = "weir-exporter", .step = serve_next, .resume = listen_again, .context = exporter};
    WEIR_TRY(weir_random_bytes(&exporter->name, sizeof exporter->name));
    weir_status status = weir_keeper_run(&exporter->keeper, open_up, exporter);
    if (status == WEIR_OK)
        status = weir_lasting_thread_start(&exporter->thread);
    if (status == WEIR_OK)
        list_append(&exporters, &exporter->link);
    else
        stop_keeper(exporter);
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
        weir_exporter_free(exporter);
    return status;
}

weir_status weir_exporter_start(struct exporter **exporter, struct device *_Atomic *devices, int device_count)
{
    pthread_once(&fork_watch, watch_forks);
    lock_exporters();
    weir_status status = *exporter ? WEIR_OK : create_exporter(devices, device_count, exporter);
    unlock_exporters();
    return status;
}

struct channel_name weir_exporter_name(const struct exporter *exporter)
{
    return exporter->name;
}

struct board *weir_exporter_board(const struct exporter *exporter)
{
    return exporter->board;
}

static weir_status knock(void *name)
{
    int channel;
    WEIR_TRY(weir_channel_connect(name, &channel));
    close(channel);
    return WEIR_OK;
}

/* If this fails, the thread notices within a second. */
static void wake(struct exporter *exporter)
{
    struct keeper visitor = {0};
    (void)weir_keeper_run(&visitor, knock, &exporter->name);
    weir_keeper_stop(&visitor);
}

void weir_exporter_stop(struct exporter *exporter)
{
    if (!exporter)
        return;
    exporter->stopping = true;
    wake(exporter);
    weir_lasting_thread_join(&exporter->thread);
    lock_exporters();
    stop_keeper(exporter);
    list_remove(&exporter->link);
    unlock_exporters();
}

void weir_exporter_free(struct exporter *exporter)
{
    if (exporter)
        weir_board_close(exporter->board);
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
