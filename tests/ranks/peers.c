/* Device 1 using the memory of device 0. */
#include "tests/ranks/pair.h"

TestSuite(peers, .init = pair_start, .timeout = 300);

Test(peers, memory_is_closed_to_a_device_that_was_not_admitted)
{
    void *block = filled_block(FROM_COMPUTE, MIB, 1);
    OK(weir_enable_peer_access(owner, 1, 0));
    GIVES(weir_sim_expect(sim, far, block, MIB, 1), WEIR_ERROR_INVALID_POINTER);
}

Test(peers, access_covers_every_pool_before_and_after_the_call)
{
    const size_t sizes[] = {512, 70 * MIB};
    void *early[SOURCE_COUNT][LENGTH(sizes)];
    for (enum source source = 0; source < SOURCE_COUNT; source++)
        for (size_t i = 0; i < LENGTH(sizes); i++)
            early[source][i] = filled_block(source, sizes[i], 1);
    OK(weir_enable_peer_access(owner, 0, 1));
    for (enum source source = 0; source < SOURCE_COUNT; source++) {
        for (size_t i = 0; i < LENGTH(sizes); i++) {
            OK(weir_sim_expect(sim, far, early[source][i], sizes[i], 1));
            OK(weir_sim_fill(sim, far, filled_block(source, sizes[i], 2), sizes[i], 3));
        }
    }
    pair_finish();
}

Test(peers, access_covers_free_pages_among_gaps_and_pages_that_move)
{
    void *blocks[6];
    OK(weir_configure(owner, "max_slack:0%"));
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = filled_block(FROM_COMPUTE, 129 * MIB, 1);
    OK(weir_free(owner, blocks[0], near));
    OK(weir_trim(owner, 0, WEIR_TRIM_WAIT));
    OK(weir_free(owner, blocks[2], near));
    OK(weir_free(owner, blocks[4], near));
    OK(weir_enable_peer_access(owner, 0, 1));
    OK(weir_sim_expect(sim, far, filled_block(FROM_COMPUTE, 129 * MIB, 2), 129 * MIB, 2));
    OK(weir_sim_expect(sim, far, filled_block(FROM_COMPUTE, 300 * MIB, 3), 300 * MIB, 3));
    cr_assert_gt(owner_counter(WEIR_COUNTER_PAGE_MOVES), 0);
    pair_finish();
}

Test(peers, access_covers_a_block_whose_move_has_recurred)
{
    void *row[8];
    for (uint32_t step = 0; step < 10; step++) {
        for (size_t i = 0; i < LENGTH(row); i++)
            row[i] = filled_block(FROM_COMPUTE, 128 * MIB, 1);
        for (size_t i = 0; i < LENGTH(row); i += 2)
            OK(weir_free(owner, row[i], near));
        if (step == 8)
            OK(weir_enable_peer_access(owner, 0, 1));
        void *last = filled_block(FROM_COMPUTE, 385 * MIB, step);
        weir_stream reader = step < 8 ? near : far;
        OK(weir_sim_expect(sim, reader, last, 385 * MIB, step));
        OK(weir_sim_stream_synchronize(sim, reader));
        OK(weir_free(owner, last, near));
        for (size_t i = 1; i < LENGTH(row); i += 2)
            OK(weir_free(owner, row[i], near));
    }
    pair_finish();
}

Test(peers, a_block_whose_move_has_recurred_can_be_imported_and_read_by_a_peer)
{
    OK(weir_enable_peer_access(owner, 0, 1));
    uint64_t calls = 0;
    for (uint32_t step = 0; step < 8; step++) {
        void *row[8], *imported;
        weir_ticket ticket;
        weir_import *import;
        calls = owner_counter(WEIR_COUNTER_MAP_CALLS);
        for (size_t i = 0; i < LENGTH(row); i++)
            row[i] = filled_block(FROM_COMPUTE, 128 * MIB, 99);
        for (size_t i = 0; i < LENGTH(row); i += 2)
            OK(weir_free(owner, row[i], near));
        void *last = filled_block(FROM_COMPUTE, 385 * MIB, step);
        OK(weir_export(owner, last, &ticket));
        OK(weir_import_open(guest, 0, &ticket, &import, &imported));
        OK(weir_sim_expect(sim, near, imported, 385 * MIB, step));
        OK(weir_sim_expect(sim, far, last, 385 * MIB, step));
        OK(weir_sim_synchronize(sim));
        OK(weir_import_close(import));
        OK(weir_free(owner, last, near));
        for (size_t i = 1; i < LENGTH(row); i += 2)
            OK(weir_free(owner, row[i], near));
    }
    cr_assert_eq(owner_counter(WEIR_COUNTER_MAP_CALLS), calls);
    pair_finish();
}

