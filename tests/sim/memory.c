#include <string.h>

#include "tests/sim/rig.h"

SIM_SUITE(memory);

static weir_address reserve(int device, size_t size)
{
    weir_address address;
    OK(DRIVE(reserve, device, size, &address));
    return address;
}

Test(memory, returns_only_when_the_handle_and_every_mapping_are_gone)
{
    weir_handle handle = new_handle(0, 2 * PAGE);
    weir_address first = address_of(map_handle(0, handle, 2 * PAGE));
    weir_address second = address_of(map_handle(0, handle, 2 * PAGE));
    cr_assert_eq(weir_sim_resources(sim), 5);
    OK(DRIVE(release, 0, handle));
    OK(DRIVE(unmap, 0, first, 2 * PAGE));
    cr_assert_eq(weir_sim_used_bytes(sim, 0), 2 * PAGE);
    OK(DRIVE(unmap, 0, second, 2 * PAGE));
    cr_assert_eq(weir_sim_used_bytes(sim, 0), 0);
    cr_assert_eq(weir_sim_peak_bytes(sim, 0), 2 * PAGE);
    cr_assert_eq(weir_sim_peak_bytes(sim, 1), 0);
    OK(DRIVE(unreserve, 0, first, 2 * PAGE));
    OK(DRIVE(unreserve, 0, second, 2 * PAGE));
    cr_assert_eq(weir_sim_resources(sim), 0);
    cr_assert_eq(reserve(0, 2 * PAGE), second);
    cr_assert_eq(reserve(0, 2 * PAGE), first);
    SILENT();
}

Test(memory, capacity_and_ballast_run_out_without_a_finding)
{
    rig_start((weir_sim_config){.device_bytes = 4 * PAGE});
    weir_handle handle;
    weir_address address;
    size_t free_bytes;
    OK(weir_sim_set_ballast(sim, 0, 2 * PAGE));
    new_handle(0, PAGE);
    OK(DRIVE(free_bytes, 0, &free_bytes));
    cr_assert_eq(free_bytes, PAGE);
    FAILS(DRIVE(create, 0, 2 * PAGE, &handle), WEIR_ERROR_OUT_OF_MEMORY);
    FAILS(DRIVE(segment_alloc, 0, 2 * PAGE, &address), WEIR_ERROR_OUT_OF_MEMORY);
    FAILS(weir_sim_set_ballast(sim, 0, 4 * PAGE), WEIR_ERROR_OUT_OF_MEMORY);
    FAILS(DRIVE(reserve, 0, round_down(SIZE_MAX, PAGE), &address), WEIR_ERROR_OUT_OF_MEMORY);
    cr_assert_eq(weir_sim_resources(sim), 1);
    OK(weir_sim_set_ballast(sim, 0, PAGE));
    new_segment(0, 2 * PAGE);
    cr_assert_eq(weir_sim_used_bytes(sim, 0), 4 * PAGE);
    SILENT();
}

Test(memory, a_handle_is_mapped_whole_into_a_free_part_of_one_range)
{
    weir_address range = reserve(0, 4 * PAGE);
    weir_handle handle = new_handle(0, 2 * PAGE);
    MISUSE(DRIVE(map, 0, range, PAGE, handle));
    MISUSE(DRIVE(map, 0, range + 512, 2 * PAGE, handle));
    MISUSE(DRIVE(map, 0, range + 3 * PAGE, 2 * PAGE, handle));
    MISUSE(DRIVE(map, 0, reserve(1, 2 * PAGE), 2 * PAGE, handle));
    MISUSE(DRIVE(map, 0, range, 2 * PAGE, new_handle(1, 2 * PAGE)));
    OK(DRIVE(map, 0, range + PAGE, 2 * PAGE, handle));
    MISUSE(DRIVE(map, 0, range, 2 * PAGE, handle));
    MISUSE(DRIVE(map, 0, range + 2 * PAGE, 2 * PAGE, handle));
}

Test(memory, access_covers_whole_mappings_and_an_unmap_exactly_one)
{
    weir_address range = reserve(0, 4 * PAGE);
    OK(DRIVE(map, 0, range, PAGE, new_handle(0, PAGE)));
    OK(DRIVE(map, 0, range + PAGE, 2 * PAGE, new_handle(0, 2 * PAGE)));
    MISUSE(DRIVE(set_access, 0, range, 2 * PAGE));
    MISUSE(DRIVE(set_access, 0, range, 4 * PAGE));
    OK(DRIVE(set_access, 0, range, 3 * PAGE));
    MISUSE(DRIVE(unmap, 0, range, 3 * PAGE));
    MISUSE(DRIVE(unmap, 0, range + PAGE, PAGE));
    MISUSE(DRIVE(unmap, 1, range, PAGE));
    OK(DRIVE(unmap, 0, range, PAGE));
    MISUSE(DRIVE(unmap, 0, range, PAGE));
    MISUSE(DRIVE(unreserve, 0, range, 4 * PAGE));
    OK(DRIVE(unmap, 0, range + PAGE, 2 * PAGE));
    MISUSE(DRIVE(unreserve, 0, range, PAGE));
    OK(DRIVE(unreserve, 0, range, 4 * PAGE));
    MISUSE(DRIVE(unreserve, 0, range, 4 * PAGE));
}

