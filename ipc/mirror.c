#include "ipc/mirror.h"

#include <string.h>
#include <sys/resource.h>

/* A window reaches at least this far past its first block, unless the process is short of addresses. */
#define USUAL_REACH GIB
#define LIMITED_REACH (32 * MIB)

static struct window *window_of(struct list *link)
{
    return CONTAINER_OF(link, struct window, link);
}

static struct source *source_of(struct list *link)
{
    return CONTAINER_OF(link, struct source, link);
}

static weir_status leave(struct mirror *mirror, weir_status status)
{
    pthread_mutex_unlock(&mirror->lock);
    return status;
}

void weir_mirror_init(struct mirror *mirror, struct device *device)
{
    *mirror = (struct mirror){.lock = PTHREAD_MUTEX_INITIALIZER, .device = device};
    list_init(&mirror->windows);
    list_init(&mirror->sources);
}

static weir_status sweep_windows(struct mirror *mirror)
{
    LIST_EACH_SAFE (link, &mirror->windows) {
        struct window *window = window_of(link);
        WEIR_TRY(weir_window_sweep(window, &mirror->sweep));
        if (!window->holders && list_empty(&window->pages))
            WEIR_TRY(weir_window_destroy(window, false));
    }
    return WEIR_OK;
}

static weir_status sweep(struct mirror *mirror)
{
    mirror->sweep.stale_left = false;
    weir_status status = sweep_windows(mirror);
    mirror->sweep.stale_left |= status != WEIR_OK;
    return status;
}

static bool sweep_for_source(void *argument)
{
    struct mirror *mirror = argument;
    pthread_mutex_lock(&mirror->lock);
    return leave(mirror, mirror->exiting ? WEIR_OK : sweep(mirror)) == WEIR_OK;
}

weir_status weir_mirror_sweep(struct mirror *mirror, uint64_t *unmaps)
{
    pthread_mutex_lock(&mirror->lock);
    weir_status status = sweep(mirror);
    *unmaps = mirror->sweep.unmaps;
    return leave(mirror, status);
}

weir_status weir_mirror_tidy(struct mirror *mirror, uint64_t covered)
{
    pthread_mutex_lock(&mirror->lock);
    mirror->sweep.covered = max_u64(mirror->sweep.covered, covered);
    return leave(mirror, mirror->sweep.stale_left ? sweep(mirror) : WEIR_OK);
}

static void note_exit(void *argument)
{
    struct mirror *mirror = argument;
    if (!weir_lock_soon(&mirror->lock))
        return;
    mirror->exiting = true;
    pthread_mutex_unlock(&mirror->lock);
}

static struct source *find_source(const struct mirror *mirror, const struct channel_name *name)
{
    LIST_EACH (link, &mirror->sources)
        if (memcmp(&source_of(link)->name, name, sizeof *name) == 0)
            return source_of(link);
    return NULL;
}

static void stop_source(struct source *source)
{
    list_remove(&source->link);
    weir_source_stop(source);
}

static struct source *add_source(struct mirror *mirror, const struct channel_name *name, int board)
{
    LIST_EACH_SAFE (link, &mirror->sources)
        if (source_of(link)->ended && !source_of(link)->windows)
            stop_source(source_of(link));
    struct source *source = weir_source_start(name, board, sweep_for_source, mirror);
    if (source)
        list_append(&mirror->sources, &source->link);
    return source;
}

static struct window *find_window(const struct mirror *mirror, const struct source *source,
                                  struct range range)
{
    LIST_EACH (link, &mirror->windows) {
        struct window *window = window_of(link);
        if (window->source == source && range_within(range, window->range) &&
            !weir_window_has_stale(window, range))
            return window;
    }
    return NULL;
}

static void take(struct lease *lease, struct window *window)
{
    lease->window = window;
    if (window)
        weir_window_hold(window, lease->range);
}

bool weir_mirror_lease(struct mirror *mirror, const struct claim *claim, struct lease *lease)
{
    pthread_mutex_lock(&mirror->lock);
    const struct source *source = lease->apart ? NULL : find_source(mirror, &claim->exporter);
    lease->range = (struct range){claim->start, claim->end};
    take(lease, source ? find_window(mirror, source, lease->range) : NULL);
    bool vouched = lease->window && claim->kind == CLAIM_BLOCK &&
                   weir_board_shows(source->board, (struct notice){claim->key, claim->slot});
    pthread_mutex_unlock(&mirror->lock);
    return vouched;
}

/* Blocks that were allocated in a row are mostly opened in a row, so a request that goes on where the last
 * one ended also takes the exported pages after it. */
static void narrow(const struct lease *lease, struct request *request)
{
    const struct window *window = lease->window;
    struct range missing = weir_window_missing(window, (struct range){request->from, lease->range.end});
    request->from = missing.start;
    request->to = request->ahead_to = missing.end;
    if (missing.start < missing.end && missing.start == window->fetched_to && missing.end == lease->range.end)
        request->ahead_to = weir_window_missing(window, (struct range){missing.start, window->range.end}).end;
}

