#include "tests/ranks/pair.h"

#include <fcntl.h>

weir_sim *sim;
weir_allocator *owner, *guest;
weir_stream near, other, far;

static weir_private_pool *private_pool;
static size_t descriptors_at_start;

size_t open_descriptors(void)
{
    size_t count = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

void pair_start(void)
{
    descriptors_at_start = open_descriptors();
    OK(weir_sim_create(&(weir_sim_config){.struct_size = sizeof(weir_sim_config), .devices = 2}, &sim));
    OK(weir_create_simulated(sim, NULL, &owner));
    OK(weir_create_simulated(sim, NULL, &guest));
    OK(weir_sim_stream_create(sim, 0, false, &near));
    OK(weir_sim_stream_create(sim, 0, false, &other));
    OK(weir_sim_stream_create(sim, 1, false, &far));
}

void pair_finish(void)
{
    OK(weir_sim_synchronize(sim));
    OK(weir_destroy(guest));
    OK(weir_destroy(owner));
    cr_assert_eq(weir_sim_findings(sim, WEIR_SIM_ANY_FINDING), 0, "%s", weir_sim_finding_text(sim, 0));
    cr_assert_eq(weir_sim_resources(sim), 0);
    cr_assert_eq(open_descriptors(), descriptors_at_start);
    weir_sim_destroy(sim);
}

void *filled_block(enum source source, size_t size, uint32_t value)
{
    void *block;
    weir_comm_pool *comm_pool;
    if (source == FROM_COMPUTE) {
        OK(weir_alloc(owner, 0, size, near, &block));
    } else if (source == FROM_PRIVATE) {
        weir_private_info info = {.struct_size = sizeof info};
        if (!private_pool)
            OK(weir_private_create(owner, &info, &private_pool));
        OK(weir_private_alloc(private_pool, size, near, &block));
    } else {
        OK(weir_comm_pool_default(owner, 0, &comm_pool));
        OK(weir_comm_alloc(comm_pool, size, near, &block));
    }
    OK(weir_sim_fill(sim, near, block, size, value));
    OK(weir_sim_stream_synchronize(sim, near));
    return block;
}

uint64_t owner_counter(weir_counter counter)
{
    weir_stats *stats;
    OK(weir_stats_read(owner, 0, WEIR_POOL_COMPUTE, &stats));
    uint64_t count = weir_stats_counter(stats, counter);
    weir_stats_free(stats);
    return count;
}

weir_ticket ticket_for(const void *block)
{
    weir_ticket ticket;
    OK(weir_export(owner, block, &ticket));
    return ticket;
}

struct view view_of(const void *block)
{
    struct view view;
    weir_ticket ticket = ticket_for(block);
    OK(weir_import_open(guest, 0, &ticket, &view.import, &view.pointer));
    return view;
}
