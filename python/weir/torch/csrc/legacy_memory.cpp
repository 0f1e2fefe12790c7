#include "legacy_memory.h"
#include "allocator.h"
#include "options.h"

#include <dlfcn.h>

namespace weir_torch
{
namespace
{

enum class Expandable {
    unsaid,
    yes,
    no
};

struct MemoryChoice {
    std::atomic<Expandable> expandable{Expandable::unsaid};
    std::atomic<bool> by_option{false};
    std::atomic<bool> has_saver{false};
    std::atomic<bool (*)()> in_savers_region{nullptr};
};

MemoryChoice &memory_choice = make_immortal<MemoryChoice>();

void read_allocator_settings(const std::string &settings)
{
    c10::CachingAllocator::ConfigTokenizer words(settings);
    for (size_t i = 0; i + 2 < words.size(); i++) {
        if (words[i] != "expandable_segments")
            continue;
        Expandable now = words.toBool(i + 2) ? Expandable::yes : Expandable::no;
        Expandable before = memory_choice.expandable.exchange(now);
        slow_path_reasons += (now == Expandable::no) - (before == Expandable::no);
    }
}

void read_earlier_settings()
{
    std::string latest = c10::CachingAllocator::getAllocatorSettings();
    if (memory_choice.expandable != Expandable::unsaid)
        return;
    std::optional<std::string> variable = c10::utils::get_env("PYTORCH_CUDA_ALLOC_CONF");
    read_allocator_settings(variable ? *variable : c10::utils::get_env("PYTORCH_ALLOC_CONF").value_or(""));
    read_allocator_settings(latest);
}

/* In its other mode it is a MemPool's allocator, and is not among the global symbols. */
void find_memory_saver()
{
    memory_choice.has_saver = dlsym(RTLD_DEFAULT, "tms_pause") != nullptr;
    memory_choice.in_savers_region =
        reinterpret_cast<bool (*)()>(dlsym(RTLD_DEFAULT, "tms_get_interesting_region"));
}

bool all_memory_is_legacy()
{
    return memory_choice.by_option || memory_choice.expandable == Expandable::no;
}

} // namespace

void follow_allocator_settings()
{
    auto &hook = c10::CachingAllocator::AcceleratorAllocatorConfig::getConfigParserHook();
    hook = [earlier = hook](const std::string &settings) {
        if (earlier)
            earlier(settings);
        read_allocator_settings(settings);
    };
}

void choose_memory()
{
    read_earlier_settings();
    find_memory_saver();
    memory_choice.by_option = option_text(heap, "legacy_ipc") == "on";
    slow_path_reasons += memory_choice.by_option || memory_choice.in_savers_region;
}

bool tensors_need_legacy_memory()
{
    bool (*in_region)() = memory_choice.in_savers_region;
    return all_memory_is_legacy() || (in_region && in_region());
}

/* The saver enters its region only once the pool's scope is open. */
bool pools_need_legacy_memory()
{
    return all_memory_is_legacy() || memory_choice.has_saver;
}

} // namespace weir_torch
