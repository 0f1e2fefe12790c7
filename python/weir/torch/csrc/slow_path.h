/* Reasons to leave the ordinary path, in one word, so that the path tests them all with one load. */
#ifndef WEIR_TORCH_SLOW_PATH_H
#define WEIR_TORCH_SLOW_PATH_H

#include <atomic>

namespace weir_torch
{

/* A count of pool scopes, histories, uncached blocks and so on, plus naming_bit while blocks get names. */
inline std::atomic<int> slow_path_reasons{0};

constexpr int naming_bit = 1 << 30;

/* Naming alone changes nothing about where a block lies or how it is freed. */
inline bool needs_slow_path()
{
    return (slow_path_reasons.load(std::memory_order_relaxed) & ~naming_bit) != 0;
}

} // namespace weir_torch

#endif
