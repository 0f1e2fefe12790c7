#include "names.h"
#include "frames.h"
#include "options.h"
#include "slow_path.h"

/* Without this, autograd's headers declare every operator of ATen, and take twice as long to compile. */
#define AT_PER_OPERATOR_HEADERS

#include <ATen/ThreadLocalPythonObjects.h>
#include <c10/util/Type.h>
#include <c10/util/intrusive_ptr.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <mutex>
#include <typeinfo>

namespace weir_torch
{
namespace
{

constexpr uint64_t sampled_one_in = 32;

std::atomic<uint64_t> always_named_from{uint64_t{1} << 20};
std::atomic<bool> tags_are_carried{false};

enum NamingReason {
    BY_OPTION = 1,
    BY_PYTHON = 2
};

void set_naming(NamingReason reason, bool on)
{
    static std::mutex mutex;
    static int reasons = 0;
    std::lock_guard<std::mutex> lock(mutex);
    reasons = on ? reasons | reason : reasons & ~reason;
    if (reasons)
        slow_path_reasons |= naming_bit;
    else
        slow_path_reasons &= ~naming_bit;
}

/* Each thread starts elsewhere in the sequence, or a thread for each request would be periodic again. */
bool is_sampled()
{
    static std::atomic<uint64_t> threads{0};
    static thread_local uint64_t state = 0;
    if (state == 0)
        state = ++threads * 0x9e3779b97f4a7c15;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return state < UINT64_MAX / sampled_one_in;
}

weir_label node_label(const std::type_info &type)
{
    std::string name = c10::demangle(type.name());
    size_t scope = name.rfind("::", name.find('<'));
    std::string text = "backward: " + (scope == std::string::npos ? name : name.substr(scope + 2));
    weir_label label = 0;
    return weir_label_make(text.c_str(), &label) == WEIR_OK ? label : 0;
}

/* A node is named for its class, as in "MmBackward0". */
weir_label backward_site()
{
    static std::mutex mutex;
    static auto *labels = new std::unordered_map<const std::type_info *, weir_label>();
    auto node = torch::autograd::get_current_node();
    if (!node)
        return 0;
    const torch::autograd::Node &running = *node;
    const std::type_info &type = typeid(running);
    std::lock_guard<std::mutex> lock(mutex);
    weir_label &known = (*labels)[&type];
    if (!known)
        known = node_label(type);
    return known;
}

/* It holds no Python object, so no use of it needs Python's lock. */
struct CarriedTag : c10::SafePyObject {
    explicit CarriedTag(weir_label tag) : SafePyObject(nullptr, nullptr), label(tag) {}
    weir_label label;
};

const std::string &carried_tag_key()
{
    static const auto *key = new std::string("weir_tag");
    return *key;
}

/* Gives whether it set a tag, on a thread that had none. */
bool inherit_tag()
{
    if (!tags_are_carried.load(std::memory_order_relaxed) || torch::autograd::get_current_graph_task_id() < 0)
        return false;
    weir_label own = weir_set_tag(weir_torch_carried_tag());
    if (own)
        weir_set_tag(own);
    return !own;
}

} // namespace

Naming::Naming(size_t size)
{
    if (size >= always_named_from.load(std::memory_order_relaxed) || is_sampled()) {
        weir_label site = python_site();
        site = site ? site : backward_site();
        has_site_ = site != 0;
        outer_site_ = has_site_ ? weir_set_site(site) : 0;
    }
    has_tag_ = inherit_tag();
}

Naming::~Naming()
{
    if (has_site_)
        weir_set_site(outer_site_);
    if (has_tag_)
        weir_set_tag(0);
}

void start_naming(weir_allocator *allocator)
{
    bool ring = !option_text(allocator, "record_oom").empty() && option_number(allocator, "record_ring") > 0;
    always_named_from = option_number(allocator, "record_sites");
    set_naming(BY_OPTION, ring || !option_text(allocator, "record").empty());
}

} // namespace weir_torch

int weir_torch_start_frames(const char *torch, const char *weir, const char *working, int minor)
{
    return static_cast<int>(weir_torch::start_frames({torch, weir, working}, minor));
}

void weir_torch_stop_frames()
{
    weir_torch::stop_frames();
}

void weir_torch_set_recording(bool running)
{
    weir_torch::set_naming(weir_torch::BY_PYTHON, running);
}

void weir_torch_carry_tag(weir_label tag)
{
    weir_torch::tags_are_carried.store(true, std::memory_order_relaxed);
    at::impl::ThreadLocalPythonObjects::set(weir_torch::carried_tag_key(),
                                            std::make_shared<weir_torch::CarriedTag>(tag));
}

weir_label weir_torch_carried_tag()
{
    using Objects = at::impl::ThreadLocalPythonObjects;
    const std::string &key = weir_torch::carried_tag_key();
    return Objects::contains(key) ? static_cast<const weir_torch::CarriedTag &>(*Objects::get(key)).label : 0;
}
