#include "live/publisher.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/keeper.h"
#include "base/log.h"
#include "base/process.h"
#include "live/flight.h"
#include "live/page.h"
#include "live/watch.h"

#define PERIOD (250 * LIVE_MILLISECOND)
#define RETRY_PERIOD (2 * LIVE_SECOND)
#define READER_STAYS (2 * LIVE_SECOND)
#define EXIT_PATIENCE (250 * LIVE_MILLISECOND)

/* Each takes a file descriptor. */
enum {
    MOST_PAGES = 64
};

struct publication {
    struct list link;
    struct live_folders folders;
    struct live_page page;
    struct live_view view;
    struct live_watch *watches[LIVE_MOST_DEVICES]; /* in order of ordinal, one for each device of the view */
    struct host_pool *_Atomic *host;               /* the allocator's; NULL once that is being closed */
    uint64_t request;                              /* as last read from the page */
    uint64_t due;
};

static struct publisher {
    pthread_mutex_t thread_lock; /* guards starting and stopping the ticker, and comes first */
    pthread_mutex_t lock;        /* guards the rest, and every publication */
    struct ticker ticker;
    struct keeper keeper; /* of every page */
    bool ticking;
    struct list publications, flights;
    struct publication *of_flights;
    size_t page_count;
    uint64_t allocators;
    pid_t pid;
    atomic_bool exiting;
} publisher;

static struct publication *publication_of(struct list *link)
{
    return CONTAINER_OF(link, struct publication, link);
}

/* A job takes a publication. */
static weir_status have_keeper(weir_status (*job)(void *), struct publication *publication)
{
    return weir_keeper_run(&publisher.keeper, job, publication);
}

static weir_status remove_page(void *argument)
{
    struct publication *publication = argument;
    publisher.page_count -= publication->page.open;
    weir_live_page_remove(&publication->page);
    return WEIR_OK;
}

static weir_status replace_page(struct publication *publication)
{
    WEIR_TRY(remove_page(publication));
    if (publisher.page_count == MOST_PAGES)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the process already has %d pages", MOST_PAGES);
    WEIR_TRY(weir_live_page_create(&publication->page, &publication->folders));
    publisher.page_count++;
    return WEIR_OK;
}

static void describe_process(struct live_view *view)
{
    struct process process;
    weir_process_describe(&process);
    view->pid = (uint64_t)process.pid;
    view->rank = (uint64_t)process.rank;
    view->world_size = (uint64_t)process.world_size;
    snprintf(view->host, sizeof view->host, "%s", process.host);
    snprintf(view->command, sizeof view->command, "%s", process.command);
    snprintf(view->version, sizeof view->version, "%s", weir_version());
}

static void prepare(struct publication *publication)
{
    describe_process(&publication->view);
    for (size_t i = 0; i < publication->folders.count && !publisher.page_count; i++)
        (void)weir_live_folder_walk(publication->folders.paths[i], NULL, NULL);
}

static weir_status keep_page(void *argument)
{
    struct publication *publication = argument;
    if (!publication->view.pid)
        prepare(publication);
    if (!weir_live_page_intact(&publication->page))
        WEIR_TRY(replace_page(publication));
    publication->request = weir_live_page_request(&publication->page);
    return WEIR_OK;
}

/* A full file system takes the file, but not its contents. */
static weir_status write_page(void *argument)
{
    struct publication *publication = argument;
    weir_status status = weir_live_page_write(&publication->page, &publication->view);
    if (status == WEIR_OK || publication->folders.count == 1)
        return status;
    publication->page.first_folder++;
    WEIR_TRY(replace_page(publication));
    return weir_live_page_write(&publication->page, &publication->view);
}

static void watch_host(struct publication *publication)
{
    weir_watch_pinned(publication->host ? *publication->host : NULL, &publication->view.pinned);
}

static void gather(struct publication *publication)
{
    struct live_view *view = &publication->view;
    uint64_t request = publication->request;
    for (size_t i = 0; i < view->device_count; i++) {
        weir_watch_update(publication->watches[i]);
        if (request && request != view->request && !publisher.exiting)
            weir_watch_ask(publication->watches[i], &publisher.ticker);
        view->devices[i] = publication->watches[i]->figures;
    }
    watch_host(publication);
    view->request = request;
    view->published_at = weir_live_now();
}

