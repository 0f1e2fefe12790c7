#include "live/page.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"

#define UNREADABLE(...) WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

enum {
    MOST_LENGTH = LIVE_SLOT_SIZE - sizeof(struct live_slot),
    ATTEMPTS = 4
};

static bool take_lock(int descriptor)
{
    return fcntl(descriptor, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0;
}

/* Gives an errno. Until the file is locked, another process may take it for dead. */
static int make_file(struct live_page *page, int folder)
{
    struct stat facts;
    snprintf(page->name, sizeof page->name, "%d-%016" PRIx64 LIVE_SUFFIX, (int)getpid(),
             mix_bits(weir_live_now() ^ (uintptr_t)page));
    int descriptor = weir_descriptor_lift(
        openat(folder, page->name, O_RDWR | O_CREAT | O_EXCL | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (descriptor < 0)
        return errno;
    errno = EAGAIN;
    if (!take_lock(descriptor) || fstat(descriptor, &facts) != 0 || !facts.st_nlink) {
        int error = errno;
        unlinkat(folder, page->name, 0);
        close(descriptor);
        return error;
    }
    page->open = true;
    page->descriptor = descriptor;
    page->identity = facts;
    return 0;
}

static weir_status create_in(struct live_page *page, const char *path)
{
    int folder, error = 0;
    WEIR_TRY(weir_live_folder_open(path, true, &folder));
    page->folder = path;
    for (int i = 0; i < ATTEMPTS && !page->open; i++)
        error = make_file(page, folder);
    close(folder);
    if (!page->open)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "cannot make a file in %s: %s", QUOTED(weir_text(path)),
                         strerror(error));
    return WEIR_OK;
}

weir_status weir_live_page_create(struct live_page *page, const struct live_folders *folders)
{
    weir_status status = WEIR_OK;
    for (size_t i = 0; i < folders->count && !page->open; i++)
        status = create_in(page, folders->paths[(page->first_folder + i) % folders->count]);
    return status;
}

static bool has_descriptor(const struct live_page *page)
{
    return page->open && weir_descriptor_names(page->descriptor, &page->identity);
}

void weir_live_page_remove(struct live_page *page)
{
    int folder;
    if (has_descriptor(page))
        close(page->descriptor);
    if (page->open && weir_live_folder_open(page->folder, false, &folder) == WEIR_OK && folder >= 0) {
        unlinkat(folder, page->name, 0);
        close(folder);
    }
    page->open = false;
}

/* The lock is taken again, since a program that shares the keeper's table drops it if it opens and closes the
 * file. */
bool weir_live_page_intact(const struct live_page *page)
{
    struct stat facts;
    return has_descriptor(page) && fstat(page->descriptor, &facts) == 0 && facts.st_nlink &&
           take_lock(page->descriptor);
}

static uint64_t checksum(uint64_t turn, const char *bytes, size_t length)
{
    uint64_t sum = 0xcbf29ce484222325U ^ turn;
    for (size_t i = 0; i < length; i++)
        sum = (sum ^ (unsigned char)bytes[i]) * 0x100000001b3U;
    return sum;
}

static off_t slot_offset(uint64_t turn)
{
    return LIVE_FIRST_SLOT + (off_t)(turn % 2) * LIVE_SLOT_SIZE;
}

weir_status weir_live_slot_write(int descriptor, uint64_t turn, const char *bytes, size_t length)
{
    struct live_slot slot = {LIVE_MAGIC, LIVE_VERSION, (uint32_t)length, turn, checksum(turn, bytes, length)};
    const struct iovec parts[] = {{&slot, sizeof slot}, {(void *)bytes, length}};
    if (length > MOST_LENGTH ||
        pwritev(descriptor, parts, 2, slot_offset(turn)) != (ssize_t)(sizeof slot + length))
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "cannot write the live view's page");
    return WEIR_OK;
}

weir_status weir_live_page_write(struct live_page *page, const struct live_view *view)
{
    char *bytes = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&bytes, &length);
    if (!out)
        return WEIR_FAIL_HOST_MEMORY();
    weir_live_encode(view, out);
    bool whole = !ferror(out);
    weir_status status;
    if (fclose(out) != 0 || !whole)
        status = WEIR_FAIL_HOST_MEMORY();
    else if (!has_descriptor(page))
        status = WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the program has closed the live view's page");
    else
        status = weir_live_slot_write(page->descriptor, page->turn++, bytes, length);
    free(bytes);
    return status;
}

uint64_t weir_live_page_request(const struct live_page *page)
{
    uint64_t request;
    return pread(page->descriptor, &request, sizeof request, 0) == sizeof request ? request : 0;
}

void weir_live_page_ask(int descriptor, uint64_t now)
{
    ssize_t written = pwrite(descriptor, &now, sizeof now, 0);
    (void)written; /* the figures are then as old as they say */
}

static bool read_head(int descriptor, uint64_t turn, struct live_slot *slot)
{
    return pread(descriptor, slot, sizeof *slot, slot_offset(turn)) == sizeof *slot &&
           memcmp(slot->magic, LIVE_MAGIC, sizeof slot->magic) == 0;
}

static weir_status read_slot(int descriptor, const struct live_slot *slot, struct live_view *view)
{
    if (slot->version != LIVE_VERSION)
        return UNREADABLE("its layout has version %" PRIu32 ", and this weir reads version %d", slot->version,
                          LIVE_VERSION);
    if (slot->length > MOST_LENGTH)
        return UNREADABLE("it is damaged: its length is too large");
    char *bytes = malloc(slot->length + 1);
    if (!bytes)
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status = WEIR_OK;
    if (pread(descriptor, bytes, slot->length, slot_offset(slot->turn) + (off_t)sizeof *slot) !=
            slot->length ||
        checksum(slot->turn, bytes, slot->length) != slot->checksum)
        status = UNREADABLE("it is damaged: its checksum is wrong");
    else if (weir_live_decode(bytes, slot->length, view) != WEIR_OK)
        status = UNREADABLE("it is damaged: %s", weir_last_error());
    free(bytes);
    return status;
}

weir_status weir_live_page_read(int descriptor, struct live_view *view)
{
    struct live_slot slots[2];
    size_t count = 0;
    *view = (struct live_view){0};
    for (uint64_t turn = 0; turn < 2; turn++)
        count += read_head(descriptor, turn, &slots[count]);
    if (!count)
        return UNREADABLE("it holds no figures: it is damaged, or its file system is full");
    size_t later = count == 2 && slots[1].turn > slots[0].turn;
    weir_status status = read_slot(descriptor, &slots[later], view);
    if (status == WEIR_OK || count == 1)
        return status;
    weir_live_view_free(view);
    *view = (struct live_view){0};
    return read_slot(descriptor, &slots[!later], view);
}
