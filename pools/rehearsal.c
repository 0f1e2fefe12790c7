#include "pools/rehearsal.h"

#include <stdlib.h>

#include "base/error.h"

/* A second run starts from the pieces that the first has left, as a second step does. */
enum {
    RUNS = 2
};

struct stage {
    struct segments segments;
    struct segment segment;
    struct piece *pieces[SCRIPT_CUES]; /* by the cues that took them */
    uint64_t age_before, age;          /* of the latest free: before this run, and so far */
};

weir_status weir_script_init(struct script *script)
{
    *script = (struct script){.cues = malloc(SCRIPT_CUES * sizeof *script->cues)};
    return script->cues ? WEIR_OK : WEIR_FAIL_HOST_MEMORY();
}

void weir_script_destroy(struct script *script)
{
    free(script->cues);
}

static struct script_cue *cue_at(const struct script *script, uint64_t number)
{
    return &script->cues[number % SCRIPT_CUES];
}

static uint64_t oldest_cue(const struct script *script)
{
    return max_u64(script->first, excess(script->end, SCRIPT_CUES));
}

void weir_script_note_take(struct script *script, struct piece *piece, enum block_class class)
{
    piece->cue = script->end++;
    *cue_at(script, piece->cue) = (struct script_cue){.size = piece->size, .class = class};
}

void weir_script_note_free(struct script *script, const struct piece *piece)
{
    if (script->end - piece->cue <= SCRIPT_CUES)
        cue_at(script, piece->cue)->freed = true;
    *cue_at(script, script->end++) = (struct script_cue){.of = piece->cue, .age = piece->age};
}

static weir_status take(struct stage *stage, const struct script_cue *cue, struct piece **piece)
{
    WEIR_TRY(stock_ensure(&stage->segments.pieces, 1));
    struct place place = weir_segments_find(&stage->segments, cue->size, cue->class);
    *piece = place.first ? weir_piece_take(&stage->segments, place) : NULL;
    return WEIR_OK;
}

static void give(struct stage *stage, const struct script_cue *cue)
{
    struct piece *piece = stage->pieces[cue->of % SCRIPT_CUES];
    piece->age = stage->age_before + cue->age;
    stage->age = max_u64(stage->age, piece->age);
    weir_piece_free(&stage->segments, piece, stage->age);
}

static weir_status run(const struct script *script, struct stage *stage, bool *fits)
{
    stage->age_before = stage->age;
    for (uint64_t oldest = oldest_cue(script), number = oldest; number < script->end && *fits; number++) {
        const struct script_cue *cue = cue_at(script, number);
        struct piece **piece = &stage->pieces[number % SCRIPT_CUES];
        if (cue->freed) {
            WEIR_TRY(take(stage, cue, piece));
            *fits = *piece != NULL;
        } else if (!cue->size && cue->of >= oldest) {
            give(stage, cue);
        }
    }
    return WEIR_OK;
}

static weir_status rehearse(const struct script *script, struct stage *stage, bool *fits)
{
    WEIR_TRY(stock_ensure(&stage->segments.pieces, 1));
    weir_segment_add(&stage->segments, &stage->segment);
    *fits = true;
    for (int i = 0; i < RUNS; i++)
        WEIR_TRY(run(script, stage, fits));
    return WEIR_OK;
}

weir_status weir_script_rehearse(const struct script *script, uint64_t size, bool *fits)
{
    struct stage *stage = calloc(1, sizeof *stage);
    if (!stage)
        return WEIR_FAIL_HOST_MEMORY();
    weir_segments_init(&stage->segments);
    stage->segment = (struct segment){.made_for = CLASS_ANY, .region.size = size};
    weir_status status = rehearse(script, stage, fits);
    weir_segments_destroy(&stage->segments);
    free(stage);
    return status;
}
