#include "frames.h"
#include "frame_layout.h"
#include "stacks.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>
#include <unordered_map>

#include <dlfcn.h>

namespace weir_torch
{
namespace
{

struct Python {
    int (*is_running)();
    void *(*thread_state)();
    int (*lock)();
    void (*unlock)(int);
    int (*pause_collector)();
    int (*resume_collector)();
    void (*take_error)(Object *, Object *, Object *);
    void (*put_error)(Object, Object, Object);
    void (*clear_error)();
    Object (*innermost_frame)();
    Object (*outer_frame)(Object);
    Object (*code_of)(Object);
    int (*line_of)(Object);
    int (*instruction_of)(Object);
    Object (*attribute)(Object, const char *);
    Object (*encode)(Object, const char *, const char *);
    const char *(*bytes)(Object);
    Object (*weak_reference)(Object, Object);
    Object (*call)(Object);
    Object (*call_with)(Object, Object, Object);
    Object (*make_function)(const PythonMethod *, Object, Object);
    void (*hold)(Object);
    void (*drop)(Object);
};

Python python;

template <typename Function> bool look_up(Function &function, const char *name)
{
    function = reinterpret_cast<Function>(dlsym(RTLD_DEFAULT, name));
    return function != nullptr;
}

bool look_up_python()
{
    return look_up(python.is_running, "Py_IsInitialized") &&
           look_up(python.thread_state, "PyGILState_GetThisThreadState") &&
           look_up(python.lock, "PyGILState_Ensure") && look_up(python.unlock, "PyGILState_Release") &&
           look_up(python.pause_collector, "PyGC_Disable") &&
           look_up(python.resume_collector, "PyGC_Enable") && look_up(python.take_error, "PyErr_Fetch") &&
           look_up(python.put_error, "PyErr_Restore") && look_up(python.clear_error, "PyErr_Clear") &&
           look_up(python.innermost_frame, "PyEval_GetFrame") &&
           look_up(python.outer_frame, "PyFrame_GetBack") && look_up(python.code_of, "PyFrame_GetCode") &&
           look_up(python.line_of, "PyFrame_GetLineNumber") &&
           (look_up(python.instruction_of, "PyFrame_GetLasti") || /* from Python 3.11 */
            look_up(python.instruction_of, "PyFrame_GetLineNumber")) &&
           look_up(python.attribute, "PyObject_GetAttrString") &&
           look_up(python.encode, "PyUnicode_AsEncodedString") && look_up(python.bytes, "PyBytes_AsString") &&
           look_up(python.weak_reference, "PyWeakref_NewRef") &&
           look_up(python.call, "PyObject_CallNoArgs") && look_up(python.call_with, "PyObject_Call") &&
           look_up(python.make_function, "PyCFunction_NewEx") && look_up(python.hold, "Py_IncRef") &&
           look_up(python.drop, "Py_DecRef");
}

struct Drop {
    void operator()(Object object) const { python.drop(object); }
};

using Owned = std::unique_ptr<PythonObject, Drop>;

Owned share(Object object)
{
    python.hold(object);
    return Owned(object);
}

/* Python's lock. Before 3.12, making a frame's object could start the collector, and so run any finaliser in
 * the middle of an operator. */
class InPython
{
public:
    InPython() : state_(python.lock()), collecting_(python.pause_collector())
    {
        python.take_error(&type_, &value_, &traceback_);
    }

    ~InPython()
    {
        python.put_error(type_, value_, traceback_);
        if (collecting_)
            python.resume_collector();
        python.unlock(state_);
    }

