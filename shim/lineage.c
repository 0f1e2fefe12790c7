#include "shim/lineage.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/list.h"

enum {
    BUCKET_BITS = 10,
    DEEPEST = 64 /* ends a cycle of stale ties */
};

struct origin {
    struct list link; /* among the running */
    struct weir_graph *told;
    size_t references;
};

struct tie {
    struct tie *next;
    handle object;
    handle node; /* of an executable, if that node's setting made the tie */
    uint64_t mark;
    struct origin *origin; /* or else */
    handle owner;
};

static struct {
    pthread_mutex_t lock;
    const struct shim_graph_hooks *hooks;
    bool claimed, lost;
    struct list running;
    uint64_t clock;
    struct tie *buckets[1 << BUCKET_BITS];
} all = {.lock = PTHREAD_MUTEX_INITIALIZER, .running = {&all.running, &all.running}};

static void lock(void)
{
    pthread_mutex_lock(&all.lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&all.lock);
}

static struct tie **bucket_of(handle object)
{
    return &all.buckets[(uintptr_t)object * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
}

static void lose_track(void)
{
    if (all.hooks && !all.lost)
        all.hooks->set_complete(false);
    all.lost = true;
}

static void tell_begin(struct origin *origin)
{
    if (all.hooks && !(origin->told = all.hooks->begin()))
        lose_track();
}

static struct origin *begin(void)
{
    struct origin *origin = malloc(sizeof *origin);
    if (!origin) {
        lose_track();
        return NULL;
    }
    *origin = (struct origin){.references = 1};
    list_append(&all.running, &origin->link);
    tell_begin(origin);
    return origin;
}

static void drop(struct origin *origin)
{
    if (!origin || --origin->references)
        return;
    if (all.hooks && origin->told)
        all.hooks->release(origin->told);
    free(origin);
}

static void end(struct origin *origin)
{
    if (!origin)
        return;
    list_remove(&origin->link);
    if (all.hooks && origin->told)
        all.hooks->end(origin->told);
    drop(origin);
}

static void add(struct tie wanted)
{
    struct tie *tie = malloc(sizeof *tie), **bucket = bucket_of(wanted.object);
    if (wanted.origin)
        wanted.origin->references++;
    if (!tie)
        return;
    wanted.next = *bucket;
    wanted.mark = ++all.clock;
    *tie = wanted;
    *bucket = tie;
}

static void tie_once(handle object, handle node, struct origin *origin)
{
    if (!origin)
        return;
    for (struct tie *tie = *bucket_of(object); tie; tie = tie->next)
        if (tie->object == object && tie->node == node && tie->origin == origin) {
            tie->mark = ++all.clock;
            return;
        }
    add((struct tie){.object = object, .node = node, .origin = origin});
}

/* With no node, those of every node go too. */
static void cut(handle object, handle node, uint64_t mark)
{
    for (struct tie **place = bucket_of(object), *tie; (tie = *place);) {
        if (tie->object != object || (node && tie->node != node) || tie->mark > mark) {
            place = &tie->next;
            continue;
        }
        *place = tie->next;
        drop(tie->origin);
        free(tie);
    }
}

static handle owner_of(handle part)
{
    for (const struct tie *tie = *bucket_of(part); tie; tie = tie->next)
        if (tie->object == part && tie->owner)
            return tie->owner;
    return NULL;
}

static handle outermost(handle part)
{
    handle owner;
    for (int depth = 0; depth < DEEPEST && (owner = owner_of(part)); depth++)
        part = owner;
    return part;
}

static void inherit(handle heir, handle node, handle source)
{
    source = outermost(source);
    for (const struct tie *tie = *bucket_of(source); tie; tie = tie->next)
        if (tie->object == source)
            tie_once(heir, node, tie->origin);
}

bool lineage_attach(const struct shim_graph_hooks *hooks)
{
    lock();
    if (!all.hooks) {
        all.hooks = hooks;
        LIST_EACH_SAFE (link, &all.running)
            tell_begin(CONTAINER_OF(link, struct origin, link));
        hooks->set_complete(all.claimed && !all.lost);
    }
    bool attached = all.hooks == hooks;
    unlock();
    return attached;
}

void lineage_claim_complete(void)
{
    lock();
    all.claimed = true;
    unlock();
}

void lineage_lose_track(void)
{
    lock();
    lose_track();
    unlock();
}

bool lineage_is_complete(void)
{
    lock();
    bool complete = all.claimed && !all.lost;
    unlock();
    return complete;
}

struct origin *lineage_begin(void)
{
    lock();
    struct origin *origin = begin();
    unlock();
    return origin;
}

void lineage_tie(handle graph, struct origin *origin)
{
    lock();
    tie_once(outermost(graph), NULL, origin);
    unlock();
}

void lineage_end(struct origin *origin)
{
    lock();
    end(origin);
    unlock();
}

uint64_t lineage_mark(void)
{
    lock();
    uint64_t mark = ++all.clock;
    unlock();
    return mark;
}

void lineage_cut(handle object, uint64_t mark)
{
    lock();
    cut(object, NULL, mark);
    unlock();
}

void lineage_born(handle object)
{
    lineage_cut(object, UINT64_MAX);
}

void lineage_embed(handle part, handle owner)
{
    lock();
    cut(part, NULL, UINT64_MAX);
    add((struct tie){.object = part, .owner = owner});
    unlock();
}

void lineage_copy(handle graph, handle source)
{
    lock();
    inherit(outermost(graph), NULL, source);
    unlock();
}

void lineage_set(handle executable, handle node, handle source)
{
    lock();
    uint64_t before = all.clock;
    if (source)
        inherit(executable, node, source);
    if (all.hooks) { /* until then no block of the library's is live */
        struct origin *now = begin();
        tie_once(executable, node, now);
        end(now);
    }
    cut(executable, node, before);
    unlock();
}

/* Another thread may have been halfway through a change, so nothing is read. */
void lineage_forget_in_child(void)
{
    pthread_mutex_init(&all.lock, NULL);
    all.hooks = NULL;
    list_init(&all.running);
    for (size_t i = 0; i < sizeof all.buckets / sizeof *all.buckets; i++)
        all.buckets[i] = NULL;
}
