#include <fcntl.h>
#include <unistd.h>

#include <weir/weir.h>

#include "tests/device/fixture.h"

TestSuite(sharing, .init = start, .fini = finish);

Test(sharing, an_exported_descriptor_keeps_no_handle_and_does_not_survive_an_exec)
{
    int descriptor;
    weir_handle handle;
    OK(driver->mapping_export(driver, 1, FAKE_ADDRESS, &descriptor));
    cr_assert_eq(atomic_load(&fake.handles), 0);
    cr_assert_eq(fcntl(descriptor, F_GETFD), FD_CLOEXEC);
    OK(driver->handle_import(driver, 1, descriptor, &handle));
    OK(driver->map(driver, 1, FAKE_ADDRESS, FAKE_GRANULARITY, handle));
    close(descriptor);
}

Test(sharing, a_refused_export_names_its_likely_causes_and_keeps_no_handle)
{
    fail_with("cuMemExportToShareableHandle", CUDA_ERROR_INVALID_VALUE);
    FAILS(driver->mapping_export(driver, 0, FAKE_ADDRESS, &(int){0}), WEIR_ERROR_CUDA,
          "POSIX file descriptors");
    cr_assert_eq(atomic_load(&fake.handles), 0);
}

Test(sharing, a_peer_gets_later_mappings_and_legacy_memory_in_one_direction)
{
    OK(driver->peer_allow(driver, 0, 1));
    OK(driver->peer_allow(driver, 0, 1));
    cr_assert_eq(fake.contexts[0].peers, 1U << 1);
    cr_assert_eq(fake.contexts[1].peers, 0);
    OK(driver->set_access(driver, 0, FAKE_ADDRESS, FAKE_GRANULARITY));
    cr_assert_eq(fake.accessors, 1U << 0 | 1U << 1);
    OK(driver->set_access(driver, 1, FAKE_ADDRESS, FAKE_GRANULARITY));
    cr_assert_eq(fake.accessors, 1U << 1);
}

Test(sharing, a_device_with_no_path_is_refused_and_gets_nothing)
{
    fake.isolated_devices = 1U << 1;
    FAILS(driver->peer_allow(driver, 0, 1), WEIR_ERROR_INVALID_DEVICE, "device 1 has no direct path");
    OK(driver->set_access(driver, 0, FAKE_ADDRESS, FAKE_GRANULARITY));
    cr_assert_eq(fake.accessors, 1U << 0);
}

Test(sharing, a_relay_stream_does_not_block_the_legacy_one)
{
    weir_stream stream;
    OK(driver->stream_create(driver, 1, &stream));
    cr_assert(!stream->blocking && stream->context == &fake.contexts[1]);
    OK(driver->stream_destroy(driver, 1, stream));
}

static void *give_plain_segment(void *context, int device, size_t size, weir_stream stream)
{
    (void)context, (void)device, (void)stream;
    fake.nccl_gives_plain_memory = true;
    fake.segment_size = size;
    return (void *)FAKE_ADDRESS;
}

static void take_segment_back(void *context, int device, void *segment, size_t size)
{
    (void)context, (void)device, (void)segment, (void)size;
}

Test(sharing, cuda_mallocs_memory_goes_by_legacy_ipc)
{
    weir_private_info info = {
        .struct_size = sizeof info, .allocate = give_plain_segment, .release = take_segment_back};
    weir_allocator *allocator;
    weir_private_pool *pool;
    weir_import *import;
    weir_ticket ticket;
    void *block, *imported;
    OK(weir_create("cuda_library:" FAKE_CUDA, &allocator));
    OK(weir_private_create(allocator, &info, &pool));
    OK(weir_private_alloc(pool, 512, NULL, &block));
    OK(weir_export(allocator, block, &ticket));
    cr_assert_eq(ticket.kind, WEIR_TICKET_LEGACY);
    ticket.offset += 1024;
    OK(weir_import_open(allocator, 0, &ticket, &import, &imported));
    cr_assert_eq((uintptr_t)imported, FAKE_ADDRESS + 1024);
    OK(weir_import_close(import));
    cr_assert_eq(atomic_load(&fake.legacy_opens), 0);
    ticket.bytes[0]++;
    FAILS(weir_import_open(allocator, 0, &ticket, &import, &imported), WEIR_ERROR_CUDA, "may be corrupt");
    OK(weir_destroy(allocator));
}
