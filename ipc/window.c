#include "ipc/window.h"

#include <stdlib.h>

#include "pools/peers.h"

struct imported_page {
    struct list link;
    struct range range;
    struct notice notice;
    weir_handle handle;
    bool has_handle, mapped, accessible;
};

static struct imported_page *imported_page_of(struct list *link)
{
    return CONTAINER_OF(link, struct imported_page, link);
}

static uint64_t size_of(struct range range)
{
    return range.end - range.start;
}

static size_t cell_at(const struct window *window, weir_address address)
{
    return (address - window->range.start) / window->device->granule;
}

#define EACH_CELL(i, window, range)                                                                          \
    for (size_t(i) = cell_at(window, (range).start), end_ = cell_at(window, (range).end); (i) < end_; (i)++)

static weir_address here(const struct window *window, weir_address address)
{
    return window->base + (address - window->range.start);
}

weir_status weir_window_create(struct device *device, struct source *source, struct range range,
                               struct window **window)
{
    struct window *made = calloc(1, sizeof *made + size_of(range) / device->granule * sizeof(struct cell));
    if (!made)
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status =
        device->driver->reserve(device->driver, device->ordinal, size_of(range), &made->base);
    if (status != WEIR_OK) {
        free(made);
        return status;
    }
    made->device = device;
    made->source = source;
    made->range = range;
    list_init(&made->link);
    list_init(&made->pages);
    if (source)
        source->windows++;
    *window = made;
    return WEIR_OK;
}

weir_status weir_window_destroy(struct window *window, bool must_go)
{
    weir_driver *driver = window->device->driver;
    ASSERT(list_empty(&window->pages));
    weir_status status = window->base ? driver->unreserve(driver, window->device->ordinal, window->base,
                                                          size_of(window->range))
                                      : WEIR_OK;
    if (status != WEIR_OK && !must_go)
        return status;
    if (window->source)
        window->source->windows--;
    list_remove(&window->link);
    free(window);
    return status;
}

void weir_window_hold(struct window *window, struct range range)
{
    ASSERT(range_within(range, window->range));
    window->holders++;
    EACH_CELL (i, window, range)
        window->cells[i].holders++;
}

void weir_window_let_go(struct window *window, struct range range, uint64_t drop)
{
    window->holders--;
    EACH_CELL (i, window, range) {
        window->cells[i].holders--;
        window->cells[i].dropped = max_u64(window->cells[i].dropped, drop);
    }
}

static bool is_current(const struct window *window, const struct imported_page *page)
{
    return page && page->accessible && window->source &&
           weir_board_shows(window->source->board, page->notice);
}

static struct imported_page *page_at(const struct window *window, weir_address address)
{
    return window->cells[cell_at(window, address)].page;
}

struct range weir_window_missing(const struct window *window, struct range range)
{
    weir_address at = range.start;
    while (at < range.end && is_current(window, page_at(window, at)))
        at = page_at(window, at)->range.end;
    struct range missing = {min_u64(at, range.end), range.end};
    do /* not to judge that page again, whose state may have changed */
        at += window->device->granule;
    while (at < range.end && !is_current(window, page_at(window, at)));
    missing.end = min_u64(at, range.end);
    return missing;
}

bool weir_window_has_stale(const struct window *window, struct range range)
{
    EACH_CELL (i, window, range)
        if (window->cells[i].page && !is_current(window, window->cells[i].page))
            return true;
    return false;
}

static bool is_vacant(const struct window *window, struct range range)
{
    EACH_CELL (i, window, range)
        if (window->cells[i].page)
            return false;
    return true;
}

static void set_page(struct window *window, struct range range, struct imported_page *page)
{
    EACH_CELL (i, window, range)
        window->cells[i].page = page;
}

static weir_status release_handle(const struct window *window, struct imported_page *page)
{
    weir_driver *driver = window->device->driver;
    if (page->has_handle)
        WEIR_TRY(driver->release(driver, window->device->ordinal, page->handle));
    page->has_handle = false;
    return WEIR_OK;
}

static weir_status map_page(struct window *window, struct range range, struct notice notice, int descriptor)
{
    weir_driver *driver = window->device->driver;
    int ordinal = window->device->ordinal;
    struct imported_page *page = malloc(sizeof *page);
    if (!page)
        return WEIR_FAIL_HOST_MEMORY();
    *page = (struct imported_page){.range = range, .notice = notice};
    list_append(&window->pages, &page->link);
    set_page(window, range, page);
    WEIR_TRY(driver->handle_import(driver, ordinal, descriptor, &page->handle));
    page->has_handle = true;
    WEIR_TRY(driver->map(driver, ordinal, here(window, range.start), size_of(range), page->handle));
    page->mapped = true;
    return release_handle(window, page);
}