static weir_status refresh(struct publication *publication)
{
    WEIR_TRY(have_keeper(keep_page, publication));
    if (publication->view.of_flights)
        WEIR_TRY(weir_flights_sample(
            &publisher.flights, weir_live_now() - publication->request < READER_STAYS, &publication->view));
    gather(publication);
    return have_keeper(write_page, publication);
}

static bool is_due(const struct publication *publication, uint64_t now)
{
    for (size_t i = 0; i < publication->view.device_count; i++)
        if (watch_has_answer(publication->watches[i]))
            return true;
    return now >= publication->due;
}

static void tick(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&publisher.lock);
    uint64_t now = weir_live_now();
    LIST_EACH (link, &publisher.publications) {
        struct publication *publication = publication_of(link);
        if (!publisher.exiting && is_due(publication, now))
            publication->due = now + (refresh(publication) == WEIR_OK ? PERIOD / 2 : RETRY_PERIOD);
    }
    pthread_mutex_unlock(&publisher.lock);
}

/* However long a pause takes, one more try follows it. */
static bool pause_before(uint64_t deadline)
{
    if (weir_live_now() >= deadline)
        return false;
    weir_live_sleep(LIVE_MILLISECOND);
    return true;
}

static void cancel_probes(struct publication *publication, uint64_t deadline)
{
    for (size_t i = 0; i < publication->view.device_count; i++) {
        struct live_watch *watch = publication->watches[i];
        watch->probe.cancelled = true;
        while (!weir_watch_try_join(watch) && pause_before(deadline))
            ;
    }
}

/* This is registered after the driver has started, so it runs before that shuts down. It may run in a signal
 * handler or beside a stuck driver, so it waits for nothing for long; a page that it leaves is a dead one. */
static void end_at_exit(void)
{
    uint64_t deadline = weir_live_now() + EXIT_PATIENCE;
    if (publisher.pid != getpid())
        return;
    publisher.exiting = true;
    while (pthread_mutex_trylock(&publisher.lock) != 0)
        if (!pause_before(deadline))
            return;
    LIST_EACH (link, &publisher.publications) {
        (void)have_keeper(remove_page, publication_of(link));
        cancel_probes(publication_of(link), deadline);
    }
    pthread_mutex_unlock(&publisher.lock);
}

static void reset_publisher(void)
{
    memset(&publisher, 0, sizeof publisher);
    pthread_mutex_init(&publisher.thread_lock, NULL);
    pthread_mutex_init(&publisher.lock, NULL);
    list_init(&publisher.publications);
    list_init(&publisher.flights);
    publisher.pid = getpid();
}

static void prepare_process(void)
{
    reset_publisher();
    pthread_atfork(NULL, NULL, reset_publisher);
    (void)atexit(end_at_exit);
}

static weir_status add_publication(struct publication **added)
{
    struct publication *publication = *added = calloc(1, sizeof *publication);
    if (!publication)
        return WEIR_FAIL_HOST_MEMORY();
    weir_live_folders(&publication->folders);
    list_append(&publisher.publications, &publication->link);
    return WEIR_OK;
}

static weir_status add_watch(struct publication *publication, struct device *device)
{
    struct live_view *view = &publication->view;
    if (view->device_count == LIVE_MOST_DEVICES)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the page already has %d devices", LIVE_MOST_DEVICES);
    struct live_device *devices = realloc(view->devices, (view->device_count + 1) * sizeof *devices);
    view->devices = devices ? devices : view->devices;
    struct live_watch *watch = devices ? malloc(sizeof *watch) : NULL;
    if (!watch)
        return WEIR_FAIL_HOST_MEMORY();
    weir_watch_init(watch, device, view->simulated);
    size_t at = view->device_count++;
    for (; at && publication->watches[at - 1]->figures.ordinal > watch->figures.ordinal; at--)
        publication->watches[at] = publication->watches[at - 1];
    publication->watches[at] = watch;
    publication->due = 0;
    return WEIR_OK;
}