Test(memory, odd_sizes_and_released_handles_are_refused)
{
    weir_handle handle;
    weir_address address;
    MISUSE(DRIVE(create, 0, 0, &handle));
    MISUSE(DRIVE(create, 0, MIB, &handle));
    MISUSE(DRIVE(reserve, 0, PAGE + 1, &address));
    MISUSE(DRIVE(segment_alloc, 0, MIB, &address));
    handle = new_handle(0, PAGE);
    map_handle(0, handle, PAGE);
    OK(DRIVE(release, 0, handle));
    MISUSE(DRIVE(release, 0, handle));
    MISUSE(DRIVE(map, 0, reserve(0, PAGE), PAGE, handle));
}

Test(memory, a_kernel_needs_mapped_accessible_memory_of_its_device)
{
    weir_stream stream = new_stream(0);
    weir_address range = reserve(0, 2 * PAGE);
    weir_handle handle = new_handle(0, PAGE);
    char *page = pointer_to(range);
    REFUSED(weir_sim_fill(sim, stream, page, 4, 1), WEIR_ERROR_INVALID_POINTER, WEIR_SIM_BAD_ACCESS);
    OK(DRIVE(map, 0, range, PAGE, handle));
    OK(DRIVE(set_access, 0, range, PAGE));
    OK(weir_sim_fill(sim, stream, page, PAGE, 1));
    REFUSED(weir_sim_fill(sim, stream, page, PAGE + 4, 1), WEIR_ERROR_INVALID_POINTER, WEIR_SIM_BAD_ACCESS);
    REFUSED(weir_sim_fill(sim, new_stream(1), page, 4, 1), WEIR_ERROR_INVALID_POINTER, WEIR_SIM_BAD_ACCESS);
    OK(weir_sim_synchronize(sim));
    OK(DRIVE(unmap, 0, range, PAGE));
    OK(DRIVE(map, 0, range, PAGE, handle));
    REFUSED(weir_sim_expect(sim, stream, page, 4, 1), WEIR_ERROR_INVALID_POINTER, WEIR_SIM_BAD_ACCESS);
    cr_assert(strstr(weir_last_error(), "cuMemSetAccess"));
}

Test(memory, an_unmap_needs_the_host_to_have_seen_its_users_end)
{
    weir_stream stream = new_stream(0);
    char *pages[3];
    for (int i = 0; i < 3; i++) {
        pages[i] = new_memory(0, PAGE);
        OK(weir_sim_fill(sim, stream, pages[i], 4, 1));
    }
    OK(DRIVE(unmap, 0, address_of(pages[0]), PAGE));
    FOUND(1, WEIR_SIM_BAD_ACCESS);
    weir_sim_advance(sim, SECOND);
    OK(DRIVE(unmap, 0, address_of(pages[1]), PAGE));
    FOUND(1, WEIR_SIM_BAD_ACCESS);
    cr_assert(is_done(recorded_on(stream)));
    OK(DRIVE(unmap, 0, address_of(pages[2]), PAGE));
    SILENT();
}

Test(memory, an_unmap_ignores_work_through_another_mapping)
{
    weir_stream stream = new_stream(0);
    weir_handle handle = new_handle(0, PAGE);
    char *old = map_handle(0, handle, PAGE);
    char *moved = map_handle(0, handle, PAGE);
    OK(weir_sim_fill(sim, stream, old, PAGE, 5));
    OK(weir_sim_stream_synchronize(sim, stream));
    OK(weir_sim_expect(sim, stream, moved, PAGE, 5));
    OK(DRIVE(unmap, 0, address_of(old), PAGE));
    OK(weir_sim_synchronize(sim));
    SILENT();
}

Test(memory, a_segment_is_freed_whole_and_only_when_idle)
{
    weir_stream stream = new_stream(0);
    char *segment = new_segment(0, 2 * PAGE);
    OK(weir_sim_fill(sim, stream, segment, 2 * PAGE, 1));
    MISUSE(DRIVE(segment_free, 0, address_of(segment + PAGE)));
    MISUSE(DRIVE(unmap, 0, address_of(segment), 2 * PAGE));
    MISUSE(DRIVE(segment_free, 0, address_of(new_memory(0, PAGE))));
    OK(DRIVE(segment_free, 0, address_of(segment)));
    FOUND(1, WEIR_SIM_BAD_ACCESS);
    cr_assert_eq(weir_sim_used_bytes(sim, 0), PAGE);
    OK(weir_sim_synchronize(sim));
    MISUSE(DRIVE(segment_free, 0, address_of(segment)));
}