    InPython(const InPython &) = delete;
    InPython &operator=(const InPython &) = delete;

private:
    int state_;
    int collecting_;
    Object type_ = nullptr, value_ = nullptr, traceback_ = nullptr;
};

std::string text_of(Object code, const char *attribute)
{
    Owned text(python.attribute(code, attribute));
    Owned encoded(text ? python.encode(text.get(), "utf-8", "backslashreplace") : nullptr);
    if (encoded)
        return python.bytes(encoded.get());
    python.clear_error();
    return "?";
}

bool is_under(std::string_view path, std::string_view folder)
{
    return path.substr(0, folder.size()) == folder;
}

/* Inductor's cache may be any folder, but it names a module for its hash: "c" and 51 digits of base 32. */
bool is_inductors(std::string_view path)
{
    std::string_view name = path.substr(path.rfind('/') + 1);
    return path.find("/torchinductor_") != std::string_view::npos ||
           (name.find_first_not_of("abcdefghijklmnopqrstuvwxyz234567") == 52 && name.front() == 'c' &&
            name.substr(52) == ".py");
}

/* The last two are code that PyTorch generates. */
bool is_framework(std::string_view path, const Folders &folders)
{
    return is_under(path, folders.torch) || is_under(path, folders.weir) ||
           is_under(path, "<eval_with_key>") || is_inductors(path);
}

/* What follows the folder of installed packages, or nothing. */
std::string_view within_packages(std::string_view path)
{
    for (std::string_view packages : {"/site-packages/", "/dist-packages/"})
        if (size_t at = path.rfind(packages); at != std::string_view::npos)
            return path.substr(at + packages.size());
    return {};
}

/* The last is what dataclasses generates. */
bool is_library(std::string_view path, std::string_view function, const Folders &folders)
{
    auto holds_it = [&](const std::string &folder) { return is_under(path, folder); };
    return !within_packages(path).empty() ||
           std::any_of(folders.libraries.begin(), folders.libraries.end(), holds_it) ||
           is_under(path, "<frozen ") || (path == "<string>" && function == "__init__");
}

std::string_view shorten(std::string_view path, const Folders &folders)
{
    if (std::string_view installed = within_packages(path); !installed.empty())
        return installed;
    return is_under(path, folders.working) ? path.substr(folders.working.size()) : path;
}

/* A code object's address, and an instruction in it. */
using Place = std::pair<uintptr_t, uintptr_t>;

struct HashPlace {
    size_t operator()(const Place &place) const noexcept { return place.first * 31 + place.second; }
};

struct Site {
    StackFrame frame;
    bool framework = true;
};

struct KnownPlace {
    Site site;
    Owned code; /* a weak reference, which tells if the address has been reused; none for a hidden frame */
};

using Places = std::unordered_map<Place, KnownPlace, HashPlace>;

/* Takes a thread's frames from the innermost outwards. */
class Gathering
{
public:
    void add(Site site)
    {
        if (!innermost_.text)
            innermost_ = site.frame;
        if (!site.framework && site.frame.text)
            frames_.push_back(site.frame);
    }

    weir_label label(weir_label base)
    {
        if (frames_.empty() && innermost_.text)
            frames_.push_back(innermost_);
        return stack_label(std::move(frames_), base);
    }

private:
    StackFrame innermost_;
    std::vector<StackFrame> frames_;
};

/* Labels by the hashes of their stacks. A job's own work leaves any table out of the processor's caches, so a
 * lookup reads just one line of them. A line keeps its latest stacks. */
class RecentStacks
{
public:
    std::optional<weir_label> find(uint64_t hash)
    {
        for (const Entry &entry : line_of(hash))
            if (entry.hash == hash)
                return entry.label;
        return std::nullopt;
    }

    void add(uint64_t hash, weir_label label)
    {
        Line &line = line_of(hash);
        std::copy_backward(line.begin(), line.end() - 1, line.end());
        line.front() = {hash, label};
    }

private:
    struct Entry {
        uint64_t hash;
        weir_label label;
    };
    using Line = std::array<Entry, 4>;
    static constexpr int line_bits = 12;

    Line &line_of(uint64_t hash) { return lines_[hash >> (64 - line_bits)]; }

