/* Blocks that one process exports and another imports. */
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/ranks/pair.h"

TestSuite(imports, .init = pair_start, .timeout = 300);

static void expect_refusal(weir_ticket ticket, weir_status status, const char *words)
{
    struct view view;
    GIVES(weir_import_open(guest, 0, &ticket, &view.import, &view.pointer), status);
    SAYS(weir_last_error(), words);
    cr_assert(!view.import && !view.pointer);
}

Test(imports, blocks_of_every_pool_and_size_are_the_same_memory_on_both_sides)
{
    const size_t sizes[] = {512, 512, 3 * MIB + 512, 3 * MIB, 301 * MIB};
    for (enum source source = 0; source < SOURCE_COUNT; source++) {
        for (uint32_t i = 0; i < LENGTH(sizes); i++) {
            void *block = filled_block(source, sizes[i], i);
            struct view view = view_of(block);
            OK(weir_sim_expect(sim, other, view.pointer, sizes[i], i));
            OK(weir_sim_delay(sim, other, SECOND));
            OK(weir_sim_fill(sim, other, view.pointer, sizes[i], 100 + i));
            OK(weir_import_close(view.import));
            OK(weir_sim_expect(sim, near, block, sizes[i], 100 + i));
        }
    }
    pair_finish();
}

Test(imports, a_block_of_thousands_of_pages_needs_few_descriptors)
{
    struct rlimit limit;
    OK(weir_configure(owner, "max_page:32MiB"));
    cr_assert_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = open_descriptors() + 48;
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
    struct view view = view_of(filled_block(FROM_COMPUTE, 70 * GIB, 7));
    cr_assert_gt(weir_sim_calls(sim, "cuMemImportFromShareableHandle"), 1000);
    OK(weir_sim_expect(sim, other, view.pointer, 70 * GIB, 7));
    pair_finish();
}

Test(imports, a_view_stays_right_while_the_owners_other_pages_move_and_go)
{
    OK(weir_configure(owner, "max_slack:0%"));
    void *before = filled_block(FROM_COMPUTE, 65 * MIB, 1);
    void *shared = filled_block(FROM_COMPUTE, 65 * MIB, 2);
    void *after = filled_block(FROM_COMPUTE, 65 * MIB, 3);
    struct view view = view_of(shared);
    OK(weir_free(owner, before, near));
    OK(weir_free(owner, after, near));
    OK(weir_free(owner, filled_block(FROM_COMPUTE, 200 * MIB, 4), near));
    cr_assert_gt(owner_counter(WEIR_COUNTER_PAGE_MOVES), 0);
    OK(weir_trim(owner, 0, WEIR_TRIM_WAIT));
    OK(weir_sim_expect(sim, other, view.pointer, 65 * MIB, 2));
    OK(weir_import_close(view.import));
    OK(weir_free(owner, shared, near));
    OK(weir_trim(owner, 0, WEIR_TRIM_WAIT));
    cr_assert_eq(weir_sim_used_bytes(sim, 0), 0);
    pair_finish();
}

Test(imports, a_ticket_is_constant_and_never_names_a_later_block_at_its_address)
{
    void *block = filled_block(FROM_COMPUTE, MIB, 1);
    weir_ticket old = ticket_for(block), again = ticket_for(block);
    cr_assert_arr_eq(&old, &again, sizeof old);
    OK(weir_free(owner, block, near));
    expect_refusal(old, WEIR_ERROR_INVALID_STATE, "has freed the block");
    cr_assert_eq(filled_block(FROM_COMPUTE, MIB, 2), block);
    again = ticket_for(block);
    cr_assert_arr_neq(&old, &again, sizeof old);
    expect_refusal(old, WEIR_ERROR_INVALID_STATE, "has freed the block");
    pair_finish();
}

Test(imports, a_view_outlives_its_exporter_and_a_ticket_does_not)
{
    void *block = filled_block(FROM_COMPUTE, 5 * MIB, 9);
    weir_ticket ticket = ticket_for(block);
    struct view view = view_of(block);
    OK(weir_destroy(owner));
    owner = NULL;
    OK(weir_sim_expect(sim, other, view.pointer, 5 * MIB, 9));
    expect_refusal(ticket, WEIR_ERROR_INVALID_STATE, "has ended");
    pair_finish();
}

Test(imports, the_socket_is_in_neither_the_programs_table_nor_a_forked_childs)
{
    size_t before = open_descriptors();
    ticket_for(filled_block(FROM_COMPUTE, MIB, 1));
    cr_assert_eq(open_descriptors(), before);
    pid_t child = fork();
    if (child == 0)
        _exit(open_descriptors() != before);
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
    pair_finish();
}

Test(imports, a_changed_ticket_is_refused_as_corrupt)
{
    weir_ticket sound = ticket_for(filled_block(FROM_COMPUTE, MIB, 1));
    for (size_t i = 0; i < sizeof sound; i++) {
        weir_ticket changed = sound;
        ((unsigned char *)&changed)[i] ^= 0x10;
        expect_refusal(changed, WEIR_ERROR_INVALID_ARGUMENT, "corrupt");
    }
    GIVES(weir_export(owner, &sound, &sound), WEIR_ERROR_INVALID_POINTER);
    GIVES(weir_export(owner, NULL, &sound), WEIR_ERROR_INVALID_ARGUMENT);
    pair_finish();
}

