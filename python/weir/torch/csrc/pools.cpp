#include "pools.h"
#include "routing.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>

namespace weir_torch
{
namespace
{

using Filter = std::function<bool(cudaStream_t)>;

struct Scope {
    std::shared_ptr<Pool> pool;
    Filter accepts;
    std::thread::id opener;
    bool may_capture;
    cudaStream_t external; /* the stream that was retained for it, or NULL */
};

struct Referenced {
    std::shared_ptr<Pool> pool;
    int uses = 0;
    bool lends = false;
};

struct Routes {
    std::mutex mutex; /* guards the rest */
    std::map<MempoolId_t, Referenced> pools;
    std::vector<Scope> scopes;
    std::shared_ptr<Pool> legacy_ipc;
    std::vector<cudaStream_t> lingering; /* retained, until they are seen not to be capturing */
};

auto &device_routes = make_immortal<std::array<Routes, C10_COMPILE_TIME_MAX_GPUS>>();
std::atomic<bool> all_legacy_ipc{false};

/* A device's routes, locked. */
class Router
{
public:
    explicit Router(DeviceIndex device) : device_(device), routes_(checked(device)), lock_(routes_.mutex) {}

    Routes *operator->() const { return &routes_; }
    Referenced &find(MempoolId_t id) const;
    Referenced &find_or_create(MempoolId_t id, std::shared_ptr<caching::CUDAAllocator> user) const;
    const std::shared_ptr<Pool> &legacy_ipc_pool() const;
    bool may_be_capturing() const;
    void open(std::shared_ptr<Pool> pool, Filter filter) const;
    Scope close(MempoolId_t id) const;
    void linger(cudaStream_t stream) const;

private:
    static Routes &checked(DeviceIndex device)
    {
        check_device(device);
        return device_routes[device];
    }

    cudaStream_t retain_current_stream() const;
    void release_lingering() const;

    DeviceIndex device_;
    Routes &routes_;
    std::lock_guard<std::mutex> lock_;
};

Referenced &Router::find(MempoolId_t id) const
{
    auto found = routes_.pools.find(id);
    TORCH_CHECK(found != routes_.pools.end(), "Could not find pool of id (", id.first, ", ", id.second,
                ") on device ", +device_, ": it has been released, or belongs to another device.");
    return found->second;
}

Referenced &Router::find_or_create(MempoolId_t id, std::shared_ptr<caching::CUDAAllocator> user) const
{
    TORCH_CHECK(id != no_pool, "(0, 0) stands for ordinary memory, and cannot be the id of a pool.");
    if (auto found = routes_.pools.find(id); found != routes_.pools.end()) {
        TORCH_CHECK(!user, "A pool takes an allocator only when it is made.");
        return found->second;
    }
    auto pool = std::make_shared<Pool>(device_, id, 0, SegmentSource{std::move(user), all_legacy_ipc});
    return routes_.pools[id] = {std::move(pool)};
}

const std::shared_ptr<Pool> &Router::legacy_ipc_pool() const
{
    if (!routes_.legacy_ipc) {
        routes_.legacy_ipc =
            std::make_shared<Pool>(device_, no_pool, WEIR_PRIVATE_TRIMMABLE, SegmentSource{nullptr, true});
    }
    return routes_.legacy_ipc;
}

bool Router::may_be_capturing() const
{
    return std::any_of(routes_.scopes.begin(), routes_.scopes.end(),
                       [](const Scope &scope) { return scope.may_capture; });
}

/* Gives the stream if it must be released again. */
cudaStream_t Router::retain_current_stream() const
{
    c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device_);
    cudaStream_t handle = stream.stream();
    if (retain_if_own(stream) || handle == cudaStreamPerThread || !handle)
        return nullptr;
    check(weir_retain_stream(heap, device_, handle));
    return handle;
}

void Router::release_lingering() const
{
    auto released = [&](cudaStream_t stream) {
        if (is_capturing(stream))
            return false;
        if (weir_release_stream(heap, device_, stream) != WEIR_OK)
            fprintf(stderr, "weir: could not release an external stream: %s\n", weir_last_error());
        return true;
    };
    std::vector<cudaStream_t> &streams = routes_.lingering;
    streams.erase(std::remove_if(streams.begin(), streams.end(), released), streams.end());
}

void Router::linger(cudaStream_t stream) const
{
    std::vector<cudaStream_t> &streams = routes_.lingering;
    if (std::count(streams.begin(), streams.end(), stream) || !may_be_capturing() || !is_capturing(stream))
        return;
    check(weir_retain_stream(heap, device_, stream));
    streams.push_back(stream);
}

void Router::open(std::shared_ptr<Pool> pool, Filter filter) const
{
    bool may_capture = pool->suits_graphs();
    cudaStream_t external = may_capture ? retain_current_stream() : nullptr;
    if (weir_status status = may_capture ? weir_captures_begin(heap, device_) : WEIR_OK) {
        if (external)
            weir_release_stream(heap, device_, external);
        raise_error(status);
    }
    routes_.scopes.push_back(
        {std::move(pool), std::move(filter), std::this_thread::get_id(), may_capture, external});
    slow_path_reasons++;
}

/* Closes the pool's innermost scope, preferring the calling thread's. */
Scope Router::close(MempoolId_t id) const
{
    std::vector<Scope> &scopes = routes_.scopes;
    auto of_pool = [&](const Scope &scope) { return scope.pool->id() == id; };
    auto found = std::find_if(scopes.rbegin(), scopes.rend(), [&](const Scope &scope) {
        return of_pool(scope) && scope.opener == std::this_thread::get_id();
    });
    if (found == scopes.rend())
        found = std::find_if(scopes.rbegin(), scopes.rend(), of_pool);
    TORCH_CHECK(found != scopes.rend(), "endAllocatePool: not currently recording to mempool_id");

    Scope scope = std::move(*found);
    scopes.erase(std::next(found).base());
    slow_path_reasons--;
    if (scope.external)
        routes_.lingering.push_back(scope.external);
    release_lingering();
    if (scope.may_capture)
        check(weir_captures_end(heap, device_));
    return scope;
}

void switch_legacy_ipc(DeviceIndex device, bool open)
{
    Router router(device);
    if (!open) {
        router.close(no_pool);
        return;
    }
    router.open(router.legacy_ipc_pool(), [thread = std::this_thread::get_id()](cudaStream_t) {
        return std::this_thread::get_id() == thread;
    });
}

} // namespace