    alignas(64) std::array<Line, 1 << line_bits> lines_{};
};

/* Goes up when a known place may no longer be what it was. Code may die anywhere, a forked child included,
 * so this takes no lock. */
std::atomic<uint64_t> places_version{1};

Object note_death(Object /*self*/, Object arguments, Object /*keywords*/)
{
    places_version++;
    return share(arguments).release();
}

constexpr PythonMethod death_method{"note_death", note_death};

uintptr_t address_of(const Owned &object)
{
    return reinterpret_cast<uintptr_t>(object.get());
}

/* The raw stack also has frames of the interpreter's own, which Python's functions hide. */
bool layout_fits(const FrameLayout &layout)
{
    const void *raw = layout.innermost_of(python.thread_state());
    Owned frame = share(python.innermost_frame());
    Owned code(frame ? python.code_of(frame.get()) : nullptr);
    Owned weak(code ? python.weak_reference(code.get(), nullptr) : nullptr);
    if (!raw || !weak || layout.code_of(raw) != address_of(code) ||
        FrameLayout::target_of(weak.get()) != address_of(code))
        return false;
    for (; raw && frame; raw = layout.outer_of(raw))
        if (layout.code_of(raw) == address_of(Owned(python.code_of(frame.get()))))
            frame.reset(python.outer_frame(frame.get()));
    return !frame;
}

class SiteFinder
{
public:
    SiteFinder(Folders folders, const FrameLayout *layout) : folders_(std::move(folders)), layout_(layout) {}

    weir_label find(weir_label base)
    {
        std::unique_lock<std::mutex> lock(mutex_);
        const void *thread = !stopped_ && python.is_running() ? python.thread_state() : nullptr;
        if (!thread)
            return 0;
        if (std::optional<weir_label> label = layout_ ? recall(thread, base) : std::nullopt)
            return *label;
        std::shared_ptr<char> presence = presence_;
        lock.unlock();
        InPython inside;
        return learn(thread, base);
    }

    /* The wait is bounded because a forked child may have inherited the presence of a thread that it lacks.
     */
    void stop()
    {
        stopped_ = true;
        for (int tries = 0; tries < 100 && !is_idle(); tries++)
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }

private:
    static constexpr size_t most_places = 1 << 18;
    static constexpr size_t longest_part = 2000; /* two of them and a line number fit in a label */

    bool is_idle()
    {
        std::unique_lock<std::mutex> lock(mutex_, std::try_to_lock);
        return lock && presence_.use_count() == 1;
    }

    Place place_of(const void *raw) const { return {layout_->code_of(raw), layout_->instruction_of(raw)}; }

    /* These three run with the cache's lock, and need not have Python's. */
    uint64_t hash_of(const void *thread, weir_label base) const
    {
        /* Each step is no longer than the load of the next frame's address, so the walk sets the pace. */
        constexpr uint64_t spread = 0x9e3779b97f4a7c15;
        uint64_t hash = (places_version * spread + base) * spread;
        for (const void *raw = layout_->innermost_of(thread); raw; raw = layout_->outer_of(raw)) {
            uint64_t place = (layout_->code_of(raw) << 16) + layout_->instruction_of(raw);
            asm("" : "+r"(place)); /* or the compiler adds its parts to the hash one by one */
            hash = (hash + place) * spread;
        }
        return hash;
    }

    [[gnu::noinline]] std::optional<weir_label> assemble(const void *thread, weir_label base) const
    {
        Gathering gathering;
        for (const void *raw = layout_->innermost_of(thread); raw; raw = layout_->outer_of(raw)) {
            auto found = places_.find(place_of(raw));
            if (found == places_.end())
                return std::nullopt;
            const auto &[site, code] = found->second;
            if (code && FrameLayout::target_of(code.get()) != found->first.first)
                return std::nullopt;
            gathering.add(site);
        }
        return gathering.label(base);
    }

    std::optional<weir_label> recall(const void *thread, weir_label base)
    {
        uint64_t hash = hash_of(thread, base);
        std::optional<weir_label> label = recent_.find(hash);
        if (!label && (label = assemble(thread, base)))
            recent_.add(hash, *label);
        return label;
    }

