/* How much memory is in use and how much may be: statistics, emptying the cache and the memory fraction. */
#include "allocator.h"

#include <algorithm>
#include <cstring>

namespace weir_torch
{
namespace
{

using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;
using c10::CachingAllocator::StatType;

/* The compute pool's figures at one moment. Reading them starts no device. */
class Figures
{
public:
    explicit Figures(int device) { check(weir_stats_read(heap, device, WEIR_POOL_COMPUTE, &stats_)); }
    ~Figures() { weir_stats_free(stats_); }
    Figures(const Figures &) = delete;
    Figures &operator=(const Figures &) = delete;

    int64_t counter(weir_counter id) const { return static_cast<int64_t>(weir_stats_counter(stats_, id)); }

    size_t current(weir_gauge id) const { return weir_stats_gauge(stats_, id, WEIR_SIZES_ALL, WEIR_CURRENT); }

    Stat gauge(weir_gauge id, weir_sizes sizes) const
    {
        auto read = [&](weir_reading reading) {
            return static_cast<int64_t>(weir_stats_gauge(stats_, id, sizes, reading));
        };
        return {read(WEIR_CURRENT), read(WEIR_PEAK), read(WEIR_ADDED), read(WEIR_REMOVED)};
    }

    StatArray gauges(weir_gauge id) const
    {
        StatArray all;
        all[static_cast<size_t>(StatType::AGGREGATE)] = gauge(id, WEIR_SIZES_ALL);
        all[static_cast<size_t>(StatType::SMALL_POOL)] = gauge(id, WEIR_SIZES_SMALL);
        all[static_cast<size_t>(StatType::LARGE_POOL)] = gauge(id, WEIR_SIZES_LARGE);
        return all;
    }

private:
    weir_stats *stats_ = nullptr;
};

bool holds_memory(int device)
{
    return Figures(device).current(WEIR_GAUGE_RESERVED_BYTES) > 0;
}

/* Unlike cudaMemGetInfo, this makes no context. */
double card_bytes(DeviceIndex device)
{
    cudaDeviceProp properties{};
    C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device));
    return static_cast<double>(properties.totalGlobalMem);
}

/* The option reads back as a whole number and a binary unit, such as "1536MiB". 0 means no limit. */
size_t limit_bytes()
{
    static const char prefixes[] = "KMGT";
    char text[32];
    check(weir_get_option(heap, "limit", text, sizeof text));
    char *unit = nullptr;
    size_t number = strtoull(text, &unit, 10);
    const char *prefix = *unit ? strchr(prefixes, *unit) : nullptr;
    return prefix ? number << (10 * (prefix - prefixes + 1)) : number;
}

} // namespace

caching::DeviceStats Allocator::getDeviceStats(DeviceIndex device)
{
    Figures figures(device);
    caching::DeviceStats stats;
    stats.allocation = figures.gauges(WEIR_GAUGE_LIVE_BLOCKS);
    stats.segment = figures.gauges(WEIR_GAUGE_HANDLES);
    stats.active = figures.gauges(WEIR_GAUGE_ACTIVE_BLOCKS);
    stats.allocated_bytes = figures.gauges(WEIR_GAUGE_LIVE_BYTES);
    stats.reserved_bytes = figures.gauges(WEIR_GAUGE_RESERVED_BYTES);
    stats.active_bytes = figures.gauges(WEIR_GAUGE_ACTIVE_BYTES);
    stats.requested_bytes = figures.gauges(WEIR_GAUGE_REQUESTED_BYTES);
    stats.num_alloc_retries = figures.counter(WEIR_COUNTER_FULL_CARD);
    stats.num_ooms = figures.counter(WEIR_COUNTER_OUT_OF_MEMORY);
    Stat handles = figures.gauge(WEIR_GAUGE_HANDLES, WEIR_SIZES_ALL);
    stats.num_device_alloc = handles.allocated;
    stats.num_device_free = handles.freed;
    stats.max_split_size = -1; /* PyTorch's value for no limit */
    return stats;
}

void Allocator::resetAccumulatedStats(DeviceIndex device)
{
    check(weir_reset_totals(heap, device));
}

void Allocator::resetPeakStats(DeviceIndex device)
{
    check(weir_reset_peaks(heap, device));
}

void Allocator::emptyCache(MempoolId_t pool)
{
    if (pool != MempoolId_t{0, 0})
        unsupported("Private memory pools");
    for (int device = 0; device < devices_; device++) {
        if (holds_memory(device))
            check(weir_trim(heap, device, WEIR_TRIM_WAIT));
    }
}

/* cuDNN's benchmark sizes its workspace by this. Idle pages can be moved together, so they all count; the
 * figure is still an estimate, and cuDNN asks for less if it proves too high. */
void Allocator::cacheInfo(DeviceIndex device, size_t *largest)
{
    size_t on_card = getMemoryInfo(device).first;
    Figures figures(device);
    size_t active = figures.current(WEIR_GAUGE_ACTIVE_BYTES);
    size_t reachable = figures.current(WEIR_GAUGE_RESERVED_BYTES) + on_card;
    if (size_t limit = limit_bytes())
        reachable = std::min(reachable, limit);
    *largest = std::max(*largest, reachable - std::min(reachable, active));
}

double Allocator::getMemoryFraction(DeviceIndex device)
{
    double card = card_bytes(device);
    size_t limit = limit_bytes();
    return limit ? std::min(1.0, static_cast<double>(limit) / card) : 1.0;
}

void Allocator::setMemoryFraction(double fraction, DeviceIndex device)
{
    TORCH_CHECK_VALUE(fraction >= 0 && fraction <= 1, "The memory fraction must be from 0 to 1, not ",
                      fraction);
    size_t share = std::max<size_t>(1, static_cast<size_t>(fraction * card_bytes(device)));
    size_t limit = fraction < 1 ? share : 0;
    if (limit == limit_bytes())
        return;
    check(weir_configure(heap, c10::str("limit:", limit).c_str()));
    if (devices_ > 1) {
        TORCH_WARN("Weir has one memory limit for all devices, so the fraction set for device ", +device,
                   " now holds on each device that this process uses.");
    }
}

} // namespace weir_torch
