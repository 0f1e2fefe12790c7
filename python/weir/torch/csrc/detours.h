/* Reasons to leave the ordinary path, in one word, so that the path tests them all with one load. */
#ifndef WEIR_TORCH_DETOURS_H
#define WEIR_TORCH_DETOURS_H

#include <atomic>

namespace weir_torch
{

/* A count of pool scopes, histories, uncached blocks and so on, plus naming_detour while blocks get names. */
inline std::atomic<int> detours{0};

constexpr int naming_detour = 1 << 30;

/* Naming alone changes nothing about where a block lies or how it is freed. */
inline bool has_detours()
{
    return (detours.load(std::memory_order_relaxed) & ~naming_detour) != 0;
}

} // namespace weir_torch

#endif
