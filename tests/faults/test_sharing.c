/* Tickets, imports and peers. The allocator imports its own blocks, so a fault may hit either side. */
#include "script.h"

static void import_and_read(struct block block, weir_stream stream)
{
    weir_ticket ticket;
    weir_import *import = NULL;
    void *pointer = NULL;
    STEP(weir_export(weir, block.pointer, &ticket));
    TRY(weir_import_open(weir, 0, &ticket, &import, &pointer), .relayed = WEIR_ERROR_INVALID_STATE)
    CHECK(import == NULL && pointer == NULL);
    m->delay(m, stream, MS);
    verify((struct block){pointer, block.size, block.value}, stream);
    STEP(weir_import_close(import));
    put(block, stream);
}

SCENARIO(sharing, a_block_of_several_pages, RETAINED, .conf = "max_page:2MiB")
{
    weir_stream stream = open_stream(0);
    import_and_read(get(5 * MIB, stream), stream);
}

SCENARIO(sharing, a_block_of_a_segment, RETAINED)
{
    weir_stream stream = open_stream(0);
    open_private_pool((weir_private_info){0});
    import_and_read(get_private(KIB, stream), stream);
    release_private_pool();
}

SCENARIO(sharing, a_peer, RETAINED, .conf = PATIENT)
{
    weir_stream near = open_stream(0), far = open_stream(1);
    open_private_pool((weir_private_info){0});
    struct block blocks[] = {get(48 * MIB, near), get_private(KIB, near)};
    belongings.has_peers = true;
    STEP(weir_enable_peer_access(weir, 0, 1));
    settle();
    m->delay(m, far, MS);
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        verify(blocks[i], far);
        STEP(weir_record_peer_stream(weir, blocks[i].pointer, 1, far));
        put(blocks[i], near);
    }
    put(get(48 * MIB, near), near);
    REACHES(COUNTER(HOST_WAITS) == 1);
    release_private_pool();
}
