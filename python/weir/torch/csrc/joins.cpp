#include "joins.h"
#include "extents.h"
#include "routing.h"

#include <algorithm>
#include <list>
#include <map>
#include <mutex>

namespace weir_torch
{
namespace
{

using Nodes = std::vector<cudaGraphNode_t>;
using NodeSet = std::unordered_set<cudaGraphNode_t>;

struct SharedBlock {
    uint64_t capture;
    cudaStream_t home;
    std::unordered_set<c10::cuda::CUDAStream> users;
};

struct DeferredFree {
    void *pointer;
    uint64_t capture;
    cudaStream_t home; /* NULL if it waits for the capture's end */
    Nodes last_uses;
};

struct Joins {
    std::atomic<int> followed{0};
    std::mutex mutex; /* guards the rest */
    std::map<void *, SharedBlock> live;
    std::list<DeferredFree> freed;
    std::map<uint64_t, std::map<cudaStream_t, NodeSet>> ancestors; /* of each stream, in each capture */

    void count(int blocks)
    {
        followed += blocks;
        slow_path_reasons += blocks;
    }
};

Joins &joins = make_immortal<Joins>();

bool reuses_joined_blocks()
{
    return caching::CUDAAllocatorConfig::graph_capture_record_stream_reuse();
}

#if CUDART_VERSION >= 13000
constexpr auto get_capture_info = cudaStreamGetCaptureInfo;
constexpr auto get_dependencies = cudaGraphNodeGetDependencies;
#else
constexpr auto get_capture_info = cudaStreamGetCaptureInfo_v3;
constexpr auto get_dependencies = cudaGraphNodeGetDependencies_v2;
#endif

/* Adds the nodes that the stream's next one will follow. Gives CUDA's id for its capture, if it is in one. */
std::optional<unsigned long long> add_last_nodes(cudaStream_t stream, Nodes &nodes)
{
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    unsigned long long id = 0;
    const cudaGraphNode_t *last = nullptr;
    const cudaGraphEdgeData *edges = nullptr;
    size_t count = 0;
    if (stream && get_capture_info(stream, &status, &id, nullptr, &last, &edges, &count) != cudaSuccess)
        (void)cudaGetLastError();
    if (status != cudaStreamCaptureStatusActive)
        return std::nullopt;
    nodes.insert(nodes.end(), last, last + count);
    return id;
}

void add_parents(cudaGraphNode_t node, Nodes &nodes)
{
    size_t count = 0;
    C10_CUDA_CHECK(get_dependencies(node, nullptr, nullptr, &count));
    if (count == 0)
        return;
    std::vector<cudaGraphEdgeData> edges(count);
    nodes.resize(nodes.size() + count);
    C10_CUDA_CHECK(get_dependencies(node, &nodes[nodes.size() - count], edges.data(), &count));
}

void update_ancestors(cudaStream_t stream, NodeSet &ancestors)
{
    Nodes unseen;
    add_last_nodes(stream, unseen);
    while (!unseen.empty()) {
        cudaGraphNode_t node = unseen.back();
        unseen.pop_back();
        if (ancestors.insert(node).second)
            add_parents(node, unseen);
    }
}

/* Nothing, unless all of the block's streams are in one capture. */
std::optional<Nodes> last_uses_of(const SharedBlock &block)
{
    Nodes nodes;
    std::optional<unsigned long long> id = add_last_nodes(block.home, nodes);
    auto is_in_it = [&](c10::cuda::CUDAStream user) { return add_last_nodes(user.stream(), nodes) == id; };
    if (id && std::all_of(block.users.begin(), block.users.end(), is_in_it))
        return nodes;
    return std::nullopt;
}

weir_status tell_weir_of_use(void *pointer, cudaStream_t stream)
{
    weir_status status = weir_record_stream(heap, pointer, stream);
    if (status != WEIR_ERROR_CAPTURING)
        return status;
    std::optional<Placement> placement = describe(pointer);
    return placement && placement->block.stream == stream ? WEIR_OK : weir_record_all_streams(heap, pointer);
}

void hand_uses_to_weir(void *pointer, const SharedBlock &block)
{
    for (c10::cuda::CUDAStream user : block.users) {
        if (tell_weir_of_use(pointer, user.stream()) != WEIR_OK)
            (void)weir_record_all_streams(heap, pointer); /* the free reports a lost device */
    }
    joins.count(-1);
}

bool follow_use(void *pointer, c10::cuda::CUDAStream user)
{
    std::optional<Placement> placement = describe(pointer);
    if (!placement || placement->block.pool != WEIR_POOL_PRIVATE)
        return false;
    auto *home = static_cast<cudaStream_t>(placement->block.stream);
    uint64_t capture = capture_of(user.device_index(), home, id_of_owner(placement->block.owner));
    if (!capture || home == user.stream())
        return false;
    std::lock_guard<std::mutex> lock(joins.mutex);
    auto [entry, is_new] = joins.live.try_emplace(pointer, SharedBlock{capture, home, {}});
    entry->second.users.insert(user);
    joins.count(is_new);
    return true;
}

template <typename Choose> std::list<DeferredFree> take_deferred_frees(Choose chosen)
{
    std::list<DeferredFree> taken;
    for (auto each = joins.freed.begin(); each != joins.freed.end();) {
        auto candidate = each++;
        if (chosen(*candidate))
            taken.splice(taken.end(), joins.freed, candidate);
    }
    joins.count(-static_cast<int>(taken.size()));
    return taken;
}

void finish_frees(const std::list<DeferredFree> &frees)
{
    for (const DeferredFree &each : frees) {
        weir_status status = weir_free_unjoined(heap, each.pointer);
        if (status != WEIR_OK && !(status == WEIR_ERROR_CAPTURING && free_after_capture(each.pointer)))
            report_failed_free(status);
    }
}

} // namespace

void record_use(const c10::DataPtr &data, c10::cuda::CUDAStream stream)
{
    bool own = retain_if_own(stream);
    if (C10_UNLIKELY(stream.device_index() != data.device().index()))
        check(weir_record_peer_stream(heap, data.get(), stream.device_index(), stream.stream()));
    else if (!(needs_slow_path() && (!own || reuses_joined_blocks()) && follow_use(data.get(), stream)))
        check(tell_weir_of_use(data.get(), stream.stream()));
}

bool free_once_joined(void *pointer)
{
    if (!joins.followed)
        return false;
    std::lock_guard<std::mutex> lock(joins.mutex);
    auto entry = joins.live.extract(pointer);
    if (!entry)
        return false;
    const SharedBlock &block = entry.mapped();
    std::optional<Nodes> last_uses = last_uses_of(block);
    if (last_uses)
        joins.freed.push_back(
            {pointer, block.capture, reuses_joined_blocks() ? block.home : nullptr, *last_uses});
    else
        hand_uses_to_weir(pointer, block);
    return last_uses.has_value();
}

bool free_after_capture(void *pointer)
{
    std::optional<Placement> placement = describe(pointer);
    uint64_t capture = placement ? latest_capture(static_cast<DeviceIndex>(placement->block.device)) : 0;
    if (!capture)
        return false;
    std::lock_guard<std::mutex> lock(joins.mutex);
    joins.freed.push_back({pointer, capture, nullptr, {}});
    joins.count(1);
    return true;
}

void free_joined_blocks(cudaStream_t stream)
{
    if (!joins.followed || !stream)
        return;
    std::unique_lock<std::mutex> lock(joins.mutex);
    const NodeSet *updated = nullptr;
    std::list<DeferredFree> joined = take_deferred_frees([&](const DeferredFree &each) {
        if (each.home != stream)
            return false;
        NodeSet &ancestors = joins.ancestors[each.capture][stream];
        if (std::exchange(updated, &ancestors) != &ancestors)
            update_ancestors(stream, ancestors);
        return std::all_of(each.last_uses.begin(), each.last_uses.end(),
                           [&](cudaGraphNode_t node) { return ancestors.count(node); });
    });
    lock.unlock();
    finish_frees(joined);
}

void settle_joins(uint64_t capture)
{
    std::unique_lock<std::mutex> lock(joins.mutex);
    for (auto each = joins.live.begin(); each != joins.live.end();) {
        auto entry = each++;
        if (entry->second.capture == capture) {
            hand_uses_to_weir(entry->first, entry->second);
            joins.live.erase(entry);
        }
    }
    joins.ancestors.erase(capture);
    std::list<DeferredFree> left =
        take_deferred_frees([&](const DeferredFree &each) { return each.capture == capture; });
    lock.unlock();
    finish_frees(left);
}

} // namespace weir_torch
