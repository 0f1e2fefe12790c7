/* The idle segments of live MemPools, as the last resort of an allocation that would otherwise fail.
 *
 * Such a pool is made trimmable for one more try, and Weir keeps those of its segments that a live graph may
 * use. A pool stays out if a graph has had a block from it, if its owner has unmapped a segment, as one that
 * sleeps has, if its allocator cannot take one back now, or if other ranks may count on its segments. */
#ifndef WEIR_TORCH_YIELDING_H
#define WEIR_TORCH_YIELDING_H

#include "pool.h"

namespace weir_torch
{

/* Pools give way while this lives. */
class Yielding
{
public:
    /* asker is NULL for the compute pool. */
    Yielding(DeviceIndex device, const Pool *asker);
    ~Yielding();
    Yielding(const Yielding &) = delete;
    Yielding &operator=(const Yielding &) = delete;

    bool any() const { return !pools_.empty(); }

private:
    DeviceIndex device_;
    std::vector<std::shared_ptr<Pool>> pools_;
};

/* For a snapshot of one pool. */
void note_listed(DeviceIndex device, MempoolId_t id);

} // namespace weir_torch

/* Gives the adapter a way to ask whether the process is a rank of a job. It asks with no lock held. */
extern "C" __attribute__((visibility("default"))) void weir_torch_set_rank_test(bool (*is_rank)());

#endif
