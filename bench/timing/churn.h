/* The timed loop that every allocator runs, and the functions that worker.py calls.
 *
 * A pair frees a random live block and allocates one of a log-uniform size in its slot. A turn's steps are
 * drawn before its clock starts, from the seed alone, so all allocators get the same ones. A turn is bounded
 * by time, so a slow allocator cannot lengthen the run. Threads share the allocator and nothing else.
 *
 * The including file first defines Heap, with a type Block and the methods that Lane and Churn call. */
#ifndef WEIR_BENCH_TIMING_CHURN_H
#define WEIR_BENCH_TIMING_CHURN_H

#include "shape.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <future>
#include <memory>
#include <random>
#include <thread>
#include <vector>

using Clock = std::chrono::steady_clock;

constexpr size_t most_steps = 1 << 17;
constexpr size_t batch = 128; /* pairs between two looks at the clock */
constexpr size_t look_ahead = 4;

inline double nanoseconds(Clock::duration span)
{
    return std::chrono::duration<double, std::nano>(span).count();
}

inline size_t draw_size(std::mt19937_64 &dice, const Shape &shape)
{
    auto least = static_cast<double>(shape.least), most = static_cast<double>(shape.most);
    return static_cast<size_t>(least * std::pow(most / least, std::uniform_real_distribution<>()(dice)));
}

/* Threads start together and stop together, so that none is timed alone. */
struct Gate {
    std::atomic<size_t> absent;
    std::atomic<bool> over{false};

    void meet()
    {
        absent--;
        while (absent && !over)
            std::this_thread::yield();
    }
};

/* One thread's blocks. */
class alignas(128) Lane
{
public:
    Lane(Heap &heap, const Shape &shape, size_t index)
        : heap_(heap), shape_(shape), index_(index), blocks_(shape.live / shape.threads)
    {
        std::mt19937_64 dice(index);
        for (size_t slot = 0; slot < blocks_.size(); slot++)
            blocks_[slot] = heap_.allocate(draw_size(dice, shape_), slot % shape_.streams);
    }

    void empty()
    {
        for (size_t slot = 0; slot < blocks_.size(); slot++)
            heap_.release(blocks_[slot], slot % shape_.streams);
    }

    void draw(uint64_t seed)
    {
        std::mt19937_64 dice((seed + 1) * shape_.threads + index_);
        steps_.resize(most_steps + look_ahead);
        for (Step &step : steps_) {
            step.size = draw_size(dice, shape_);
            step.slot = static_cast<uint32_t>(dice() % blocks_.size());
            step.stream = static_cast<uint32_t>(step.slot % shape_.streams);
        }
        next_ = 0;
    }

    /* The first batch is not timed: it follows another allocator's turn, or starts a thread. */
    template <bool clock_each> void run(Gate &gate, double seconds, size_t until_step)
    {
        heap_.enter_thread();
        latencies.clear();
        latencies.reserve(clock_each ? most_steps : 0);
        run_batch<false>();
        gate.meet();
        size_t first = next_;
        Clock::time_point start = Clock::now();
        do {
            run_batch<clock_each>();
            spent = nanoseconds(Clock::now() - start);
        } while (spent < seconds * 1e9 && next_ + batch <= until_step && !gate.over);
        pairs = next_ - first;
    }

    double spent = 0;
    size_t pairs = 0;
    std::vector<double> latencies;

private:
    struct Step {
        size_t size;
        uint32_t slot, stream;
    };

    /* Without the prefetch, a miss in this loop's own table would be charged to the allocator. */
    template <bool clock_each> void run_batch()
    {
        Clock::time_point before = clock_each ? Clock::now() : Clock::time_point();
        for (size_t end = next_ + batch; next_ < end; next_++) {
            const Step &step = steps_[next_];
            __builtin_prefetch(&blocks_[steps_[next_ + look_ahead].slot]);
            heap_.release(blocks_[step.slot], step.stream);
            blocks_[step.slot] = heap_.allocate(step.size, step.stream);
            if (clock_each) {
                Clock::time_point after = Clock::now();
                latencies.push_back(nanoseconds(after - before));
                before = after;
            }
        }
    }

    Heap &heap_;
    Shape shape_;
    size_t index_, next_ = 0;
    std::vector<Heap::Block> blocks_;
    std::vector<Step> steps_;
};

