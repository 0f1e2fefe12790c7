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
    while (((unsigned char)name[length] & 0xc0) == 0x80 && length)
        length--;
    return length;
}

_Static_assert(ENTRY_NAME_WORDS == 4, "a name is published word by word");

void weir_entry_open(struct entry *entry, const struct entry_facts *facts)
{
    uint64_t name[ENTRY_NAME_WORDS] = {0};
    uint32_t generation = entry_generation(entry) + 1;
    if (facts->name)
        memcpy(name, facts->name, fitting_length(facts->name));
    publish(&entry->state, 0);
    publish(&entry->flags, 0);
    publish(&entry->sequence, facts->sequence);
    publish(&entry->bytes, facts->bytes);
    publish(&entry->began, facts->began);
    publish(&entry->duration, 0);
    publish(&entry->pools, facts->pools);
    publish(&entry->name[0], name[0]);
    publish(&entry->name[1], name[1]);
    publish(&entry->name[2], name[2]);
    publish(&entry->name[3], name[3]);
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

static weir_work_state public_state(uint64_t state, uint64_t flags)
{
    if (failure_in(state) != WEIR_FAILURE_NONE)
        return WEIR_WORK_FAILED;
    if (flags & ENTRY_ENDED)
        return WEIR_WORK_COMPLETED;
    if (flags & ENTRY_CAPTURED)
        return flags & ENTRY_ENQUEUED ? WEIR_WORK_ENQUEUED : WEIR_WORK_CAPTURED;
    if (state & ENTRY_COMPLETED)
        return WEIR_WORK_COMPLETED;
    if (flags & ENTRY_UNTRACKED)
        return WEIR_WORK_UNTRACKED;
    return flags & ENTRY_ENQUEUED ? WEIR_WORK_ENQUEUED : WEIR_WORK_BEGUN;
}

/* The state is read after the flags, so that an end never hides the failure that came before it. */
bool weir_entry_read(const struct entry *entry, uint64_t now, weir_work_record *record)
{
    uint64_t name[ENTRY_NAME_WORDS], before = atomic_load(&entry->state), flags = atomic_load(&entry->flags);
    *record = (weir_work_record){.sequence = atomic_load(&entry->sequence),
                                 .bytes = atomic_load(&entry->bytes),
                                 .age_ns = excess(now, atomic_load(&entry->began)),
                                 .duration_ns = atomic_load(&entry->duration)};
    for (int i = 0; i < ENTRY_NAME_WORDS; i++)
        name[i] = atomic_load(&entry->name[i]);
    memcpy(record->name, name, sizeof record->name);
    uint64_t state = atomic_load(&entry->state);
    record->state = public_state(state, flags);
    record->failure = failure_in(state);
    return before && is_of(state, (uint32_t)(before >> ENTRY_GENERATION_SHIFT));
}

const char *weir_failure_text(weir_work_failure failure)
{
    static const char *const texts[] = {"none", "timeout", "NCCL error", "remote error", "aborted"};
    return texts[failure];
}
