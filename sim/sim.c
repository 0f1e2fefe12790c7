/* Puts a machine together from its parts, fills its driver table, and takes it apart. */
#include "sim/sim_driver.h"

#include <stdlib.h>

#include "sim/comm.h"
#include "sim/event.h"
#include "sim/graph.h"
#include "sim/host_memory.h"
#include "sim/host_wait.h"
#include "sim/kernels.h"
#include "sim/memory.h"
#include "sim/sharing.h"
#include "sim/stream.h"

#define DEFAULT_DEVICE_BYTES (80 * GIB)
#define DEFAULT_NCCL_VERSION 22809

static void driver_close(weir_driver *driver)
{
    (void)driver;
}

static weir_status device_count(weir_driver *driver, int *count)
{
    weir_sim *sim = sim_of(driver);
    SIM_LOCK(sim);
    WEIR_TRY(weir_sim_count_call(sim, SIM_DEVICE_COUNT, NULL));
    *count = sim->device_count;
    return WEIR_OK;
}

static weir_status device_open(weir_driver *driver, int device, struct weir_device_info *info)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_DEVICE_OPEN, device);
    sim->devices[device].opened = true;
    *info = (struct weir_device_info){.total_bytes = sim->device_bytes,
                                      .granularity = SIM_GRANULARITY,
                                      .has_context_fence = sim->has_context_fence};
    return WEIR_OK;
}

static void fill_table(weir_driver *driver)
{
    driver->close = driver_close;
    driver->device_count = device_count;
    driver->device_open = device_open;
    weir_sim_memory_install(driver);
    weir_sim_host_memory_install(driver);
    weir_sim_sharing_install(driver);
    weir_sim_streams_install(driver);
    weir_sim_kernels_install(driver);
    weir_sim_events_install(driver);
    weir_sim_comms_install(driver);
    weir_sim_host_waits_install(driver);
}

weir_driver *weir_sim_driver(weir_sim *sim)
{
    return &sim->driver;
}

static weir_status read_config(const weir_sim_config *given, weir_sim_config *config)
{
    if (given && given->struct_size != sizeof *given)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT,
                         "struct_size is %zu, but a weir_sim_config has %zu bytes", given->struct_size,
                         sizeof *given);
    *config = given ? *given : (weir_sim_config){0};
    if (config->devices < 0 || config->devices > SIM_MAX_DEVICES)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT,
                         "a simulator has at most %d devices, and cannot have %d", SIM_MAX_DEVICES,
                         config->devices);
    if (!config->devices)
        config->devices = 1;
    if (!config->device_bytes)
        config->device_bytes = DEFAULT_DEVICE_BYTES;
    return WEIR_OK;
}

static void init_locks(weir_sim *sim)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&sim->progressed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&sim->mutex, NULL);
    sim->first_thread = weir_sim_thread();
}

static weir_status add_devices(weir_sim *sim, const weir_sim_config *config)
{
    sim->devices = calloc((size_t)config->devices, sizeof *sim->devices);
    if (!sim->devices)
        return WEIR_FAIL_HOST_MEMORY();
    sim->device_count = config->devices;
    for (int i = 0; i < sim->device_count; i++) {
        sim->devices[i].index = i;
        list_init(&sim->devices[i].busy_lanes);
        list_init(&sim->devices[i].spare_lanes);
        list_init(&sim->devices[i].unjoined);
    }
    weir_sim_ranges_seed(sim, config->seed);
    return weir_sim_streams_create(sim);
}

weir_status weir_sim_create(const weir_sim_config *config, weir_sim **sim)
{
    SIM_REQUIRE(sim);
    weir_sim_config settled;
    WEIR_TRY(read_config(config, &settled));
    weir_sim *created = calloc(1, sizeof *created);
    if (!created)
        return WEIR_FAIL_HOST_MEMORY();
    created->random = settled.seed;
    created->device_bytes = settled.device_bytes;
    created->has_context_fence = !settled.no_context_fence;
    created->nccl_version = DEFAULT_NCCL_VERSION;
    created->has_windows = true;
    list_init(&created->lanes);
    list_init(&created->ending);
    init_locks(created);
    weir_graphs_init(&created->watched);
    created->watched.complete = true;
    created->driver.graphs = &created->watched;
    fill_table(&created->driver);
    weir_status status = add_devices(created, &settled);
    if (status == WEIR_OK)
        *sim = created;
    else
        weir_sim_destroy(created);
    return status;
}

void weir_sim_destroy(weir_sim *sim)
{
    if (!sim)
        return;
    weir_table_destroy(&sim->gates);
    weir_sim_schedule_destroy(sim);
    weir_sim_graphs_destroy(sim);
    weir_sim_comms_destroy(sim);
    weir_sim_events_destroy(sim);
    weir_sim_streams_destroy(sim);
    weir_sim_host_memory_destroy(sim);
    weir_sim_memory_destroy(sim);
    weir_sim_ranges_destroy(sim);
    weir_sim_order_destroy(sim);
    weir_graphs_destroy(&sim->watched);
    pthread_cond_destroy(&sim->progressed);
    pthread_mutex_destroy(&sim->mutex);
    free(sim->devices);
    free(sim);
}

void weir_sim_remove_shim(weir_sim *sim)
{
    if (sim)
        sim->watched.complete = false;
}