void weir_mirror_prepare(struct mirror *mirror, const struct lease *lease, struct request *request)
{
    pthread_mutex_lock(&mirror->lock);
    request->to = request->ahead_to = lease->range.end;
    request->wants_board = !lease->window && !lease->apart && !find_source(mirror, &request->claim.exporter);
    if (lease->window)
        narrow(lease, request);
    pthread_mutex_unlock(&mirror->lock);
}

/* Windows of one reach start at its multiples, so there are few of them however the blocks lie. */
static struct range widen(const struct device *device, struct range range)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &limit);
    uint64_t reach = max_u64(limit.rlim_cur == RLIM_INFINITY ? USUAL_REACH : LIMITED_REACH, device->granule);
    while (limit.rlim_cur == RLIM_INFINITY && reach < range.end - range.start)
        reach *= 2;
    weir_address start = round_down(range.start, reach);
    return (struct range){start, max_u64(start + 2 * reach, range.end)};
}

static weir_status find_or_make_window(struct mirror *mirror, struct source *source, struct lease *lease)
{
    struct window *window = NULL;
    if (source) {
        WEIR_TRY(sweep(mirror)); /* which may clear one for it */
        window = find_window(mirror, source, lease->range);
    }
    if (!window) {
        struct range range = source ? widen(mirror->device, lease->range) : lease->range;
        WEIR_TRY(weir_window_create(mirror->device, source, range, &window));
        list_append(&mirror->windows, &window->link);
    }
    take(lease, window);
    return WEIR_OK;
}

static weir_status add(struct mirror *mirror, const struct claim *claim, struct lease *lease,
                       const struct reply *reply, const struct descriptors *pages, int board, bool *clash)
{
    if (!lease->window) {
        bool keeps = !lease->apart && pages->count && reply->pages[0].notice.tag;
        struct source *source = keeps ? find_source(mirror, &claim->exporter) : NULL;
        if (keeps && !source && board >= 0)
            source = add_source(mirror, &claim->exporter, board);
        WEIR_TRY(find_or_make_window(mirror, source, lease));
    }
    WEIR_TRY(weir_window_add(lease->window, reply, pages, lease->range, clash));
    /* A page that was withdrawn on its way has missed the source's sweep. */
    return pages->count ? weir_window_sweep(lease->window, &mirror->sweep) : WEIR_OK;
}

static void watch_exit(struct mirror *mirror)
{
    pthread_mutex_lock(&mirror->lock);
    bool first = !mirror->exit.run;
    if (first)
        mirror->exit = (struct exit_task){.run = note_exit, .context = mirror};
    pthread_mutex_unlock(&mirror->lock);
    if (first)
        weir_exit_add(&mirror->exit);
}

weir_status weir_mirror_add(struct mirror *mirror, const struct claim *claim, struct lease *lease,
                            const struct reply *reply, const struct descriptors *pages, int board,
                            bool *clash)
{
    if (board >= 0)
        watch_exit(mirror);
    pthread_mutex_lock(&mirror->lock);
    weir_status status = add(mirror, claim, lease, reply, pages, board, clash);
    mirror->sweep.stale_left |= status != WEIR_OK;
    return leave(mirror, status);
}

void weir_mirror_end_lease(struct mirror *mirror, struct lease *lease, uint64_t drop)
{
    if (!lease->window)
        return;
    pthread_mutex_lock(&mirror->lock);
    weir_window_let_go(lease->window, lease->range, drop);
    mirror->sweep.stale_left |=
        list_empty(&lease->window->pages) || weir_window_has_stale(lease->window, lease->range);
    pthread_mutex_unlock(&mirror->lock);
    lease->window = NULL;
}

weir_status weir_mirror_open_to_peers(struct mirror *mirror)
{
    weir_status status = WEIR_OK;
    pthread_mutex_lock(&mirror->lock);
    for (struct list *link = mirror->windows.next; link != &mirror->windows && status == WEIR_OK;
         link = link->next)
        status = weir_window_open_to_peers(window_of(link));
    return leave(mirror, status);
}

weir_status weir_mirror_destroy(struct mirror *mirror)
{
    weir_status status = WEIR_OK;
    if (mirror->exit.run)
        weir_exit_remove(&mirror->exit);
    pthread_mutex_lock(&mirror->lock);
    LIST_EACH_SAFE (link, &mirror->windows) {
        weir_keep_failure(&status, weir_window_clear(window_of(link)));
        weir_keep_failure(&status, weir_window_destroy(window_of(link), true));
    }
    pthread_mutex_unlock(&mirror->lock);
    LIST_EACH_SAFE (link, &mirror->sources)
        stop_source(source_of(link));
    pthread_mutex_destroy(&mirror->lock);
    return status;
}