inline double quantile(std::vector<double> &values, double share)
{
    auto at = values.begin() + static_cast<ptrdiff_t>(share * static_cast<double>(values.size() - 1));
    std::nth_element(values.begin(), at, values.end());
    return *at;
}

inline double clock_cost()
{
    Clock::time_point start = Clock::now(), last = start;
    for (size_t i = 0; i < batch; i++)
        last = Clock::now();
    return nanoseconds(last - start) / batch;
}

class Churn
{
public:
    explicit Churn(const Shape &shape) : heap_(shape)
    {
        lanes_.reserve(shape.threads);
        for (size_t index = 0; index < shape.threads; index++)
            lanes_.emplace_back(heap_, shape, index);
    }

    /* Single pairs are clocked in a pass of their own, so that the clock adds nothing to the mean. */
    Turn turn(uint64_t seed, double seconds)
    {
        on_each_lane([&](Lane &lane, Gate &) { lane.draw(seed); });
        on_each_lane([&](Lane &lane, Gate &gate) { lane.run<false>(gate, seconds, most_steps * 3 / 4); });
        double spent = 0, pairs = 0;
        for (const Lane &lane : lanes_) {
            spent += lane.spent;
            pairs += static_cast<double>(lane.pairs);
        }
        on_each_lane([&](Lane &lane, Gate &gate) { lane.run<true>(gate, seconds / 2, most_steps); });
        std::vector<double> all;
        for (const Lane &lane : lanes_)
            all.insert(all.end(), lane.latencies.begin(), lane.latencies.end());
        return {pairs, spent / pairs, quantile(all, 0.5), quantile(all, 0.99), clock_cost()};
    }

    void close()
    {
        for (Lane &lane : lanes_)
            lane.empty();
        heap_.close();
    }

private:
    template <class Work> void on_each_lane(Work work)
    {
        Gate gate{{lanes_.size()}};
        auto run = [&](Lane *lane) {
            struct Closer {
                Gate &gate;
                ~Closer() { gate.over = true; }
            } closer{gate};
            work(*lane, gate);
        };
        std::vector<std::future<void>> others;
        for (size_t index = 1; index < lanes_.size(); index++)
            others.push_back(std::async(std::launch::async, run, &lanes_[index]));
        run(lanes_.data());
        for (std::future<void> &other : others)
            other.get();
    }

    Heap heap_;
    std::vector<Lane> lanes_;
};

inline double time_growth(const Shape &shape, size_t bytes)
{
    std::mt19937_64 dice(0);
    std::vector<size_t> sizes;
    for (size_t left = bytes; left; left -= sizes.back())
        sizes.push_back(std::min(left, draw_size(dice, shape)));
    Heap heap(shape);
    std::vector<Heap::Block> blocks(sizes.size());
    Clock::time_point start = Clock::now();
    for (size_t i = 0; i < sizes.size(); i++)
        blocks[i] = heap.allocate(sizes[i], 0);
    heap.synchronize();
    double spent = nanoseconds(Clock::now() - start);
    for (Heap::Block &block : blocks)
        heap.release(block, 0);
    heap.close();
    return spent;
}

template <class Work> const char *failure_of(Work work)
{
    static std::string message;
    try {
        work();
        return nullptr;
    } catch (const std::exception &error) {
        message = error.what();
        return message.c_str();
    }
}

/* Each gives NULL, or why it failed. One file of each library includes them. */
// NOLINTBEGIN(misc-definitions-in-headers)
extern "C" const char *churn_open(const Shape *shape, void **churn)
{
    return failure_of([&] { *churn = new Churn(*shape); });
}

extern "C" const char *churn_turn(void *churn, uint64_t seed, double seconds, Turn *turn)
{
    return failure_of([&] { *turn = static_cast<Churn *>(churn)->turn(seed, seconds); });
}

extern "C" const char *churn_close(void *churn)
{
    return failure_of([&] { std::unique_ptr<Churn>(static_cast<Churn *>(churn))->close(); });
}

extern "C" const char *grow(const Shape *shape, size_t bytes, double *spent)
{
    return failure_of([&] { *spent = time_growth(*shape, bytes); });
}
// NOLINTEND(misc-definitions-in-headers)

#endif
