/* A random program is a few actors, each on its own thread, that share one allocator. An actor's steps are
 * correct by construction, so any fault on the machine is the allocator's. The rules that make them so:
 *
 * - A block's owner stream comes after every use of the block that Weir has not been told of.
 * - A block that has been lent to another stream, by weir_record_stream or a work item, is never written
 * again.
 * - After an unjoined free the allocating stream owes a wait for the reader, and pays before it next
 * allocates.
 * - Work on the current stream counts as a use that Weir has not been told of, once it is enqueued.
 * - Nobody waits without bound while any gate is closed, and a program with a tight limit has no gates. */
#ifndef WEIR_TESTS_ACTOR_H
#define WEIR_TESTS_ACTOR_H

#include "dice.h"
#include "fixture.h"

#define MAX_ACTORS 8
#define MAX_DEVICES 2
#define POOLS 3         /* communication pools, for each device */
#define PRIVATE_POOLS 2 /* for each actor and device */
#define LANES 3         /* streams, for each actor and device */
#define HOLDINGS 24
#define JOBS 3
#define GRAVES 16

/* A block on its way from one actor to another. */
struct mailbox {
    pthread_mutex_t lock;
    struct block block;
    weir_pool pool;
    machine_event *posted;
    weir_stream drain; /* frees the last block */
};

struct lane {
    weir_stream stream;
    bool retained;
    unsigned debts; /* a bit for each lane that it must wait for before it allocates */
};

struct holding {
    struct block block; /* a NULL pointer means that the slot is empty */
    weir_pool pool;
    bool at_home; /* the owner is the stream that allocated it, and always has been */
    bool lent;
    size_t owner;
    unsigned recorded; /* a bit for each lane */
};

struct job {
    enum {
        JOB_NONE,
        JOB_BEGUN,
        JOB_ENQUEUED
    } state;
    weir_work work;
    bool on_current_stream;
    size_t lane;
    struct block blocks[2];
    machine_event *done;
};

/* Where a block was lately freed, and on which stream. */
struct grave {
    struct block block;
    weir_stream stream;
};

/* What an actor has on one device. */
struct site {
    int device;
    struct lane lanes[LANES];
    weir_private_pool *private_pools[PRIVATE_POOLS];
    struct holding holdings[HOLDINGS];
    struct job jobs[JOBS];
    struct grave graves[GRAVES];
    size_t burials;
    machine_event *scratch;
    size_t routine_steps, routine_lane;
    bool disturbed;        /* random steps come between those of the routine */
    struct holding *focus; /* picked more often than the others, or NULL */
};

struct actor {
    struct program *program;
    struct dice dice;
    struct site sites[MAX_DEVICES];
    struct site *site; /* where the current step happens */
    int step;
    const char *doing;
    machine_gate *gate;
    int gate_opens_at;
};

/* Which steps the actors take. */
enum style {
    STYLE_MIXED,
    STYLE_ROUTINE, /* most steps follow a routine, whose moves recur */
    STYLE_STRESS   /* for a real card that is full, where the driver could make no stream or graph */
};

struct program {
    uint64_t seed;
    enum style style;
    int steps;
    int steps_between_checks;
    atomic_bool stop; /* ends the steps early */
    int actors;
    int devices;
    bool mirrored;
    bool unguarded; /* wrong on purpose: act_hand_off leaves out its guard, until a word is wrong */
    size_t limit;   /* the memory that the actors have, if that is tight; otherwise 0 */
    size_t max_page;
    size_t largest; /* blocks are under 2 to this power */
    bool context_fence;
    weir_comm_pool *pools[MAX_DEVICES][POOLS];
    atomic_bool may_be_stopped[MAX_DEVICES]; /* work has failed since a lone actor last reset every pool */
    weir_comm comm;                          /* attached to all but the last pool of device 0, or NULL */
    pthread_rwlock_t gate_lock; /* shared by closed gates, exclusive for an unbounded wait; only ever tried */
    struct actor cast[MAX_ACTORS];
    struct mailbox mailboxes[MAX_DEVICES];
    _Atomic uint64_t cross_stream_reuses, stopped_allocations, private_blocks, graphs, view_reuses,
        steps_taken;
};

/* A program's life, on the fixture's machine. program_play returns once the actors have ended and freed their
 * blocks, and calls meanwhile, unless it is NULL. At the close every pool must give everything back. */
void program_open(struct program *program);
void program_play(struct program *program, void (*meanwhile)(struct program *program));
void program_close(struct program *program);

/* Only the first actor uses the legacy stream. */
void actor_prepare(struct actor *actor, struct program *program, int number);

/* Takes every step, checking the heap and the machine, and then frees everything. */
void actor_run(void *argument);

/* The steps, in the other actor_*.c files. Each does nothing if it finds nothing suitable. */
void act_allocate(struct actor *actor);
void act_free(struct actor *actor);
void act_free_unjoined(struct actor *actor);
void act_rewrite(struct actor *actor);
void act_change_owner(struct actor *actor);
void act_free_under_any_stream(struct actor *actor);
void act_record_stream(struct actor *actor);
void act_hand_off(struct actor *actor);
void act_swap_with_another_actor(struct actor *actor);
void act_advance_job(struct actor *actor);
void act_reset(struct actor *actor);
void act_delay(struct actor *actor);
void act_close_gate(struct actor *actor);
void act_toggle_retention(struct actor *actor);
void act_replace_stream(struct actor *actor);
void act_synchronize(struct actor *actor);
void act_trim(struct actor *actor);
void act_replace_private_pool(struct actor *actor);
void act_run_graph(struct actor *actor);
void act_follow_routine(struct actor *actor);

/* What the steps share. */
void actor_order(struct actor *actor, size_t waiter, size_t other);
void actor_dawdle(struct actor *actor, size_t lane);
void actor_pay_debts(struct actor *actor, size_t lane);
void actor_enqueue_job(struct actor *actor, struct job *job);
void actor_make_private_pool(struct actor *actor, struct site *site, size_t index);
void actor_allocate(struct actor *actor, struct holding *holding, weir_pool pool, size_t size, size_t lane);
void actor_free_holding(struct actor *actor, struct holding *holding);
struct holding *actor_pick_holding(struct actor *actor); /* NULL if the slot it picks is empty */

static inline weir_stream actor_stream(const struct actor *actor, size_t lane)
{
    return actor->site->lanes[lane].stream;
}

static inline weir_comm_pool *actor_pick_pool(struct actor *actor)
{
    return actor->program->pools[actor->site->device][roll(&actor->dice, POOLS)];
}

static inline size_t actor_pick_lane(struct actor *actor)
{
    return roll(&actor->dice, LANES);
}

#endif
