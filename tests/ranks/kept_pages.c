/* Imported pages that are kept for later blocks, and go with their exporter's. */
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/ranks/pair.h"

#define SMALL ((size_t)64 << 10)
#define IMPORTS "cuMemImportFromShareableHandle"

TestSuite(kept_pages, .init = pair_start, .timeout = 300);

static _Thread_local uint64_t connections;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
int __real_connect(int socket, const struct sockaddr *address, socklen_t size);
int __wrap_connect(int socket, const struct sockaddr *address, socklen_t size);

int __wrap_connect(int socket, const struct sockaddr *address, socklen_t size)
{
    connections++;
    return __real_connect(socket, address, size);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static uint64_t import_work(void)
{
    return connections + weir_sim_calls(sim, IMPORTS) + weir_sim_calls(sim, "cuMemMap") +
           weir_sim_calls(sim, "cuMemSetAccess") + weir_sim_calls(sim, "cuMemUnmap");
}

static void read_and_close(const void *block, size_t size, uint32_t value)
{
    struct view view = view_of(block);
    OK(weir_sim_expect(sim, other, view.pointer, size, value));
    OK(weir_import_close(view.import));
}

/* The guest's thread does it, in its own time. */
static void await_used_bytes(size_t bytes)
{
    while (weir_sim_used_bytes(sim, 0) != bytes)
        usleep(1000);
}

static void send_batch(size_t count, size_t size, uint32_t value)
{
    static void *blocks[800];
    static weir_ticket tickets[LENGTH(blocks)];
    static struct view views[LENGTH(blocks)];
    for (size_t i = 0; i < count; i++)
        tickets[i] = ticket_for(blocks[i] = filled_block(FROM_COMPUTE, size, value + (uint32_t)i));
    for (size_t i = 0; i < count; i++) {
        OK(weir_import_open(guest, 0, &tickets[i], &views[i].import, &views[i].pointer));
        OK(weir_sim_expect(sim, other, views[i].pointer, size, value + (uint32_t)i));
    }
    for (size_t i = 0; i < count; i++)
        OK(weir_import_drop(views[i].import));
    for (size_t i = 0; i < count; i++)
        OK(weir_free(owner, blocks[i], near));
}

Test(kept_pages, many_small_blocks_take_a_few_requests_and_then_none)
{
    send_batch(800, SMALL, 0);
    cr_assert_leq(connections, 4);
    cr_assert_leq(weir_sim_calls(sim, IMPORTS), 800 * SMALL / (2 * MIB));
    uint64_t work = import_work();
    send_batch(800, SMALL, 1000);
    send_batch(300, 2 * SMALL + 512, 2000);
    cr_assert_eq(import_work(), work);
    pair_finish();
}

Test(kept_pages, a_large_block_is_imported_once_for_it_and_its_successors)
{
    send_batch(1, GIB, 1);
    uint64_t work = import_work();
    send_batch(1, GIB, 2);
    cr_assert_eq(import_work(), work);
    pair_finish();
}

Test(kept_pages, a_page_ahead_that_cannot_be_mapped_fails_no_open)
{
    static const char *const calls[] = {IMPORTS, "cuMemMap"};
    for (size_t call = 0; call < LENGTH(calls); call++) {
        void *blocks[4];
        for (uint32_t i = 0; i < LENGTH(blocks); i++)
            ticket_for(blocks[i] = filled_block(FROM_COMPUTE, 2 * MIB, i));
        read_and_close(blocks[0], 2 * MIB, 0);
        uint64_t before = weir_sim_calls(sim, calls[call]);
        OK(weir_sim_fail(sim, calls[call], 1, 1, WEIR_ERROR_OUT_OF_MEMORY));
        read_and_close(blocks[1], 2 * MIB, 1);
        cr_assert_geq(weir_sim_calls(sim, calls[call]), before + 2);
        for (uint32_t i = 0; i < LENGTH(blocks); i++) {
            read_and_close(blocks[i], 2 * MIB, i);
            OK(weir_free(owner, blocks[i], near));
        }
        OK(weir_trim(owner, 0, WEIR_TRIM_WAIT));
        cr_assert_eq(weir_sim_used_bytes(sim, 0), 0);
    }
    pair_finish();
}

Test(kept_pages, segments_are_kept_too)
{
    for (enum source source = FROM_PRIVATE; source < SOURCE_COUNT; source++) {
        void *first = filled_block(source, 512, 1), *second = filled_block(source, 512, 2);
        read_and_close(first, 512, 1);
        uint64_t work = import_work();
        read_and_close(second, 512, 2);
        cr_assert_eq(import_work(), work);
    }
    pair_finish();
}

Test(kept_pages, a_freed_blocks_ticket_is_refused_though_its_pages_are_here)
{
    for (enum source source = 0; source < SOURCE_COUNT; source++) {
        struct view view;
        void *block = filled_block(source, SMALL, 1);
        weir_ticket old = ticket_for(block);
        read_and_close(block, SMALL, 1);
        OK(weir_free(owner, block, near));
        read_and_close(filled_block(source, SMALL, 2), SMALL, 2);
        GIVES(weir_import_open(guest, 0, &old, &view.import, &view.pointer), WEIR_ERROR_INVALID_STATE);
        SAYS(weir_last_error(), "has freed the block");
    }
    pair_finish();
}

Test(kept_pages, they_are_gone_when_a_waiting_trim_returns)
{
    size_t resources = 0;
    for (uint32_t step = 0; step < 20; step++) {
        send_batch(3, 100 * MIB, 10 * step);
        OK(weir_trim(owner, 0, WEIR_TRIM_WAIT));
        cr_assert_eq(weir_sim_used_bytes(sim, 0), 0);
        if (step == 1)
            resources = weir_sim_resources(sim);
    }
    cr_assert_eq(weir_sim_resources(sim), resources);
    pair_finish();
}

Test(kept_pages, segments_go_with_no_call_by_the_importer)
{
    weir_comm_pool *comm_pool;
    weir_private_pool *private_pool;
    void *blocks[2] = {filled_block(FROM_COMM, 8 * MIB, 1)};
    OK(weir_private_create(owner, &(weir_private_info){.struct_size = sizeof(weir_private_info)},
                           &private_pool));
    OK(weir_private_alloc(private_pool, 8 * MIB, near, &blocks[1]));
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        OK(weir_import_close(view_of(blocks[i]).import));
        OK(weir_free(owner, blocks[i], near));
    }
    OK(weir_sim_synchronize(sim));
    OK(weir_comm_pool_default(owner, 0, &comm_pool));
    OK(weir_comm_trim(comm_pool));
    OK(weir_private_release(private_pool));
    OK(weir_trim(owner, 0, WEIR_TRIM_WAIT));
    cr_assert_eq(weir_sim_used_bytes(sim, 0), 0);
    pair_finish();
}

