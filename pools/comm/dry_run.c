#include "pools/comm/dry_run.h"

#include <stdlib.h>

#include "base/error.h"

/* A second run starts from the pieces that the first has left, as a second step does. */
enum {
    RUNS = 2
};

struct trial {
    struct segments segments;
    struct segment segment;
    struct piece *pieces[LOGGED_CALLS]; /* by the calls that took them */
    uint64_t age_before, age;           /* of the latest free: before this run, and so far */
};

weir_status weir_call_log_init(struct call_log *call_log)
{
    *call_log = (struct call_log){.calls = malloc(LOGGED_CALLS * sizeof *call_log->calls)};
    return call_log->calls ? WEIR_OK : WEIR_FAIL_HOST_MEMORY();
}

void weir_call_log_destroy(struct call_log *call_log)
{
    free(call_log->calls);
}

static struct logged_call *call_at(const struct call_log *call_log, uint64_t number)
{
    return &call_log->calls[number % LOGGED_CALLS];
}

static uint64_t oldest_call(const struct call_log *call_log)
{
    return max_u64(call_log->first, excess(call_log->end, LOGGED_CALLS));
}

void weir_call_log_note_take(struct call_log *call_log, struct piece *piece, enum block_class class)
{
    piece->call = call_log->end++;
    *call_at(call_log, piece->call) = (struct logged_call){.size = piece->size, .class = class};
}

void weir_call_log_note_free(struct call_log *call_log, const struct piece *piece)
{
    if (call_log->end - piece->call <= LOGGED_CALLS)
        call_at(call_log, piece->call)->freed = true;
    *call_at(call_log, call_log->end++) = (struct logged_call){.of = piece->call, .age = piece->age};
}

static weir_status take(struct trial *trial, const struct logged_call *call, struct piece **piece)
{
    WEIR_TRY(slab_ensure(&trial->segments.pieces, 1));
    struct place place = weir_segments_find(&trial->segments, call->size, call->class);
    *piece = place.first ? weir_piece_take(&trial->segments, place) : NULL;
    return WEIR_OK;
}

static void give(struct trial *trial, const struct logged_call *call)
{
    struct piece *piece = trial->pieces[call->of % LOGGED_CALLS];
    piece->age = trial->age_before + call->age;
    trial->age = max_u64(trial->age, piece->age);
    weir_piece_free(&trial->segments, piece, trial->age);
}

static weir_status run(const struct call_log *call_log, struct trial *trial, bool *fits)
{
    trial->age_before = trial->age;
    for (uint64_t oldest = oldest_call(call_log), number = oldest; number < call_log->end && *fits;
         number++) {
        const struct logged_call *call = call_at(call_log, number);
        struct piece **piece = &trial->pieces[number % LOGGED_CALLS];
        if (call->freed) {
            WEIR_TRY(take(trial, call, piece));
            *fits = *piece != NULL;
        } else if (!call->size && call->of >= oldest) {
            give(trial, call);
        }
    }
    return WEIR_OK;
}

static weir_status run_twice(const struct call_log *call_log, struct trial *trial, bool *fits)
{
    WEIR_TRY(slab_ensure(&trial->segments.pieces, 1));
    weir_segment_add(&trial->segments, &trial->segment);
    *fits = true;
    for (int i = 0; i < RUNS; i++)
        WEIR_TRY(run(call_log, trial, fits));
    return WEIR_OK;
}

weir_status weir_dry_run(const struct call_log *call_log, uint64_t size, bool *fits)
{
    struct trial *trial = calloc(1, sizeof *trial);
    if (!trial)
        return WEIR_FAIL_HOST_MEMORY();
    weir_segments_init(&trial->segments);
    trial->segment = (struct segment){.made_for = CLASS_ANY, .region.size = size};
    weir_status status = run_twice(call_log, trial, fits);
    weir_segments_destroy(&trial->segments);
    free(trial);
    return status;
}
