/* Tensors in other processes, and peer devices.
 *
 * A handle has the form of PyTorch's own: a byte for the version, one for the kind, and the rest. For
 * cudaMalloc's memory it is the same handle. Those kinds are opened by PyTorch's own allocator, which needs
 * no memory for that. PyTorch keeps a sent block alive and caches received storages by handle, so nothing
 * here does either; the library keeps their pages mapped. */
#include "allocator.h"

#include <cstring>
#include <mutex>
#include <set>
#include <utility>

namespace weir_torch
{
namespace
{

constexpr size_t header_bytes = 2;
constexpr char first_version = 1;
constexpr char legacy_kind = 'c', expandable_kind = 'e', mapped_kind = 'w';

char kind_of(const std::string &handle)
{
    if (handle.size() == WEIR_TICKET_BYTES) /* as older releases of PyTorch send it */
        return legacy_kind;
    char kind = handle.size() > header_bytes ? handle[1] : '\0';
    bool holds_ticket = handle.size() == header_bytes + WEIR_TICKET_BYTES;
    TORCH_CHECK(kind == expandable_kind || (holds_ticket && (kind == legacy_kind || kind == mapped_kind)),
                "Weir: the handle of a shared tensor is corrupt, or comes from an unknown allocator.");
    return kind;
}

/* It is started at the first handle that needs it, and told of peers before each. */
class NativeOpener
{
public:
    void add_peer(DeviceIndex peer, DeviceIndex owner)
    {
        std::lock_guard<std::mutex> guard(lock_);
        untold_.emplace(peer, owner);
    }

    std::shared_ptr<void> open(std::string handle, DeviceIndex devices)
    {
        std::lock_guard<std::mutex> guard(lock_);
        native->init(devices);
        for (auto [peer, owner] : std::exchange(untold_, {}))
            native->enablePeerAccess(peer, owner);
        return native->getIpcDevPtr(std::move(handle));
    }

private:
    std::mutex lock_;
    std::set<std::pair<DeviceIndex, DeviceIndex>> untold_;
};

NativeOpener &native_opener()
{
    static auto &opener = make_immortal<NativeOpener>();
    return opener;
}

/* PyTorch has waited for the current stream by now. */
void drop_import(weir_import *import)
{
    weir_status status = cuda_is_gone ? WEIR_OK : weir_import_drop(import);
    if (status != WEIR_OK && status != WEIR_ERROR_DEVICE_LOST)
        fprintf(stderr, "weir: could not close a tensor of another process: %s\n", weir_last_error());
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
    if (kind_of(handle) != mapped_kind)
        return native_opener().open(std::move(handle), devices());
    weir_ticket ticket{};
    ticket.kind = WEIR_TICKET_MAPPED;
    std::memcpy(ticket.bytes, handle.data() + header_bytes, WEIR_TICKET_BYTES);
    weir_import *import = nullptr;
    void *pointer = nullptr;
    check(weir_import_open(heap, c10::cuda::current_device(), &ticket, &import, &pointer));
    return {pointer, [import](void *) { drop_import(import); }};
}

void Allocator::enablePeerAccess(DeviceIndex peer, DeviceIndex owner)
{
    check(weir_enable_peer_access(heap, owner, peer));
    native_opener().add_peer(peer, owner);
}

} // namespace weir_torch
