/* Tensors in other processes, and peer devices.
 *
 * A handle has the form of PyTorch's own: a byte for the version, one for the kind, and 64 more. For
 * cudaMalloc's memory it is the same handle, so the two allocators read each other's. PyTorch keeps a sent
 * block alive and caches received storages by handle, so nothing here does either. */
#include "allocator.h"

#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

namespace weir_torch
{
namespace
{

constexpr size_t header_bytes = 2;
constexpr char first_version = 1;
constexpr char legacy_kind = 'c', expandable_kind = 'e', mapped_kind = 'w';

weir_ticket ticket_of(const std::string &handle)
{
    bool bare = handle.size() == WEIR_TICKET_BYTES; /* as older releases of PyTorch send it */
    char kind = bare ? legacy_kind : handle.size() >= header_bytes ? handle[1] : '\0';
    TORCH_CHECK(kind != expandable_kind, "Weir cannot open a tensor that PyTorch's own allocator shared from "
                                         "an expandable segment. Run the sender on Weir "
                                         "too, or without expandable_segments.");
    TORCH_CHECK(bare || (handle.size() == header_bytes + WEIR_TICKET_BYTES &&
                         (kind == legacy_kind || kind == mapped_kind)),
                "Weir: the handle of a shared tensor is corrupt, or comes from an unknown allocator.");
    weir_ticket ticket{};
    ticket.kind = kind == legacy_kind ? WEIR_TICKET_LEGACY : WEIR_TICKET_MAPPED;
    std::memcpy(ticket.bytes, handle.data() + handle.size() - WEIR_TICKET_BYTES, WEIR_TICKET_BYTES);
    return ticket;
}

/* An import that is dropped during a capture stays mapped until a later one is closed. */
struct Closer {
    std::mutex lock;
    std::vector<weir_import *> postponed;

    std::vector<weir_import *> take_postponed()
    {
        std::lock_guard<std::mutex> guard(lock);
        return std::exchange(postponed, {});
    }

    bool close(weir_import *import)
    {
        weir_status status = weir_import_close(import);
        if (status == WEIR_ERROR_CAPTURING) {
            std::lock_guard<std::mutex> guard(lock);
            postponed.push_back(import);
        } else if (status != WEIR_OK && status != WEIR_ERROR_DEVICE_LOST) {
            fprintf(stderr, "weir: could not close a tensor of another process: %s\n", weir_last_error());
        }
        return status == WEIR_OK;
    }
};

void close_import(weir_import *import)
{
    if (cuda_is_gone)
        return;
    static auto *closer = new Closer();
    if (closer->close(import))
        for (weir_import *earlier : closer->take_postponed())
            closer->close(earlier);
}

} // namespace

caching::ShareableHandle Allocator::shareIpcHandle(void *pointer)
{
    weir_ticket ticket;
    check(weir_export(heap, pointer, &ticket));
    std::string handle{first_version, ticket.kind == WEIR_TICKET_LEGACY ? legacy_kind : mapped_kind};
    handle.append(reinterpret_cast<const char *>(ticket.bytes), WEIR_TICKET_BYTES);
    return {static_cast<ptrdiff_t>(ticket.offset), std::move(handle)};
}

std::shared_ptr<void> Allocator::getIpcDevPtr(std::string handle)
{
    weir_ticket ticket = ticket_of(handle);
    weir_import *import = nullptr;
    void *pointer = nullptr;
    check(weir_import_open(heap, c10::cuda::current_device(), &ticket, &import, &pointer));
    return {pointer, [import](void *) { close_import(import); }};
}

void Allocator::enablePeerAccess(DeviceIndex peer, DeviceIndex owner)
{
    check(weir_enable_peer_access(heap, owner, peer));
}

} // namespace weir_torch