Test(peers, access_covers_imports)
{
    weir_ticket ticket;
    weir_import *import;
    void *view;
    OK(weir_export(owner, filled_block(FROM_COMPUTE, MIB, 5), &ticket));
    OK(weir_import_open(guest, 0, &ticket, &import, &view));
    OK(weir_enable_peer_access(guest, 0, 1));
    OK(weir_sim_expect(sim, far, view, MIB, 5));
    pair_finish();
}

Test(peers, a_failed_call_can_be_repeated)
{
    void *block = filled_block(FROM_COMPUTE, MIB, 1);
    GIVES(weir_enable_peer_access(owner, 0, 2), WEIR_ERROR_INVALID_DEVICE);
    GIVES(weir_enable_peer_access(owner, -1, 1), WEIR_ERROR_INVALID_DEVICE);
    OK(weir_sim_fail(sim, "cuMemSetAccess", 0, 1, WEIR_ERROR_CUDA));
    GIVES(weir_enable_peer_access(owner, 0, 1), WEIR_ERROR_CUDA);
    OK(weir_enable_peer_access(owner, 0, 1));
    OK(weir_sim_expect(sim, far, block, MIB, 1));
    pair_finish();
}

static void reuse_under_a_late_reader(enum source source, weir_stream named, weir_stream reader)
{
    void *block = filled_block(source, 8 * MIB, 1);
    OK(weir_record_peer_stream(owner, block, 1, named));
    OK(weir_sim_delay(sim, reader, 100 * SECOND));
    OK(weir_sim_expect(sim, reader, block, 8 * MIB, 1));
    OK(weir_free_unjoined(owner, block));
    OK(weir_free_unjoined(owner, filled_block(source, 8 * MIB, 2)));
    OK(weir_trim(owner, 0, WEIR_TRIM_IDLE));
}

Test(peers, a_block_recorded_on_a_peers_stream_is_held_for_the_work_at_its_free)
{
    OK(weir_enable_peer_access(owner, 0, 1));
    for (enum source source = 0; source < SOURCE_COUNT; source++) {
        reuse_under_a_late_reader(source, far, far);
        reuse_under_a_late_reader(source, NULL, weir_sim_legacy_stream(sim, 1));
    }
    cr_assert_eq(weir_sim_calls(sim, "cuStreamCreate"), 2);
    pair_finish();
}

Test(peers, a_held_block_stalls_no_stream_of_its_own_device_and_comes_back)
{
    weir_sim_gate *gate;
    void *block = filled_block(FROM_COMPUTE, 8 * MIB, 1);
    OK(weir_record_peer_stream(owner, block, 1, far));
    OK(weir_sim_gate_close(sim, far, &gate));
    OK(weir_free(owner, block, near));
    void *next = filled_block(FROM_COMPUTE, 8 * MIB, 2);
    cr_assert_neq(next, block);
    OK(weir_free(owner, next, near));
    OK(weir_sim_gate_open(sim, gate));
    OK(weir_trim(owner, 0, WEIR_TRIM_WAIT));
    cr_assert_eq(weir_sim_used_bytes(sim, 0), 0);
    pair_finish();
}

Test(peers, a_wrong_or_capturing_stream_is_refused_and_the_block_stays_live)
{
    void *block = filled_block(FROM_COMPUTE, MIB, 1);
    GIVES(weir_record_peer_stream(owner, block, 1, near), WEIR_ERROR_INVALID_DEVICE);
    OK(weir_record_peer_stream(owner, block, 0, other));
    OK(weir_record_peer_stream(owner, block, 1, far));
    OK(weir_sim_capture_begin(sim, far));
    GIVES(weir_free(owner, block, near), WEIR_ERROR_CAPTURING);
    OK(weir_sim_capture_end(sim, far));
    OK(weir_free(owner, block, near));
    pair_finish();
}
