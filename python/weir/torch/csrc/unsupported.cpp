/* The parts of PyTorch's interface that Weir lacks. Each raises NotImplementedError. */
#include "allocator.h"

namespace weir_torch
{
namespace
{

constexpr const char *pools = "CUDA graphs and private memory pools";
constexpr const char *sharing = "CUDA tensors shared between processes";
constexpr const char *history = "Memory history and snapshots";

} // namespace

void unsupported(const char *feature)
{
    C10_THROW_ERROR(NotImplementedError,
                    c10::str(feature, " are not supported by Weir yet. Set WEIR_DISABLE=1 to run this "
                                      "program on PyTorch's own allocator."));
}

void Allocator::enable(bool caching_on)
{
    if (!caching_on)
        unsupported("Uncached allocations");
}

void Allocator::recordHistory(bool enabled, caching::CreateContextFn, size_t, caching::RecordContext, bool,
                              const std::vector<std::string> &)
{
    if (enabled)
        unsupported(history);
}

void Allocator::setUserMetadata(const std::string &metadata)
{
    if (!metadata.empty())
        unsupported(history);
}

caching::SnapshotInfo Allocator::snapshot(MempoolId_t, bool)
{
    unsupported(history);
}

std::vector<caching::StreamSegmentSize> Allocator::getExpandableSegmentSizes(DeviceIndex)
{
    unsupported("Expandable segment sizes");
}

void Allocator::attachOutOfMemoryObserver(caching::OutOfMemoryObserver)
{
    unsupported("Out-of-memory observers");
}

void Allocator::attachAllocatorTraceTracker(caching::AllocatorTraceTracker)
{
    unsupported("Allocator trace trackers, which register segments with NCCL,");
}

void Allocator::beginAllocateToPool(DeviceIndex, MempoolId_t, std::function<bool(cudaStream_t)>)
{
    unsupported(pools);
}

void Allocator::endAllocateToPool(DeviceIndex, MempoolId_t)
{
    unsupported(pools);
}

void Allocator::releasePool(DeviceIndex, MempoolId_t)
{
    unsupported(pools);
}

int Allocator::getPoolUseCount(DeviceIndex, MempoolId_t)
{
    unsupported(pools);
}

void Allocator::createOrIncrefPool(DeviceIndex, MempoolId_t, std::shared_ptr<CUDAAllocator>)
{
    unsupported(pools);
}

void Allocator::setUseOnOOM(DeviceIndex, MempoolId_t, bool)
{
    unsupported(pools);
}

void Allocator::setNoSplit(DeviceIndex, MempoolId_t)
{
    unsupported(pools);
}

bool Allocator::checkPoolLiveAllocations(DeviceIndex, MempoolId_t, const std::unordered_set<void *> &)
{
    unsupported(pools);
}

std::shared_ptr<caching::AllocatorState> Allocator::getCheckpointState(DeviceIndex, MempoolId_t)
{
    unsupported(pools);
}

caching::CheckpointDelta Allocator::setCheckpointPoolState(DeviceIndex,
                                                           std::shared_ptr<caching::AllocatorState>)
{
    unsupported(pools);
}

void *Allocator::getBaseAllocation(void *, size_t *)
{
    unsupported(sharing);
}

caching::ShareableHandle Allocator::shareIpcHandle(void *)
{
    unsupported(sharing);
}

std::shared_ptr<void> Allocator::getIpcDevPtr(std::string)
{
    unsupported(sharing);
}

void Allocator::enablePeerAccess(DeviceIndex, DeviceIndex)
{
    unsupported("Direct accesses from one device to another's memory");
}

} // namespace weir_torch
