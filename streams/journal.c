#include "streams/journal.h"

#include <string.h>

#include "base/bytes.h"

/* Release stores keep the zeroing of the state ahead of them, and cost nothing more than plain ones on x86.
 */
static void publish(_Atomic uint64_t *word, uint64_t value)
{
    atomic_store_explicit(word, value, memory_order_release);
}

/* The most that fits with its terminator and does not end inside a UTF-8 character. */
static size_t fitting_length(const char *name)
{
    size_t length = strnlen(name, WEIR_WORK_NAME_SIZE - 1);
    while (length && ((unsigned char)name[length] & 0xc0) == 0x80)
        length--;
    return length;
}

void weir_entry_open(struct entry *entry, const struct entry_facts *facts)
{
    uint64_t name[ENTRY_NAME_WORDS] = {0};
    uint32_t generation = entry_generation(entry) + 1;
    if (facts->name)
        memcpy(name, facts->name, fitting_length(facts->name));
    publish(&entry->state, 0);
    publish(&entry->sequence, facts->sequence);
    publish(&entry->bytes, facts->bytes);
    publish(&entry->began, facts->began);
    publish(&entry->duration, 0);
    publish(&entry->pools, facts->pools);
    for (int i = 0; i < ENTRY_NAME_WORDS; i++)
        publish(&entry->name[i], name[i]);
    publish(&entry->state, (uint64_t)(generation ? generation : 1) << ENTRY_GENERATION_SHIFT);
}

static bool is_of(uint64_t state, uint32_t generation)
{
    return state >> ENTRY_GENERATION_SHIFT == generation;
}

void weir_entry_complete(struct entry *entry, uint32_t generation)
{
    uint64_t state = atomic_load(&entry->state);
    while (is_of(state, generation) &&
           !atomic_compare_exchange_weak(&entry->state, &state, state | ENTRY_COMPLETED))
        ;
}

bool weir_entry_fail(struct entry *entry, uint32_t generation, weir_work_failure failure, uint64_t *sequence,
                     uint64_t *pools)
{
    *sequence = atomic_load(&entry->sequence);
    *pools = atomic_load(&entry->pools);
    uint64_t state = atomic_load(&entry->state);
    while (is_of(state, generation)) {
        if (failure_in(state) != WEIR_FAILURE_NONE ||
            atomic_compare_exchange_weak(&entry->state, &state,
                                         state | (uint64_t)failure << ENTRY_FAILURE_SHIFT))
            return true;
    }
    return false;
}

static weir_work_state public_state(uint64_t state)
{
    if (failure_in(state) != WEIR_FAILURE_NONE)
        return WEIR_WORK_FAILED;
    if (state & ENTRY_ENDED)
        return WEIR_WORK_COMPLETED;
    if (state & ENTRY_CAPTURED)
        return state & ENTRY_ENQUEUED ? WEIR_WORK_ENQUEUED : WEIR_WORK_CAPTURED;
    if (state & ENTRY_COMPLETED)
        return WEIR_WORK_COMPLETED;
    if (state & ENTRY_UNTRACKED)
        return WEIR_WORK_UNTRACKED;
    return state & ENTRY_ENQUEUED ? WEIR_WORK_ENQUEUED : WEIR_WORK_BEGUN;
}

bool weir_entry_read(const struct entry *entry, uint64_t now, weir_work_record *record)
{
    uint64_t name[ENTRY_NAME_WORDS], state = atomic_load(&entry->state);
    *record = (weir_work_record){.sequence = atomic_load(&entry->sequence),
                                 .bytes = atomic_load(&entry->bytes),
                                 .state = public_state(state),
                                 .failure = failure_in(state),
                                 .age_ns = excess(now, atomic_load(&entry->began)),
                                 .duration_ns = atomic_load(&entry->duration)};
    for (int i = 0; i < ENTRY_NAME_WORDS; i++)
        name[i] = atomic_load(&entry->name[i]);
    memcpy(record->name, name, sizeof record->name);
    return state && is_of(state, entry_generation(entry));
}

const char *weir_failure_text(weir_work_failure failure)
{
    static const char *const texts[] = {"none", "timeout", "NCCL error", "remote error", "aborted"};
    return texts[failure];
}
