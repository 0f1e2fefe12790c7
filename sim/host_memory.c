#include "sim/host_memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "sim/host_wait.h"
#include "sim/memory.h"

#define GARBAGE 0xdeadbeefU

#define HOST_BYTES (128 * GIB)

struct locked {
    struct sim_mapping mapping;
    struct sim_range range;
    struct sim_device owner; /* stands for the host, which is none of the devices */
    void *real;
};

struct touch {
    bool writes, raced;
    uint32_t value;
    uint64_t mapped_at;
};

static weir_status device_active(weir_driver *driver, int device, bool *active)
{
    weir_sim *sim = sim_of(driver);
    SIM_LOCK(sim);
    WEIR_TRY(weir_sim_check_device(sim, device));
    *active = sim->devices[device].opened || !list_empty(&sim->devices[device].busy_lanes);
    return WEIR_OK;
}

static weir_status add_locked(weir_sim *sim, void *real, uint64_t size)
{
    struct sim_span span = {(uintptr_t)real, (uintptr_t)real + size};
    if (spans_find(&sim->ranges, span))
        return WEIR_FAIL(WEIR_ERROR_OUT_OF_MEMORY, "host memory at %p lies in a simulated device's range",
                         real);
    WEIR_TRY(weir_table_make_room(&sim->locked));
    struct locked *locked = weir_sim_calloc(sim, sizeof *locked);
    struct sim_memory *memory = weir_sim_calloc(sim, sizeof *memory);
    if (locked)
        locked->mapping = (struct sim_mapping){
            .span = span, .range = &locked->range, .memory = memory, .accessible = true, .peers = UINT64_MAX};
    if (!locked || !memory || !spans_insert(sim, &sim->mappings, &locked->mapping.span)) {
        free(locked);
        free(memory);
        return WEIR_FAIL_HOST_MEMORY();
    }
    list_init(&locked->mapping.registrations);
    locked->range = (struct sim_range){.span = span, .device = &locked->owner};
    locked->owner.index = -1;
    locked->real = real;
    *memory = (struct sim_memory){.device = &locked->owner,
                                  .size = size,
                                  .references = 1,
                                  .values = {.size = size, .first_value = GARBAGE},
                                  .users = {.size = size}};
    weir_table_put(&sim->locked, span.start, locked);
    sim->locked_bytes += size;
    sim->resources++;
    return WEIR_OK;
}

static weir_status host_lock(weir_driver *driver, int device, struct weir_locked *locked)
{
    weir_sim *sim = sim_of(driver);
    size_t size = locked->size;
    SIM_ENTER_CALL(sim, SIM_HOST_LOCK, device);
    void *real = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (real == MAP_FAILED)
        return WEIR_FAIL(WEIR_ERROR_OUT_OF_MEMORY, "the simulated host cannot lock %s", BYTES_TEXT(size));
    weir_status status = add_locked(sim, real, size);
    if (status == WEIR_OK)
        locked->memory = real;
    else
        munmap(real, size);
    return status;
}

static void destroy_locked(void *member)
{
    struct locked *locked = member;
    munmap(locked->real, span_size(locked->mapping.span));
    weir_sim_memory_drop(locked->mapping.memory);
    free(locked->mapping.uses.items);
    free(locked);
}

static weir_status host_unlock(weir_driver *driver, int device, const struct weir_locked *given)
{
    weir_sim *sim = sim_of(driver);
    void *memory = given->memory;
    SIM_ENTER_CALL(sim, SIM_HOST_UNLOCK, device);
    struct locked *locked = weir_table_remove(&sim->locked, (uintptr_t)memory);
    if (!locked)
        return SIM_MISUSE(sim, "cuMemFreeHost of %p, which is not the start of locked memory", memory);
    const struct sim_use *use = weir_sim_uses_unordered(&locked->mapping.uses, (struct sim_point){0});
    if (use)
        SIM_FIND(sim, WEIR_SIM_BAD_ACCESS,
                 "cuMemFreeHost of %p, but the host has not seen its use on stream %" PRIu64 " end", memory,
                 use->stream_id);
    spans_remove(&sim->mappings, &locked->mapping.span);
    sim->locked_bytes -= span_size(locked->mapping.span);
    sim->resources--;
    destroy_locked(locked);
    (void)weir_sim_await_devices(sim); /* which makes its own finding of a deadlock */
    return WEIR_OK;
}

