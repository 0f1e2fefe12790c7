/* Claims: what an export covers, and handing those pages out. A segment counts as one page.
 *
 * A claim on a block has the block's random key, which dies with it, so it never names a later block at the
 * same address. The key is also its tag on the exporter's board, where its pages are posted too.
 *
 * A claim on a range stands for one of CUDA's legacy handles, whose user may go on to any live block that
 * touches the page named, and may keep the mapping for later blocks. Its pages are pinned, and numbered from
 * one rising count, and its key is the highest of their numbers. So the same pages give the same claim, and a
 * page that has replaced one of them has no number or a higher one. Those are left out: a neighbour's pages
 * may go while the block that was meant lives on. The count starts at random, which makes the key a secret.
 *
 * CUDA gives the importer the start of the range, whatever address in it was exported. But only a program
 * that has asked where that is can be sending an offset from it. Any other counts on its block having an
 * allocation to itself, as a new one has in CuPy's pool, so where it exports a block's own address it is
 * given the block.
 *
 * The device's lock is held throughout. */
#ifndef WEIR_IPC_CLAIM_H
#define WEIR_IPC_CLAIM_H

#include "ipc/channel.h"
#include "pools/block.h"

/* SHIM_HANDLE_MARK, and the version of the structs below. It is odd, and the driver's handles begin with a
 * pointer. */
#define SHARING_FORMAT UINT32_C(0x03696557)

enum claim_kind {
    CLAIM_BLOCK,
    CLAIM_RANGE
};

/* The bytes of a mapped ticket, and of a legacy handle for Weir's memory. */
struct claim {
    uint32_t format;
    uint16_t device;
    uint8_t kind;
    uint8_t segment_mib; /* of the segment that PyTorch would have the block share with others, or 0 */
    struct channel_name exporter;
    weir_address address;    /* that the importer is given */
    weir_address start, end; /* of the pages */
    uint64_t key;
    uint32_t slot; /* a block's, on the board */
    uint32_t checksum;
};

enum {
    PAGES_A_REPLY = CHANNEL_MOST_DESCRIPTORS - 1 /* the board may come after them */
};

struct request {
    struct claim claim;
    weir_address from, to; /* the pages that it lacks; with none, the claim is only checked */
    weir_address ahead_to; /* it will also take those up to here that have been exported */
    uint64_t wants_board;
};

struct reply {
    int64_t status;
    weir_address address, next;
    uint64_t has_board;
    struct {
        weir_address address;
        uint64_t size;
        struct notice notice;
    } pages[PAGES_A_REPLY];
    char error[WEIR_ERROR_TEXT_SIZE];
};

/* The page at an address that a live block's pages hold. */
weir_status weir_block_page(const struct block *block, weir_address address, struct weir_mapping *page);

/* Gives false unless address lies in a page of the device that only Weir can export. */
bool weir_range_find(struct device *device, weir_address address, struct pool_unit *page);

/* Both fill what the claim says of the memory. page is the one at address. */
weir_status weir_claim_block(struct block *block, struct board *board, struct claim *claim);
weir_status weir_claim_range(struct device *device, const struct pool_unit *page, weir_address address,
                             struct claim *claim);

/* The same for blocks that would share a segment of PyTorch's, or 0. It needs no lock. */
uint64_t weir_claim_neighbourhood(const struct claim *claim);

/* Exports the next few pages of a claim. The caller closes them, also after a failure. */
weir_status weir_claim_answer(struct device *device, struct board *board, const struct request *request,
                              struct reply *reply, struct descriptors *pages);

#endif
