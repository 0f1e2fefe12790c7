#include "live/publisher.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/process.h"
#include "live/page.h"
#include "live/watch.h"

#define PERIOD (250 * LIVE_MILLISECOND)
#define RETRY_PERIOD (2 * LIVE_SECOND)
#define EXIT_PATIENCE (250 * LIVE_MILLISECOND)

/* Each takes one of the program's file descriptors. */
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
    uint64_t due;
};

static struct publisher {
    pthread_mutex_t thread_lock; /* guards starting and stopping the ticker, and comes first */
    pthread_mutex_t lock;        /* guards the rest, and every publication */
    struct ticker ticker;
    bool ticking;
    struct list publications;
    size_t page_count;
    struct live_page *_Atomic pages[MOST_PAGES]; /* for a forked child, which cannot trust the list */
    uint64_t allocators;
    pid_t pid;
    atomic_bool exiting;
} publisher;

static struct publication *publication_of(struct list *link)
{
    return CONTAINER_OF(link, struct publication, link);
}

static void replace_page(const struct live_page *old, struct live_page *page)
{
    size_t at = 0;
    while (publisher.pages[at] != old)
        at++;
    publisher.pages[at] = page;
}

static weir_status make_page(struct publication *publication)
{
    if (publisher.page_count == MOST_PAGES)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the process already has %d pages", MOST_PAGES);
    WEIR_TRY(weir_live_page_create(&publication->page, &publication->folders));
    replace_page(NULL, &publication->page);
    publisher.page_count++;
    return WEIR_OK;
}

static void remove_page(struct publication *publication)
{
    if (!publication->page.open)
        return;
    weir_live_page_remove(&publication->page);
    replace_page(&publication->page, NULL);
    publisher.page_count--;
}

static weir_status keep_page(struct publication *publication)
{
    if (weir_live_page_intact(&publication->page))
        return WEIR_OK;
    remove_page(publication);
    return make_page(publication);
}

static void watch_host(struct publication *publication)
{
    weir_watch_pinned(publication->host ? *publication->host : NULL, &publication->view.pinned);
}

static weir_status publish(struct publication *publication)
{
    struct live_view *view = &publication->view;
    uint64_t request = weir_live_page_request(&publication->page);
    for (size_t i = 0; i < view->device_count; i++) {
        weir_watch_update(publication->watches[i]);
        if (request && request != view->request && !publisher.exiting)
            weir_watch_ask(publication->watches[i], &publisher.ticker);
        view->devices[i] = publication->watches[i]->figures;
    }
    watch_host(publication);
    view->request = request;
    view->published_at = weir_live_now();
    return weir_live_page_write(&publication->page, view);
}

/* A full file system takes the file, but not its contents. */
static weir_status move_to_next_folder(struct publication *publication)
{
    remove_page(publication);
    publication->page.first_folder++;
    WEIR_TRY(make_page(publication));
    return publish(publication);
}

static weir_status refresh(struct publication *publication)
{
    WEIR_TRY(keep_page(publication));
    weir_status status = publish(publication);
    return status != WEIR_OK && publication->folders.count > 1 ? move_to_next_folder(publication) : status;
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
        remove_page(publication_of(link));
        cancel_probes(publication_of(link), deadline);
    }
    pthread_mutex_unlock(&publisher.lock);
}

static void reset_publisher(void)
{
    for (size_t i = 0; i < MOST_PAGES; i++)
        if (publisher.pages[i])
            weir_live_page_close(publisher.pages[i]);
    memset(&publisher, 0, sizeof publisher);
    pthread_mutex_init(&publisher.thread_lock, NULL);
    pthread_mutex_init(&publisher.lock, NULL);
    list_init(&publisher.publications);
    publisher.pid = getpid();
}

static void prepare_process(void)
{
    reset_publisher();
    pthread_atfork(NULL, NULL, reset_publisher);
    (void)atexit(end_at_exit);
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

static weir_status add_publication(const struct live_source *source, struct publication **added)
{
    struct publication *publication = *added = calloc(1, sizeof *publication);
    if (!publication)
        return WEIR_FAIL_HOST_MEMORY();
    describe_process(&publication->view);
    publication->view.allocator = publisher.allocators++;
    publication->view.simulated = source->simulated;
    publication->host = source->host;
    weir_live_folders(&publication->folders);
    for (size_t i = 0; i < publication->folders.count && !publisher.page_count; i++)
        (void)weir_live_folder_walk(publication->folders.paths[i], NULL, NULL);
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

static weir_status add_device(const struct live_source *source, struct device *device)
{
    if (!*source->publication)
        WEIR_TRY(add_publication(source, source->publication));
    struct publication *publication = *source->publication;
    WEIR_TRY(add_watch(publication, device));
    if (!publisher.ticking)
        WEIR_TRY(weir_ticker_start(&publisher.ticker, "weir-live", PERIOD, tick, NULL));
    publisher.ticking = true;
    WEIR_TRY(keep_page(publication));
    weir_ticker_wake(&publisher.ticker);
    return WEIR_OK;
}

void weir_live_add_device(const struct live_source *source, struct device *device)
{
    static pthread_once_t prepared = PTHREAD_ONCE_INIT;

    pthread_once(&prepared, prepare_process);
    pthread_mutex_lock(&publisher.thread_lock);
    pthread_mutex_lock(&publisher.lock);
    weir_status status = publisher.exiting ? WEIR_OK : add_device(source, device);
    pthread_mutex_unlock(&publisher.lock);
    pthread_mutex_unlock(&publisher.thread_lock);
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

/* Keeps the thread's error text, which may be that of closing a device. */
static void remove_page_quietly(struct publication *publication)
{
    char error[WEIR_ERROR_TEXT_SIZE];
    snprintf(error, sizeof error, "%s", weir_last_error());
    remove_page(publication);
    weir_set_error("%s", error);
}

void weir_live_end(struct publication *publication)
{
    if (!publication)
        return;
    pthread_mutex_lock(&publisher.thread_lock);
    pthread_mutex_lock(&publisher.lock);
    remove_page_quietly(publication);
    list_remove(&publication->link);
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