static weir_status unmap_page(const struct window *window, struct imported_page *page)
{
    weir_driver *driver = window->device->driver;
    WEIR_TRY(release_handle(window, page));
    return page->mapped ? driver->unmap(driver, window->device->ordinal, here(window, page->range.start),
                                        size_of(page->range))
                        : WEIR_OK;
}

static void forget_page(struct window *window, struct imported_page *page)
{
    set_page(window, page->range, NULL);
    list_remove(&page->link);
    free(page);
}

/* No lease needs it yet, so it is left out if the driver will not have it. */
static weir_status map_page_ahead(struct window *window, struct range range, struct notice notice,
                                  int descriptor)
{
    weir_status status = map_page(window, range, notice, descriptor);
    struct imported_page *page = page_at(window, range.start);
    if (status == WEIR_OK || status == WEIR_ERROR_DEVICE_LOST || !page)
        return status;
    WEIR_TRY(unmap_page(window, page));
    forget_page(window, page);
    return WEIR_OK;
}

/* Opens the pages after a link, with one call for each run. */
static weir_status grant_after(const struct window *window, struct list *link, bool fresh)
{
    for (link = link->next; link != &window->pages;) {
        struct list *first = link;
        struct range run = {imported_page_of(link)->range.start, imported_page_of(link)->range.start};
        for (; link != &window->pages && imported_page_of(link)->range.start == run.end &&
               (fresh || imported_page_of(link)->accessible);
             link = link->next)
            run.end = imported_page_of(link)->range.end;
        if (link == first) {
            link = link->next;
            continue;
        }
        WEIR_TRY(weir_peers_grant(window->device, here(window, run.start), size_of(run)));
        for (; first != link; first = first->next)
            imported_page_of(first)->accessible = true;
    }
    return WEIR_OK;
}

weir_status weir_window_open_to_peers(const struct window *window)
{
    return grant_after(window, (struct list *)&window->pages, false);
}

/* Another thread may have fetched it meanwhile. */
static bool has_page(const struct window *window, struct range range, struct notice notice)
{
    const struct imported_page *page = page_at(window, range.start);
    return is_current(window, page) && page->notice.tag == notice.tag;
}

weir_status weir_window_add(struct window *window, const struct reply *reply, const struct descriptors *pages,
                            struct range needed, bool *clash)
{
    struct list *earlier = window->pages.prev;
    for (size_t i = 0; i < pages->count; i++) {
        struct range range = {reply->pages[i].address, reply->pages[i].address + reply->pages[i].size};
        bool is_needed = range.start < needed.end;
        bool fits = range_within(range, window->range) && size_of(range) &&
                    (range.start | range.end) % window->device->granule == 0;
        if (is_needed && !fits)
            return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the exporting process sent pages that do not add up");
        if (fits && is_vacant(window, range))
            WEIR_TRY((is_needed ? map_page : map_page_ahead)(window, range, reply->pages[i].notice,
                                                             pages->items[i]));
        else if (is_needed && !has_page(window, range, reply->pages[i].notice))
            *clash = true;
        window->fetched_to = range.end;
    }
    return grant_after(window, earlier, true);
}

static bool is_idle(const struct window *window, const struct imported_page *page, uint64_t covered)
{
    EACH_CELL (i, window, page->range)
        if (window->cells[i].holders || window->cells[i].dropped > covered)
            return false;
    return true;
}

weir_status weir_window_sweep(struct window *window, struct sweep *sweep)
{
    LIST_EACH_SAFE (link, &window->pages) {
        struct imported_page *page = imported_page_of(link);
        if (is_current(window, page))
            continue;
        if (page->accessible && !is_idle(window, page, sweep->covered)) {
            sweep->stale_left = true;
            continue;
        }
        WEIR_TRY(unmap_page(window, page));
        forget_page(window, page);
        sweep->unmaps++;
    }
    return WEIR_OK;
}

weir_status weir_window_clear(struct window *window)
{
    weir_status status = WEIR_OK;
    LIST_EACH_SAFE (link, &window->pages) {
        weir_keep_failure(&status, unmap_page(window, imported_page_of(link)));
        forget_page(window, imported_page_of(link));
    }
    if (status != WEIR_OK) /* it may still have a mapping, so its addresses stay reserved */
        window->base = 0;
    return status;
}
