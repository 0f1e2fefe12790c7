#include "moving_pages.h"
#include "pool.h"

namespace weir_torch
{
namespace
{

using GeneralSettings = c10::CachingAllocator::AcceleratorAllocatorConfig;

/* The switch is private, and parsing it would replace the settings' text, which programs read back and set
 * again. An explicit instantiation may name a private member. */
std::atomic<bool> &expandable_switch();

template <std::atomic<bool> GeneralSettings::*member> struct SwitchFinder {
    friend std::atomic<bool> &expandable_switch() { return GeneralSettings::instance().*member; }
};

template struct SwitchFinder<&GeneralSettings::use_expandable_segments_>;

struct Stretch {
    DeviceIndex device;
    size_t address, size;
};

thread_local std::vector<Stretch> stretches_shown;

} // namespace

void hold_expandable_switch_on()
{
    expandable_switch() = true;
}

void note_pages_shown(const std::vector<caching::SegmentInfo> &segments)
{
    stretches_shown.clear();
    for (const caching::SegmentInfo &segment : segments) {
        if (segment.is_expandable)
            stretches_shown.push_back({segment.device, segment.address, segment.total_size});
    }
}

void withdraw_pages_shown(const caching::AllocatorTraceTracker &tracker)
{
    for (const Stretch &stretch : std::exchange(stretches_shown, {})) {
        try {
            tracker(caching::TraceEntry(caching::TraceEntry::SEGMENT_FREE, stretch.device, stretch.address,
                                        stretch.size, nullptr, no_pool, c10::getApproximateTime()));
        } catch (const std::exception &) { /* the snapshot was not its own */
        }
    }
}

} // namespace weir_torch
