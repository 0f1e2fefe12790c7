/* The live view's page: a file with a request word and two slots, each of which holds an encoded view.
 *
 * The publisher writes the slots in turn, so one is whole wherever it is stopped or killed; a reader takes
 * the later of those whose checksums hold, and waits for nothing. Both use pread and pwrite, not a mapping,
 * so a full or truncated file raises no signal. A reader that wants fresh figures puts the time in the
 * request word. A struct live_page belongs to a keeper. */
#ifndef WEIR_LIVE_PAGE_H
#define WEIR_LIVE_PAGE_H

#include "base/descriptor.h"
#include "live/folder.h"
#include "live/view.h"

#define LIVE_MAGIC "WEIRLIVE"

enum {
    LIVE_VERSION = 1,
    LIVE_FIRST_SLOT = 64,
    LIVE_SLOT_SIZE = 1 << 20
};

/* The head of a slot, in the machine's byte order. The view follows it. */
struct live_slot {
    char magic[8];
    uint32_t version, length;
    uint64_t turn;
    uint64_t checksum; /* FNV-1a of the view, starting from the usual basis xor the turn */
};

/* Zeroed, it has no file. */
struct live_page {
    bool open;
    int descriptor;
    struct stat identity;
    uint64_t turn;
    size_t first_folder; /* to try */
    const char *folder;
    char name[64];
};

/* Makes an empty page in the first of the folders that will take it. They outlast it. */
weir_status weir_live_page_create(struct live_page *page, const struct live_folders *folders);
void weir_live_page_remove(struct live_page *page);

/* False if somebody has removed the file, or the descriptor is lost. */
bool weir_live_page_intact(const struct live_page *page);

/* On a thread that blocks SIGXFSZ. */
weir_status weir_live_page_write(struct live_page *page, const struct live_view *view);
weir_status weir_live_slot_write(int descriptor, uint64_t turn, const char *bytes, size_t length);

uint64_t weir_live_page_request(const struct live_page *page);
void weir_live_page_ask(int descriptor, uint64_t now);

/* The caller frees the view, also after a failure. */
weir_status weir_live_page_read(int descriptor, struct live_view *view);

#endif