Test(kept_pages, they_go_when_the_exporter_ends_also_under_a_capture)
{
    send_batch(3, 100 * MIB, 1);
    OK(weir_sim_synchronize(sim));
    OK(weir_sim_capture_begin(sim, other));
    OK(weir_destroy(owner));
    owner = NULL;
    await_used_bytes(0);
    OK(weir_sim_capture_end(sim, other));
    pair_finish();
}

Test(kept_pages, they_do_not_run_a_full_card_out_of_memory)
{
    OK(weir_sim_set_ballast(sim, 0, 76 * GIB));
    for (uint32_t step = 0; step < 10; step++) {
        weir_comm_pool *pool;
        send_batch(3, GIB, step);
        OK(weir_free(owner, filled_block(FROM_COMM, 3 * GIB, 1), near));
        OK(weir_comm_pool_default(owner, 0, &pool));
        OK(weir_comm_trim(pool));
    }
    pair_finish();
}

Test(kept_pages, one_that_work_may_use_outlasts_its_release_until_the_next_wait)
{
    void *stays = filled_block(FROM_COMPUTE, 2 * MIB, 1), *goes = filled_block(FROM_COMPUTE, 8 * MIB, 2);
    struct view neighbour = view_of(stays), view = view_of(goes);
    OK(weir_sim_delay(sim, other, SECOND));
    OK(weir_sim_expect(sim, other, view.pointer, 8 * MIB, 2));
    OK(weir_import_drop(view.import));
    OK(weir_destroy(owner));
    owner = NULL;
    OK(weir_trim(guest, 0, WEIR_TRIM_WAIT));
    cr_assert_geq(weir_sim_used_bytes(sim, 0), 10 * MIB);
    OK(weir_import_drop(neighbour.import));
    cr_assert_eq(weir_sim_used_bytes(sim, 0), 0);
    pair_finish();
}

