/* The calling thread's place in Python: its innermost frame outside PyTorch and Weir, as a label.
 *
 * Labels are cached by code object and instruction. A thread's own frames cannot change while it is here, so
 * where their layout is known they are read without Python's lock, and only a new place takes that. Other
 * Pythons take it each time. Code is held weakly, since compiled code can keep tensors alive. Python's
 * functions are looked up by name, so the adapter needs none of its headers.
 *
 * The caller may hold none of Weir's locks or the adapter's; the cache's comes after Python's. No Python code
 * runs, and a thread that Python does not know is left alone. */
#ifndef WEIR_TORCH_FRAMES_H
#define WEIR_TORCH_FRAMES_H

#include <weir/record.h>

#include <string>

namespace weir_torch
{

/* Each ends with a slash. */
struct Folders {
    std::string torch, weir, working;
};

enum class FrameReading {
    NONE = 0, /* this Python does not export its functions */
    WITH_LOCK = 1,
    WITHOUT_LOCK = 2
};

/* Call it once, from Python code and with Python's lock. minor is the 12 of Python 3.12, or 0 for a debug or
 * free-threaded build. */
FrameReading start_frames(const Folders &folders, int minor);

/* Call it without Python's lock, before Python shuts down, which frees other threads' frames and ends any
 * thread that asks for the lock. */
void stop_frames();

/* With only PyTorch's and Weir's frames, gives the innermost; with none, 0. */
weir_label python_site();

} // namespace weir_torch

#endif