static bool addresses_rise(int device)
{
    weir_address first = reserve(device, PAGE);
    return reserve(device, PAGE) > first;
}

Test(memory, neighbouring_devices_and_seeds_give_addresses_in_opposite_orders)
{
    bool rise = addresses_rise(0);
    cr_assert_neq(addresses_rise(1), rise);
    rig_start((weir_sim_config){.seed = 1});
    cr_assert_neq(addresses_rise(0), rise);
}

Test(memory, fresh_memory_is_not_zero_and_forgets_its_last_owner)
{
    weir_stream stream = new_stream(0);
    char *segment = new_segment(0, PAGE);
    OK(weir_sim_expect(sim, stream, segment, 4, 0));
    OK(weir_sim_fill(sim, stream, segment, PAGE, 9));
    OK(weir_sim_synchronize(sim));
    FOUND(1, WEIR_SIM_WRONG_VALUE);
    OK(DRIVE(segment_free, 0, address_of(segment)));
    OK(weir_sim_expect(sim, stream, new_segment(0, PAGE), 4, 9));
    OK(weir_sim_synchronize(sim));
    FOUND(1, WEIR_SIM_WRONG_VALUE);
}

Test(memory, one_wrong_word_is_found_when_the_kernel_runs)
{
    weir_stream stream = new_stream(0);
    char *block = new_memory(0, 40 * GIB);
    OK(weir_sim_fill(sim, stream, block, 40 * GIB, 1));
    OK(weir_sim_expect(sim, stream, block, 40 * GIB, 1));
    OK(weir_sim_fill(sim, stream, block + 33 * GIB, 4, 2));
    OK(weir_sim_expect(sim, stream, block, 40 * GIB, 1));
    SILENT();
    OK(weir_sim_synchronize(sim));
    FOUND(1, WEIR_SIM_WRONG_VALUE);
    cr_assert(strstr(latest_finding(), "read 0x2 "), "%s", latest_finding());
}

enum {
    WINDOW_WORDS = 64,
    WINDOW_STEPS = 3000
};

/* The window lies across two handles. */
Test(memory, random_fills_and_copies_agree_with_a_plain_array)
{
    weir_stream stream = new_stream(0);
    weir_address range = reserve(0, 2 * PAGE);
    OK(DRIVE(map, 0, range, PAGE, new_handle(0, PAGE)));
    OK(DRIVE(map, 0, range + PAGE, PAGE, new_handle(0, PAGE)));
    OK(DRIVE(set_access, 0, range, 2 * PAGE));
    uint32_t *window = (uint32_t *)(uintptr_t)(range + PAGE) - WINDOW_WORDS / 2;
    uint32_t model[WINDOW_WORDS] = {0};
    OK(weir_sim_fill(sim, stream, window, sizeof model, 0));
    for (int step = 0; step < WINDOW_STEPS; step++) {
        size_t words = 1 + below(WINDOW_WORDS / 2);
        size_t to = below(WINDOW_WORDS - words + 1);
        size_t from = below(WINDOW_WORDS - words + 1);
        uint32_t value = (uint32_t)below(4);
        if (below(2)) {
            OK(weir_sim_copy(sim, stream, window + to, window + from, 4 * words));
            memmove(model + to, model + from, 4 * words);
        } else {
            OK(weir_sim_fill(sim, stream, window + to, 4 * words, value));
            for (size_t i = 0; i < words; i++)
                model[to + i] = value;
        }
        bool wrong = false;
        for (size_t i = 0; i < 3; i++)
            wrong |= model[from / 2 + i] != model[from / 2];
        OK(weir_sim_expect(sim, stream, window + from / 2, 3 * sizeof *window, model[from / 2]));
        OK(weir_sim_synchronize(sim));
        FOUND(wrong, WEIR_SIM_WRONG_VALUE);
    }
}

Test(memory, one_peak_leaves_out_the_ballast)
{
    OK(weir_sim_set_ballast(sim, 0, 5 * PAGE));
    OK(DRIVE(release, 0, new_handle(0, 2 * PAGE)));
    OK(weir_sim_set_ballast(sim, 0, 0));
    new_handle(0, 3 * PAGE);
    cr_assert_eq(weir_sim_peak_bytes(sim, 0), 7 * PAGE);
    cr_assert_eq(weir_sim_peak_bytes_without_ballast(sim, 0), 3 * PAGE);
}
