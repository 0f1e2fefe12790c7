/* A device's pools and scopes, for the files that keep them.
 *
 * Each device has a table of the pools that PyTorch holds references to, and a stack of open scopes. One lock
 * a device guards both. Filters, and Weir's calls that never wait, run under it. Allocations, frees and the
 * release of a pool, which may run the user's code, never do. */
#ifndef WEIR_TORCH_ROUTER_H
#define WEIR_TORCH_ROUTER_H

#include "capture.h"
#include "pool.h"

#include <map>
#include <mutex>
#include <thread>

namespace weir_torch
{

struct Scope {
    std::shared_ptr<Pool> pool;
    Filter accepts;
    std::thread::id opener;
    std::shared_ptr<Capture> capture; /* NULL unless it is a graph's */
};

struct Referenced {
    std::shared_ptr<Pool> pool;
    int uses = 0;
    bool lends = false;
    uint32_t flags = 0;     /* while it is not giving way */
    bool may_yield = false; /* no graph has had a block from it, or none whose end anybody reports */
    bool listed = false;    /* somebody has asked for its segments, as whoever registers them does */
    int yields = 0;         /* allocations to which it is giving way now */
    std::vector<std::shared_ptr<Capture>> graphs; /* PyTorch does not say which one a release is for */

    void update_flags() const;
    void stop_yielding();
};

struct Routes {
    std::mutex mutex; /* guards the rest */
    std::map<MempoolId_t, Referenced> pools;
    std::vector<Scope> scopes;
    std::vector<Scope> failed;    /* captures' that PyTorch has left open; each still has a use of its pool */
    std::shared_ptr<Pool> legacy; /* ordinary memory from cudaMalloc */
    int legacy_keepers = 0;       /* while there are any, that is not trimmed */
    Referenced foreign;           /* for captures that PyTorch did not begin */
};

/* A device's routes, locked. */
class Router
{
public:
    explicit Router(DeviceIndex device);
    ~Router();
    Router(const Router &) = delete;
    Router &operator=(const Router &) = delete;

    Routes *operator->() const { return &routes_; }
    Referenced &find(MempoolId_t id) const;
    Referenced &find_or_create(MempoolId_t id, std::shared_ptr<caching::CUDAAllocator> user) const;
    void drop_use(MempoolId_t id);

    const std::shared_ptr<Pool> &legacy_pool() const;
    void keep_legacy_memory(int change) const;

    bool has_capture() const;
    void open(std::shared_ptr<Pool> pool, Filter filter, std::shared_ptr<Capture> capture) const;
    void close(MempoolId_t id);
    void close_failed_captures();
    void release_failed_captures();

private:
    Scope take(std::vector<Scope>::iterator scope);

    DeviceIndex device_;
    Routes &routes_;
    std::vector<std::shared_ptr<Pool>> dropped_; /* these two outlive the lock */
    std::vector<uint64_t> ended_;
    std::unique_lock<std::mutex> lock_;
};

} // namespace weir_torch

#endif
