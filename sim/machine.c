#include "sim/machine.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/sanitizers.h"

uint64_t weir_sim_thread(void)
{
    static atomic_uint_fast64_t threads;
    static _Thread_local uint64_t thread;
    if (!thread)
        thread = atomic_fetch_add(&threads, 1) + 1;
    return thread;
}

/* Nearly every call to Weir gets here. If TSan saw this mutex, it would take all threads to be in order, and
 * miss their races. */
weir_sim *weir_sim_lock(weir_sim *sim)
{
    HIDE_FROM_TSAN();
    pthread_mutex_lock(&sim->mutex);
    if (!sim->shared)
        sim->shared = weir_sim_thread() != sim->first_thread;
    return sim;
}

void weir_sim_unlock(weir_sim *const *sim)
{
    pthread_mutex_unlock(&(*sim)->mutex);
    SHOW_TO_TSAN();
}

weir_status weir_sim_check_device(const weir_sim *sim, int device)
{
    if (device < 0 || device >= sim->device_count)
        return WEIR_FAIL(WEIR_ERROR_INVALID_DEVICE, "there is no device %d: the simulator has %d", device,
                         sim->device_count);
    return WEIR_OK;
}

void weir_sim_report(weir_sim *sim, weir_sim_finding kind, bool fails, const char *format, ...)
{
    static const char *const names[] = {
        [WEIR_SIM_RACE] = "race",
        [WEIR_SIM_BAD_ACCESS] = "bad access",
        [WEIR_SIM_WRONG_VALUE] = "wrong value",
        [WEIR_SIM_CAPTURE] = "capture",
        [WEIR_SIM_DEADLOCK] = "deadlock",
        [WEIR_SIM_RANKS_DIFFER] = "ranks differ",
        [WEIR_SIM_MISUSE] = "misuse",
    };
    char unkept[SIM_FINDING_SIZE];
    char *text = sim->finding_count < SIM_KEPT_FINDINGS ? sim->finding_texts[sim->finding_count] : unkept;
    size_t length = (size_t)snprintf(text, SIM_FINDING_SIZE, "%s: ", names[kind]);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + length, SIM_FINDING_SIZE - length, format, arguments);
    va_end(arguments);
    sim->findings[kind]++;
    sim->finding_count++;
    if (fails)
        weir_set_error("%s", text);
}

size_t weir_sim_findings(weir_sim *sim, weir_sim_finding kind)
{
    if (!sim)
        return 0;
    SIM_LOCK(sim);
    if (kind == WEIR_SIM_ANY_FINDING)
        return sim->finding_count;
    return (unsigned)kind <= WEIR_SIM_MISUSE ? sim->findings[kind] : 0;
}

const char *weir_sim_finding_text(weir_sim *sim, size_t index)
{
    if (!sim)
        return NULL;
    SIM_LOCK(sim);
    return index < min_u64(sim->finding_count, SIM_KEPT_FINDINGS) ? sim->finding_texts[index] : NULL;
}

size_t weir_sim_resources(weir_sim *sim)
{
    if (!sim)
        return 0;
    SIM_LOCK(sim);
    return sim->resources;
}

void weir_sim_starve(weir_sim *sim)
{
    if (!sim->starved)
        SIM_FIND(sim, WEIR_SIM_MISUSE, "the simulator ran out of host memory, and can judge no further");
    sim->starved = true;
}

void *weir_sim_calloc(weir_sim *sim, size_t size)
{
    void *object = calloc(1, size);
    if (!object)
        weir_sim_starve(sim);
    return object;
}

void *weir_sim_realloc(weir_sim *sim, void *old, size_t size)
{
    void *object = realloc(old, size);
    if (!object)
        weir_sim_starve(sim);
    return object;
}

void *weir_sim_table_add(weir_sim *sim, struct table *table, uint64_t key, size_t size)
{
    if (weir_table_make_room(table) != WEIR_OK) {
        weir_sim_starve(sim);
        return NULL;
    }
    void *object = weir_sim_calloc(sim, size);
    if (object)
        weir_table_put(table, key, object);
    return object;
}

void weir_sim_table_drain(struct table *table, void (*destroy)(void *value))
{
    for (size_t i = 0; i < table->capacity; i++)
        if (table->slots[i].value)
            destroy(table->slots[i].value);
    weir_table_destroy(table);
}