static uint64_t host_room(weir_driver *driver)
{
    return excess(HOST_BYTES, weir_sim_locked_bytes(sim_of(driver)));
}

static void judge(weir_sim *sim, struct sim_run *run, void *context)
{
    struct touch *touch = context;
    struct sim_point host = {0};
    const struct sim_use *rival = weir_sim_comes_before(run->writer, host) ? NULL : &run->writer;
    if (!rival && touch->writes)
        rival = weir_sim_uses_unordered(&run->readers, host);
    if (!rival || touch->raced)
        return;
    touch->raced = true;
    SIM_FIND(sim, WEIR_SIM_RACE,
             "the host %s %#" PRIx64 ", but has not seen its use on stream %" PRIu64 " end",
             touch->writes ? "writes" : "reads", touch->mapped_at + run->span.start, rival->stream_id);
}

static void store(weir_sim *sim, struct sim_run *run, void *context)
{
    (void)sim;
    run->value = ((const struct touch *)context)->value;
}

static void compare(weir_sim *sim, const struct sim_runs *values, struct sim_span span,
                    const struct touch *touch)
{
    for (uint64_t at = span.start, end; at < span.end; at = end) {
        uint32_t found = weir_sim_runs_value(values, at, &end);
        if (found != touch->value) {
            SIM_FIND(sim, WEIR_SIM_WRONG_VALUE,
                     "the host read %#" PRIx32 " at %#" PRIx64 " and expected %#" PRIx32, found,
                     touch->mapped_at + at, touch->value);
            return;
        }
    }
}

static weir_status touch_words(weir_sim *sim, const void *pointer, size_t size, struct touch touch)
{
    uint64_t address = (uintptr_t)pointer;
    if (address % sizeof(uint32_t) || size % sizeof(uint32_t) || size > UINT64_MAX - address)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "%zu bytes at %p are not a range of 32-bit words", size,
                         pointer);
    if (!size)
        return WEIR_OK;
    const struct sim_mapping *mapping = spans_at(&sim->mappings, address);
    if (!mapping || !weir_table_get(&sim->locked, mapping->span.start) || address + size > mapping->span.end)
        return SIM_REFUSE(sim, WEIR_SIM_BAD_ACCESS, WEIR_ERROR_INVALID_POINTER,
                          "the host touches %zu bytes at %p, which are not within one locked segment", size,
                          pointer);
    touch.mapped_at = mapping->span.start;
    struct sim_span offsets = {address - touch.mapped_at, address - touch.mapped_at + size};
    weir_sim_runs_update(sim, &mapping->memory->users, offsets, judge, &touch);
    if (touch.writes)
        weir_sim_runs_update(sim, &mapping->memory->values, offsets, store, &touch);
    else
        compare(sim, &mapping->memory->values, offsets, &touch);
    return weir_sim_health(sim);
}

weir_status weir_sim_host_fill(weir_sim *sim, void *pointer, size_t size, uint32_t value)
{
    SIM_ENTER(sim);
    return touch_words(sim, pointer, size, (struct touch){.writes = true, .value = value});
}

weir_status weir_sim_host_expect(weir_sim *sim, const void *pointer, size_t size, uint32_t value)
{
    SIM_ENTER(sim);
    return touch_words(sim, pointer, size, (struct touch){.value = value});
}

size_t weir_sim_locked_bytes(weir_sim *sim)
{
    if (!sim)
        return 0;
    SIM_LOCK(sim);
    return sim->locked_bytes;
}

void weir_sim_host_memory_install(weir_driver *driver)
{
    driver->device_active = device_active;
    driver->host_lock = host_lock;
    driver->host_unlock = host_unlock;
    driver->host_room = host_room;
}

void weir_sim_host_memory_destroy(weir_sim *sim)
{
    for (size_t i = 0; i < sim->locked.capacity; i++) {
        struct locked *locked = sim->locked.slots[i].value;
        if (locked)
            spans_remove(&sim->mappings, &locked->mapping.span);
    }
    weir_sim_table_drain(&sim->locked, destroy_locked);
}