    /* The rest run with Python's lock. */
    weir_label learn(const void *thread, weir_label base)
    {
        Gathering gathering;
        const void *raw = layout_ ? layout_->innermost_of(thread) : nullptr;
        for (Owned frame = share(python.innermost_frame()); frame;
             frame.reset(python.outer_frame(frame.get()))) {
            Owned code(python.code_of(frame.get()));
            raw = pass_hidden(raw, address_of(code));
            Place place = raw ? place_of(raw) : Place(address_of(code), python.instruction_of(frame.get()));
            gathering.add(site_at(place, frame, code));
            raw = raw ? layout_->outer_of(raw) : nullptr;
        }
        pass_hidden(raw, 0);
        return gathering.label(base);
    }

    const void *pass_hidden(const void *raw, uintptr_t next_code)
    {
        for (; raw && layout_->code_of(raw) != next_code; raw = layout_->outer_of(raw))
            remember(place_of(raw), {});
        return raw;
    }

    Site site_at(Place place, const Owned &frame, const Owned &code)
    {
        KnownPlace known = copy_of(place);
        if (known.code && Owned(python.call(known.code.get())) == code)
            return known.site;
        Site site = describe(frame, code);
        if (Owned weak{python.weak_reference(code.get(), on_death_.get())})
            remember(place, {site, std::move(weak)});
        python.clear_error();
        return site;
    }

    Site describe(const Owned &frame, const Owned &code) const
    {
        std::string path = text_of(code.get(), "co_filename"), function = text_of(code.get(), "co_name");
        std::string text = std::string(shorten(path, folders_).substr(0, longest_part)) + ":" +
                           std::to_string(python.line_of(frame.get())) + " " +
                           function.substr(0, longest_part);
        bool framework = is_framework(path, folders_);
        Site site{{0, framework || is_library(path, function, folders_)}, framework};
        (void)weir_label_make(text.c_str(), &site.frame.text);
        return site;
    }

    KnownPlace copy_of(Place place)
    {
        std::lock_guard<std::mutex> lock(mutex_);
        auto found = places_.find(place);
        return found == places_.end() ? KnownPlace{}
                                      : KnownPlace{found->second.site, share(found->second.code.get())};
    }

    /* What it replaces is dropped after the lock. */
    void remember(Place place, KnownPlace known)
    {
        Places forgotten;
        std::lock_guard<std::mutex> lock(mutex_);
        if (places_.size() >= most_places) {
            forgotten.swap(places_);
            places_version++; /* their deaths will go unheard */
        }
        std::swap(places_[place], known);
    }

    RecentStacks recent_;
    const Owned on_death_{python_function(death_method, nullptr)};
    const Folders folders_;
    const FrameLayout *const layout_;
    std::atomic<bool> stopped_{false};
    std::mutex mutex_; /* guards recent_, and what follows */
    Places places_;
    std::shared_ptr<char> presence_ = std::make_shared<char>(); /* shared by those who want Python's lock */
};

std::atomic<SiteFinder *> site_finder{nullptr};

} // namespace

FrameReading start_frames(const Folders &folders, int minor)
{
    if (!look_up_python())
        return FrameReading::NONE;
    const FrameLayout *layout = find_frame_layout(minor);
    bool fits = layout && layout_fits(*layout);
    site_finder = new SiteFinder(folders, fits ? layout : nullptr);
    return fits ? FrameReading::WITHOUT_LOCK : FrameReading::WITH_LOCK;
}

void stop_frames()
{
    if (SiteFinder *finder = site_finder)
        finder->stop();
}

weir_label python_site(weir_label base)
{
    SiteFinder *finder = site_finder;
    return finder ? finder->find(base) : 0;
}

Object python_function(const PythonMethod &method, Object self)
{
    return python.make_function(&method, self, nullptr);
}

Object call_python(Object function, Object arguments, Object keywords)
{
    return python.call_with(function, arguments, keywords);
}

} // namespace weir_torch
