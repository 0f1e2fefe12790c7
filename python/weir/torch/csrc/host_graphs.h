/* The pinned buffers that CUDA graphs use.
 *
 * A graph touches its buffers at every replay, and reports nothing then. So a buffer that is allocated or
 * copied during a capture is held until the graph's pool is released. One that was never copied may serve
 * that pool's captures again once it is freed, as device memory does. The lock is not held across a call into
 * Weir, and is not taken while nothing is captured or held. */
#ifndef WEIR_TORCH_HOST_GRAPHS_H
#define WEIR_TORCH_HOST_GRAPHS_H

#include "allocator.h"

#include <map>
#include <mutex>
#include <optional>
#include <set>

namespace weir_torch
{

using StreamFilter = std::function<bool(c10::Stream)>;

class GraphHolds
{
public:
    bool capturing() const { return open_.load(std::memory_order_relaxed) != 0; }

    void begin(MempoolId_t pool, StreamFilter filter)
    {
        std::lock_guard<std::mutex> lock(mutex_);
        captures_[pool] = std::move(filter);
        graphs_[pool]++;
        open_ = captures_.size();
    }

    void end(MempoolId_t pool)
    {
        std::lock_guard<std::mutex> lock(mutex_);
        captures_.erase(pool);
        open_ = captures_.size();
    }

    /* Gives the freed buffers that no graph holds any more. */
    std::vector<void *> release(MempoolId_t pool)
    {
        std::vector<void *> loose;
        std::lock_guard<std::mutex> lock(mutex_);
        auto graphs = graphs_.find(pool);
        if (graphs == graphs_.end() || --graphs->second > 0)
            return loose;
        graphs_.erase(graphs);
        for (auto &[buffer, hold] : holds_) {
            if (hold.pools.erase(pool) && hold.pools.empty() && hold.freed)
                loose.push_back(buffer);
        }
        for (void *buffer : loose)
            holds_.erase(buffer);
        held_ = holds_.size();
        return loose;
    }

    /* The tightest freed buffer that stream's capture may use again, or NULL. */
    void *reuse(size_t size, c10::Stream stream)
    {
        std::lock_guard<std::mutex> lock(mutex_);
        std::optional<MempoolId_t> pool = pool_of(stream);
        std::pair<void *const, Hold> *best = nullptr;
        for (auto &entry : holds_) {
            const Hold &hold = entry.second;
            bool fits = hold.reusable >= size && hold.reusable / 2 < size;
            if (pool && hold.freed && fits && hold.pools.count(*pool) &&
                (!best || hold.reusable < best->second.reusable))
                best = &entry;
        }
        if (best)
            best->second.freed = false;
        return best ? best->first : nullptr;
    }

    /* Holds a new buffer if stream is in one of PyTorch's captures. */
    void note_allocation(void *buffer, size_t size, c10::Stream stream)
    {
        std::lock_guard<std::mutex> lock(mutex_);
        if (std::optional<MempoolId_t> pool = pool_of(stream))
            hold(buffer, *pool).reusable = size;
    }

    /* Holds the buffer if stream is in one of PyTorch's captures, and says whether it is. */
    bool note_copy(void *buffer, c10::Stream stream)
    {
        if (C10_LIKELY(!capturing() && !held_.load(std::memory_order_relaxed)))
            return false;
        std::lock_guard<std::mutex> lock(mutex_);
        std::optional<MempoolId_t> pool = pool_of(stream);
        if (pool)
            hold(buffer, *pool);
        if (auto found = holds_.find(buffer); found != holds_.end())
            found->second.reusable = 0;
        return pool.has_value();
    }

    /* For another library's graph, whose end nobody reports. */
    void hold_for_good(void *buffer)
    {
        std::lock_guard<std::mutex> lock(mutex_);
        hold(buffer, {0, 0});
    }

    enum class Users {
        recorded,
        unknown, /* a graph that is gone may still be running */
        graph
    };

    Users note_free(void *buffer)
    {
        if (C10_LIKELY(!held_.load(std::memory_order_relaxed)))
            return Users::recorded;
        std::lock_guard<std::mutex> lock(mutex_);
        auto found = holds_.find(buffer);
        if (found == holds_.end())
            return Users::recorded;
        found->second.freed = true;
        if (!found->second.pools.empty())
            return Users::graph;
        holds_.erase(found);
        held_ = holds_.size();
        return Users::unknown;
    }

private:
    struct Hold {
        std::set<MempoolId_t> pools;
        size_t reusable = 0; /* its size, if it was allocated in a capture and never copied */
        bool freed = false;
    };

    std::optional<MempoolId_t> pool_of(c10::Stream stream) const
    {
        for (const auto &[pool, accepts] : captures_) {
            if (accepts(stream))
                return pool;
        }
        return std::nullopt;
    }

    Hold &hold(void *buffer, MempoolId_t pool)
    {
        Hold &hold = holds_[buffer];
        hold.pools.insert(pool);
        held_ = holds_.size();
        return hold;
    }

    std::mutex mutex_; /* guards the maps, whose sizes the two counts give */
    std::map<MempoolId_t, StreamFilter> captures_;
    std::map<MempoolId_t, int> graphs_;
    std::map<void *, Hold> holds_;
    std::atomic<size_t> open_{0}, held_{0};
};

} // namespace weir_torch

#endif