static weir_status publish(struct publication *publication)
{
    if (!publisher.ticking)
        WEIR_TRY(weir_ticker_start(&publisher.ticker, "weir-live", PERIOD, tick, NULL));
    publisher.ticking = true;
    WEIR_TRY(have_keeper(keep_page, publication));
    weir_ticker_wake(&publisher.ticker);
    return WEIR_OK;
}

static weir_status add_device(const struct live_source *source, struct device *device)
{
    if (!*source->publication) {
        WEIR_TRY(add_publication(source->publication));
        (*source->publication)->view.allocator = publisher.allocators++;
        (*source->publication)->view.simulated = source->simulated;
        (*source->publication)->host = source->host;
    }
    WEIR_TRY(add_watch(*source->publication, device));
    return publish(*source->publication);
}

static weir_status add_flight(weir_flight *flight)
{
    list_append(&publisher.flights, &flight->link);
    if (!publisher.of_flights)
        WEIR_TRY(add_publication(&publisher.of_flights));
    publisher.of_flights->view.of_flights = true;
    return publish(publisher.of_flights);
}

static void take_both_locks(void)
{
    static pthread_once_t prepared = PTHREAD_ONCE_INIT;

    pthread_once(&prepared, prepare_process);
    pthread_mutex_lock(&publisher.thread_lock);
    pthread_mutex_lock(&publisher.lock);
}

static void leave_both_locks(void)
{
    pthread_mutex_unlock(&publisher.lock);
    pthread_mutex_unlock(&publisher.thread_lock);
}

void weir_live_add_flight(weir_flight *flight)
{
    take_both_locks();
    weir_status status = publisher.exiting ? WEIR_OK : add_flight(flight);
    leave_both_locks();
    if (status != WEIR_OK)
        weir_log(WEIR_LOG_INFO, "weir stats cannot see NCCL's calls: %s", weir_last_error());
}

void weir_live_remove_flight(weir_flight *flight)
{
    pthread_mutex_lock(&publisher.lock);
    list_remove(&flight->link);
    pthread_mutex_unlock(&publisher.lock);
}

void weir_live_add_device(const struct live_source *source, struct device *device)
{
    take_both_locks();
    weir_status status = publisher.exiting ? WEIR_OK : add_device(source, device);
    leave_both_locks();
    if (status != WEIR_OK)
        weir_log(WEIR_LOG_INFO, "weir stats cannot see device %d: %s", device->ordinal, weir_last_error());
}

void weir_live_leave_host(struct publication *publication)
{
    if (!publication)
        return;
    pthread_mutex_lock(&publisher.lock);
    watch_host(publication);
    publication->host = NULL;
    pthread_mutex_unlock(&publisher.lock);
}

void weir_live_leave_devices(struct publication *publication)
{
    if (!publication)
        return;
    pthread_mutex_lock(&publisher.lock);
    for (size_t i = 0; i < publication->view.device_count; i++)
        weir_watch_leave(publication->watches[i]);
    pthread_mutex_unlock(&publisher.lock);
    for (size_t i = 0; i < publication->view.device_count; i++)
        weir_watch_join(publication->watches[i]);
}

void weir_live_end(struct publication *publication)
{
    if (!publication)
        return;
    pthread_mutex_lock(&publisher.thread_lock);
    pthread_mutex_lock(&publisher.lock);
    if (publication->page.open)
        (void)have_keeper(remove_page, publication);
    list_remove(&publication->link);
    if (list_empty(&publisher.publications))
        weir_keeper_stop(&publisher.keeper);
    bool last = publisher.ticking && list_empty(&publisher.publications);
    publisher.ticking &= !last;
    pthread_mutex_unlock(&publisher.lock);
    if (last)
        weir_ticker_stop(&publisher.ticker);
    pthread_mutex_unlock(&publisher.thread_lock);
    for (size_t i = 0; i < publication->view.device_count; i++)
        free(publication->watches[i]);
    free(publication->view.devices);
    free(publication);
}