void start_routing()
{
    char value[8];
    check(weir_get_option(heap, "legacy_ipc", value, sizeof value));
    if (strcmp(value, "on") == 0 && !all_legacy_ipc.exchange(true))
        slow_path_reasons++;
}

std::shared_ptr<Pool> route(DeviceIndex device, cudaStream_t stream, bool retained)
{
    Router router(device);
    if (!retained)
        router.linger(stream);
    for (auto scope = router->scopes.rbegin(); scope != router->scopes.rend(); ++scope) {
        if (!scope->accepts(stream))
            continue;
        /* A graph writes to its freed blocks at every replay, and these pools would hand them to others. */
        if (scope->may_capture || !router.may_be_capturing() || !is_capturing(stream))
            return scope->pool;
    }
    return all_legacy_ipc ? router.legacy_ipc_pool() : nullptr;
}

bool is_capturing(cudaStream_t stream)
{
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    if (stream && cudaStreamIsCapturing(stream, &status) != cudaSuccess)
        (void)cudaGetLastError();
    return status != cudaStreamCaptureStatusNone;
}

void retain_while_capturing(DeviceIndex device, cudaStream_t stream)
{
    Router(device).linger(stream);
}

void *borrow(DeviceIndex device, size_t size, cudaStream_t stream)
{
    std::vector<std::shared_ptr<Pool>> lenders;
    {
        Router router(device);
        for (const auto &[id, referenced] : router->pools) {
            if (referenced.lends)
                lenders.push_back(referenced.pool);
        }
    }
    void *pointer = nullptr;
    for (auto lender = lenders.begin(); !pointer && lender != lenders.end(); ++lender)
        check(weir_private_try_alloc((*lender)->handle(), size, stream, &pointer));
    return pointer;
}

bool may_be_capturing(DeviceIndex device)
{
    return Router(device).may_be_capturing();
}

std::shared_ptr<Pool> find_pool(DeviceIndex device, MempoolId_t id)
{
    return Router(device).find(id).pool;
}

void bind_comm_pool(DeviceIndex device, MempoolId_t id, weir_comm_pool *pool)
{
    Router router(device);
    Referenced &referenced = router.find(id);
    TORCH_CHECK(referenced.uses == 1, "A MemPool that is in use cannot stand for a communication pool.");
    referenced.pool->bind(pool);
}

void Allocator::createOrIncrefPool(DeviceIndex device, MempoolId_t id, std::shared_ptr<CUDAAllocator> user)
{
    Router(device).find_or_create(id, std::move(user)).uses++;
}

void Allocator::beginAllocateToPool(DeviceIndex device, MempoolId_t id, Filter filter)
{
    Router router(device);
    Referenced &referenced = router.find_or_create(id, nullptr);
    for (const Scope &scope : router->scopes) {
        TORCH_CHECK(scope.pool != referenced.pool || !scope.may_capture,
                    "beginAllocateToPool: already recording to mempool_id");
    }
    router.open(referenced.pool, std::move(filter));
    referenced.uses++;
}

/* Destructors call the next three, also in a forked child, where a lock may be held for ever. */

void Allocator::endAllocateToPool(DeviceIndex device, MempoolId_t id)
{
    if (cuda_is_gone)
        return;
    Scope closed; /* outlives the lock */
    closed = Router(device).close(id);
}

void Allocator::releasePool(DeviceIndex device, MempoolId_t id)
{
    if (cuda_is_gone)
        return;
    std::shared_ptr<Pool> unused; /* outlives the lock */
    Router router(device);
    Referenced &referenced = router.find(id);
    if (--referenced.uses > 0)
        return;
    unused = std::move(referenced.pool);
    router->pools.erase(id);
}

void Allocator::setUseOnOOM(DeviceIndex device, MempoolId_t id, bool lends)
{
    if (cuda_is_gone)
        return;
    Router router(device);
    if (lends || router->pools.count(id))
        router.find(id).lends = lends;
}

void Allocator::setNoSplit(DeviceIndex device, MempoolId_t id)
{
    check(weir_private_set_flags(find_pool(device, id)->handle(), WEIR_PRIVATE_NO_SPLIT));
}

int Allocator::getPoolUseCount(DeviceIndex device, MempoolId_t id)
{
    Router router(device);
    auto found = router->pools.find(id);
    return found == router->pools.end() ? 0 : found->second.uses;
}

} // namespace weir_torch

const char *weir_torch_legacy_ipc(int device, bool open)
{
    static thread_local std::string reason;
    try {
        TORCH_CHECK(device >= 0 && device < C10_COMPILE_TIME_MAX_GPUS, "there is no device ", device);
        weir_torch::switch_legacy_ipc(static_cast<c10::DeviceIndex>(device), open);
        return nullptr;
    } catch (const c10::Error &error) {
        reason = error.what_without_backtrace();
    } catch (const std::exception &error) {
        reason = error.what();
    }
    return reason.c_str();
}