Test(imports, an_import_that_fails_at_any_call_can_be_repeated_and_keeps_no_memory)
{
    OK(weir_configure(owner, "max_page:32MiB"));
    const struct {
        const char *call;
        uint64_t skip;
    } faults[] = {{"cuMemAddressReserve", 0},
                  {"cuMemExportToShareableHandle", 20},
                  {"cuMemImportFromShareableHandle", 20},
                  {"cuMemMap", 20},
                  {"cuMemSetAccess", 0}};
    for (size_t i = 0; i < LENGTH(faults); i++) {
        void *block = filled_block(FROM_COMPUTE, 2 * GIB, 1);
        weir_ticket ticket = ticket_for(block);
        OK(weir_sim_fail(sim, faults[i].call, faults[i].skip, 1, WEIR_ERROR_INVALID_STATE));
        expect_refusal(ticket, WEIR_ERROR_INVALID_STATE, faults[i].call);
        if (i % 2) {
            struct view view = view_of(block);
            OK(weir_sim_expect(sim, other, view.pointer, 2 * GIB, 1));
            OK(weir_import_close(view.import));
        }
        OK(weir_free(owner, block, near));
        OK(weir_trim(owner, 0, WEIR_TRIM_WAIT));
        cr_assert_eq(weir_sim_used_bytes(sim, 0), 0, "after %s", faults[i].call);
    }
    pair_finish();
}

/* Its pages go when it is closed. */
static struct view view_of_released_block(void)
{
    void *block = filled_block(FROM_COMPUTE, GIB, 1);
    struct view view = view_of(block);
    OK(weir_free(owner, block, near));
    OK(weir_trim(owner, 0, WEIR_TRIM_WAIT));
    return view;
}

Test(imports, closing_leaves_a_capture_valid)
{
    struct view view = view_of_released_block();
    size_t resources = weir_sim_resources(sim);
    OK(weir_sim_capture_begin(sim, other));
    OK(weir_import_close(view.import));
    OK(weir_sim_capture_end(sim, other));
    cr_assert_lt(weir_sim_resources(sim), resources);
    pair_finish();
}

/* Gives whether the drop waited for a read of the block. */
static bool drop_under_a_read(struct view view, size_t size)
{
    uint64_t start = weir_sim_now(sim);
    OK(weir_sim_delay(sim, other, SECOND));
    OK(weir_sim_expect(sim, other, view.pointer, size, 1));
    OK(weir_import_drop(view.import));
    return weir_sim_now(sim) - start >= SECOND;
}

Test(imports, only_the_last_drop_among_small_neighbours_waits)
{
    const size_t sizes[] = {512, 2 * MIB, 12 * MIB};
    struct view views[LENGTH(sizes)][2];
    void *blocks[LENGTH(sizes)][2];
    for (size_t i = 0; i < 2 * LENGTH(sizes); i++)
        blocks[i / 2][i % 2] = filled_block(FROM_COMPUTE, sizes[i / 2], 1);
    for (size_t i = 0; i < 2 * LENGTH(sizes); i++)
        views[i / 2][i % 2] = view_of(blocks[i / 2][i % 2]);
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        cr_assert_eq(drop_under_a_read(views[i][0], sizes[i]), sizes[i] > 10 * MIB, "%zu bytes", sizes[i]);
        cr_assert(drop_under_a_read(views[i][1], sizes[i]));
    }
    pair_finish();
}

Test(imports, dropped_imports_do_not_pile_up_beside_one_that_stays)
{
    void *passing = filled_block(FROM_COMPUTE, 512, 1);
    view_of(filled_block(FROM_COMPUTE, 512, 1));
    size_t resources = weir_sim_resources(sim);
    for (int i = 0; i < 1024; i++)
        OK(weir_import_drop(view_of(passing).import));
    cr_assert_eq(weir_sim_resources(sim), resources);
    pair_finish();
}

static void *take_from_guest(void *context, int device, size_t size, weir_stream stream)
{
    void *block;
    (void)context;
    OK(weir_alloc(guest, device, size, stream, &block));
    return block;
}

static void return_to_guest(void *context, int device, void *pointer, size_t size)
{
    (void)context, (void)device, (void)size;
    OK(weir_free(guest, pointer, near));
}

Test(imports, memory_from_a_pools_own_source_is_not_kept_and_does_not_pile_up)
{
    weir_private_pool *pool;
    void *stays, *passing;
    weir_private_info info = {
        .struct_size = sizeof info, .allocate = take_from_guest, .release = return_to_guest};
    OK(weir_private_create(owner, &info, &pool));
    OK(weir_private_alloc(pool, 512, near, &stays));
    OK(weir_private_alloc(pool, 512, near, &passing));
    view_of(stays);
    size_t resources = weir_sim_resources(sim);
    for (int i = 0; i < 1024; i++)
        OK(weir_import_drop(view_of(passing).import));
    cr_assert_eq(weir_sim_resources(sim), resources);
    cr_assert_eq(weir_sim_calls(sim, "cuMemImportFromShareableHandle"), 1025);
    OK(weir_destroy(owner));
    owner = NULL;
    pair_finish();
}

Test(imports, closing_can_be_repeated_after_a_failure)
{
    struct view view = view_of_released_block();
    OK(weir_sim_fail(sim, "cuMemUnmap", 0, 1, WEIR_ERROR_CUDA));
    GIVES(weir_import_close(view.import), WEIR_ERROR_CUDA);
    OK(weir_import_close(view.import));
    pair_finish();
}
