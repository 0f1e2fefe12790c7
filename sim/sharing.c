#include "sim/sharing.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sim/memory.h"

/* What an exported descriptor's file holds. */
struct exported {
    uint64_t address;
    const struct sim_memory *memory;
};

static weir_status find_mapping(weir_sim *sim, const char *call, int device, weir_address address,
                                const struct sim_mapping **mapping)
{
    *mapping = spans_at(&sim->mappings, address);
    if (!*mapping || (*mapping)->range->device->index != device)
        return SIM_MISUSE(sim, "%s of %#" PRIx64 ", which is not mapped on device %d", call, address, device);
    return WEIR_OK;
}

static weir_status mapping_describe(weir_driver *driver, int device, weir_address address,
                                    struct weir_mapping *described)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_MAPPING_DESCRIBE, device);
    const struct sim_mapping *mapping;
    WEIR_TRY(find_mapping(sim, "cuMemGetAddressRange", device, address, &mapping));
    *described = (struct weir_mapping){.address = mapping->span.start, .size = span_size(mapping->span)};
    return WEIR_OK;
}

static weir_status mapping_export(weir_driver *driver, int device, weir_address address, int *descriptor)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_MAPPING_EXPORT, device);
    const struct sim_mapping *mapping;
    WEIR_TRY(find_mapping(sim, "cuMemRetainAllocationHandle", device, address, &mapping));
    struct exported exported = {address, mapping->memory};
    *descriptor = memfd_create("weir-simulated-page", MFD_CLOEXEC);
    if (*descriptor < 0)
        return WEIR_FAIL(WEIR_ERROR_CUDA, "cuMemExportToShareableHandle failed: too many open files");
    if (write(*descriptor, &exported, sizeof exported) == sizeof exported)
        return WEIR_OK;
    close(*descriptor);
    return WEIR_FAIL_HOST_MEMORY();
}

static weir_status handle_import(weir_driver *driver, int device, int descriptor, weir_handle *handle)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_HANDLE_IMPORT, device);
    struct exported exported;
    const struct sim_mapping *mapping = NULL;
    if (pread(descriptor, &exported, sizeof exported, 0) == sizeof exported)
        mapping = spans_at(&sim->mappings, exported.address);
    if (!mapping || mapping->memory != exported.memory || mapping->memory->device->index != device)
        return WEIR_FAIL(WEIR_ERROR_CUDA,
                         "cuMemImportFromShareableHandle failed: simulated device %d has no such memory",
                         device);
    WEIR_TRY(weir_table_make_room(&sim->memories));
    *handle = sim_new_handle(sim);
    weir_table_put(&sim->memories, *handle, mapping->memory);
    mapping->memory->holders++;
    mapping->memory->references++;
    sim->resources++;
    return WEIR_OK;
}

static weir_status refuse_legacy(weir_driver *driver, int device, enum sim_call call)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, call, device);
    return WEIR_FAIL(WEIR_ERROR_CUDA,
                     "legacy IPC takes only cudaMalloc's memory, and the simulator has none");
}

static weir_status legacy_export(weir_driver *driver, int device, weir_address address,
                                 struct weir_legacy_handle *handle)
{
    (void)address;
    (void)handle;
    return refuse_legacy(driver, device, SIM_LEGACY_EXPORT);
}

static weir_status legacy_open(weir_driver *driver, int device, const struct weir_legacy_handle *handle,
                               weir_address *address)
{
    (void)handle;
    *address = 0;
    return refuse_legacy(driver, device, SIM_LEGACY_OPEN);
}

static weir_status legacy_close(weir_driver *driver, int device, weir_address address)
{
    (void)address;
    return refuse_legacy(driver, device, SIM_LEGACY_CLOSE);
}

static weir_status peer_allow(weir_driver *driver, int device, int peer)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_PEER_ALLOW, peer);
    WEIR_TRY(weir_sim_check_device(sim, device));
    if (peer == device || peer >= WEIR_MOST_PEERS)
        return SIM_MISUSE(sim, "device %d cannot be a peer of device %d", peer, device);
    sim->devices[device].peers |= (uint64_t)1 << peer;
    return WEIR_OK;
}

static weir_status admit(weir_sim *sim, enum sim_call call, int device)
{
    SIM_ENTER_CALL(sim, call, device);
    return WEIR_OK;
}

static weir_status stream_create(weir_driver *driver, int device, weir_stream *stream)
{
    weir_sim *sim = sim_of(driver);
    WEIR_TRY(admit(sim, SIM_STREAM_CREATE, device));
    WEIR_TRY(weir_sim_stream_create(sim, device, false, stream));
    SIM_LOCK(sim);
    sim->resources++;
    return WEIR_OK;
}

static weir_status stream_destroy(weir_driver *driver, int device, weir_stream stream)
{
    weir_sim *sim = sim_of(driver);
    WEIR_TRY(admit(sim, SIM_STREAM_DESTROY, device));
    WEIR_TRY(weir_sim_stream_destroy(sim, stream));
    SIM_LOCK(sim);
    sim->resources--;
    return WEIR_OK;
}

void weir_sim_sharing_install(weir_driver *driver)
{
    driver->mapping_describe = mapping_describe;
    driver->mapping_export = mapping_export;
    driver->handle_import = handle_import;
    driver->legacy_export = legacy_export;
    driver->legacy_open = legacy_open;
    driver->legacy_close = legacy_close;
    driver->peer_allow = peer_allow;
    driver->stream_create = stream_create;
    driver->stream_destroy = stream_destroy;
}
