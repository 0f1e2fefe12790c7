#include "tools/report/sequences.h"

#include <ctype.h>

struct reference {
    struct sequence_key key;
    uint64_t first;
    ARRAY_OF(struct step) steps;
};

void weir_sequences_destroy(struct sequences *sequences)
{
    for (size_t i = 0; i < sequences->references.count; i++)
        free(sequences->references.items[i].steps.items);
    free(sequences->references.items);
}

static bool same_sequence(struct sequence_key a, struct sequence_key b)
{
    return a.placements == b.placements && a.number == b.number && a.base == b.base;
}

struct cursor *weir_cursor_find(const struct summary *rank, struct sequence_key key)
{
    for (size_t i = 0; i < rank->cursor_count; i++)
        if (same_sequence(rank->cursors[i].key, key))
            return &rank->cursors[i];
    return NULL;
}

static const struct step *step_of(const struct reference *reference, uint64_t index)
{
    bool known = index >= reference->first && index - reference->first < reference->steps.count;
    return known ? reference->steps.items + (index - reference->first) : NULL;
}

/* Whether a collective of this name gives each rank a share of its own size. */
static bool is_uneven(const char *name)
{
    char letters[32] = {0};
    for (size_t length = 0; name && *name && length < sizeof letters - 1; name++)
        if (isalpha((unsigned char)*name))
            letters[length++] = (char)tolower((unsigned char)*name);
    const char *word = strncmp(letters, "nccl", 4) == 0 ? letters + 4 : letters;
    return strstr(word, "alltoall") || strcmp(word, "gather") == 0 || strcmp(word, "scatter") == 0 ||
           strcmp(word, "reduce") == 0;
}

bool weir_steps_agree(struct sequence_key key, const struct step *a, const struct step *b)
{
    if (key.placements)
        return a->size == b->size && a->segment == b->segment && a->offset == b->offset;
    return a->tag == b->tag && (a->size == b->size || is_uneven(a->tag));
}

static weir_status join(struct sequences *sequences, struct summary *rank, struct sequence_key key,
                        uint64_t first)
{
    size_t place = 0;
    while (place < sequences->references.count && !same_sequence(sequences->references.items[place].key, key))
        place++;
    struct reference fresh = {.key = key, .first = first};
    if (place == sequences->references.count)
        WEIR_TRY(ARRAY_PUSH(&sequences->references, fresh));
    struct cursor *cursors = realloc(rank->cursors, (rank->cursor_count + 1) * sizeof *cursors);
    if (!cursors)
        return WEIR_FAIL_HOST_MEMORY();
    rank->cursors = cursors;
    cursors[rank->cursor_count++] = (struct cursor){key, .reference = place, .first = first, .next = first};
    return WEIR_OK;
}

static weir_status advance(struct sequences *sequences, struct cursor *cursor, const struct step *step)
{
    struct reference *reference = &sequences->references.items[cursor->reference];
    uint64_t index = cursor->next++;
    if (cursor->departed)
        return WEIR_OK;
    const struct step *expected = step_of(reference, index);
    if (expected && !weir_steps_agree(cursor->key, expected, step)) {
        cursor->departed = true;
        cursor->departure = index;
        cursor->step = *step;
    }
    if (expected || index != reference->first + reference->steps.count)
        return WEIR_OK;
    if (sequences->steps == MOST_STEPS) {
        sequences->overflowed = true;
        return WEIR_OK;
    }
    sequences->steps++;
    return ARRAY_PUSH(&reference->steps, *step);
}

weir_status weir_sequences_follow(struct sequences *sequences, struct summary *rank, struct sequence_key key,
                                  uint64_t first, const struct step *step)
{
    struct cursor *cursor = weir_cursor_find(rank, key);
    if (cursor)
        return advance(sequences, cursor, step);
    if (rank->cursor_count == MOST_CURSORS) {
        sequences->overflowed = true;
        return WEIR_OK;
    }
    WEIR_TRY(join(sequences, rank, key, first));
    return advance(sequences, &rank->cursors[rank->cursor_count - 1], step);
}

const struct step *weir_divergence_step(const struct sequences *sequences,
                                        const struct divergence *divergence, const struct summary *rank)
{
    const struct cursor *cursor = weir_cursor_find(rank, divergence->key);
    if (!cursor || divergence->index < cursor->first || divergence->index >= cursor->next)
        return NULL;
    if (cursor->departed && cursor->departure == divergence->index)
        return &cursor->step;
    return step_of(&sequences->references.items[cursor->reference], divergence->index);
}

static bool departs_sooner(const struct cursor *a, const struct cursor *b)
{
    return a->key.placements != b->key.placements ? a->key.placements : a->departure < b->departure;
}

static const struct cursor *first_departure(struct summary *const *ranks, size_t count)
{
    const struct cursor *first = NULL;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < ranks[i]->cursor_count; j++) {
            const struct cursor *cursor = &ranks[i]->cursors[j];
            if (cursor->departed && (!first || departs_sooner(cursor, first)))
                first = cursor;
        }
    return first;
}

static size_t count_party(const struct sequences *sequences, const struct divergence *divergence,
                          struct summary *const *ranks, size_t count, const struct step *step)
{
    size_t members = 0;
    for (size_t i = 0; i < count; i++) {
        const struct step *other = weir_divergence_step(sequences, divergence, ranks[i]);
        members += other && weir_steps_agree(divergence->key, step, other);
    }
    return members;
}

bool weir_sequences_diverge(const struct sequences *sequences, struct summary *const *ranks, size_t count,
                            struct divergence *divergence)
{
    const struct cursor *first = first_departure(ranks, count);
    if (!first)
        return false;
    *divergence = (struct divergence){.key = first->key, .index = first->departure};
    for (size_t i = 0; i < count; i++) {
        const struct step *step = weir_divergence_step(sequences, divergence, ranks[i]);
        if (!step || (divergence->usual_count && weir_steps_agree(first->key, step, &divergence->usual)))
            continue;
        size_t members = count_party(sequences, divergence, ranks, count, step);
        if (members >= divergence->usual_count)
            divergence->tied = members == divergence->usual_count;
        if (members > divergence->usual_count) {
            divergence->usual = *step;
            divergence->usual_count = members;
        }
    }
    return true;
}