Test(kept_pages, an_open_import_keeps_its_old_pages_while_new_ones_have_their_address)
{
    void *block = filled_block(FROM_COMPUTE, 64 * MIB, 1);
    struct view old = view_of(block);
    OK(weir_free(owner, block, near));
    OK(weir_trim(owner, 0, WEIR_TRIM_WAIT));
    cr_assert_eq(filled_block(FROM_COMPUTE, 64 * MIB, 2), block);
    read_and_close(block, 64 * MIB, 2);
    OK(weir_sim_expect(sim, other, old.pointer, 64 * MIB, 1));
    size_t used = weir_sim_used_bytes(sim, 0);
    OK(weir_import_close(old.import));
    cr_assert_leq(weir_sim_used_bytes(sim, 0), used - 64 * MIB);
    pair_finish();
}

static size_t random_size(unsigned *seed)
{
    size_t most = (size_t)512 << rand_r(seed) % 20;
    return most + (size_t)rand_r(seed) % (most / 512) * 512;
}

Test(kept_pages, every_block_reads_right_while_pages_move_and_go_between_two_exporters_and_importers)
{
    weir_allocator *both[] = {owner, guest};
    struct {
        void *block;
        struct view view;
    } live[12] = {0};
    unsigned seed = 1;
    OK(weir_set_limit(owner, 0, 3 * GIB));
    for (uint32_t step = 0; step < 3000; step++) {
        size_t i = (size_t)rand_r(&seed) % LENGTH(live), size = random_size(&seed);
        weir_allocator *exporter = both[i % 3 == 0];
        weir_ticket ticket;
        OK(weir_import_close(live[i].view.import));
        OK(weir_free(exporter, live[i].block, near));
        if (step % 97 == 0)
            OK(weir_trim(exporter, 0, step % 2 ? WEIR_TRIM_WAIT : 0));
        OK(weir_alloc(exporter, 0, size, near, &live[i].block));
        OK(weir_sim_fill(sim, near, live[i].block, size, step));
        OK(weir_export(exporter, live[i].block, &ticket));
        OK(weir_import_open(both[rand_r(&seed) % 2], 0, &ticket, &live[i].view.import,
                            &live[i].view.pointer));
        OK(weir_sim_expect(sim, near, live[i].view.pointer, size, step));
    }
    cr_assert_gt(owner_counter(WEIR_COUNTER_PAGE_MOVES), 0);
    for (size_t i = 0; i < LENGTH(live); i++) {
        OK(weir_import_close(live[i].view.import));
        OK(weir_free(both[i % 3 == 0], live[i].block, near));
    }
    for (size_t i = 0; i < LENGTH(both); i++)
        OK(weir_trim(both[i], 0, WEIR_TRIM_WAIT));
    cr_assert_eq(weir_sim_used_bytes(sim, 0), 0);
    pair_finish();
}

static void *open_at_once(void *block)
{
    return view_of(block).pointer;
}

Test(kept_pages, threads_that_open_a_block_at_once_share_its_pages)
{
    pthread_t threads[4];
    void *block = filled_block(FROM_COMPUTE, 900 * MIB, 1), *pointers[LENGTH(threads)];
    for (size_t i = 0; i < LENGTH(threads); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, open_at_once, block), 0);
    for (size_t i = 0; i < LENGTH(threads); i++) {
        cr_assert_eq(pthread_join(threads[i], &pointers[i]), 0);
        cr_assert_eq(pointers[i], pointers[0]);
    }
    OK(weir_sim_expect(sim, other, pointers[0], 900 * MIB, 1));
    pair_finish();
}
