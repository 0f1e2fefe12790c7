/* Weir spells out what older headers lack. Where the installed ones have it, the two must agree, or this file
 * does not compile. */
#include <stddef.h>

#include "device/cuda_api.h"
#include "device/nccl_api.h"

#define SAME_VALUE(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #ours " is " #theirs)
#define SAME_TYPE(ours, theirs)                                                                              \
    _Static_assert(__builtin_types_compatible_p(__typeof__(ours), __typeof__(theirs)), #ours " is " #theirs)
#define SAME_FIELD(ours, theirs)                                                                             \
    SAME_VALUE(offsetof(struct multicast_properties, ours), offsetof(CUmulticastObjectProp, theirs))

#if CUDA_VERSION >= 12050
SAME_VALUE(ATTRIBUTE_FABRIC_SUPPORTED, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED);
SAME_VALUE(ATTRIBUTE_MULTICAST_SUPPORTED, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED);
SAME_VALUE(HANDLE_TYPE_FABRIC, CU_MEM_HANDLE_TYPE_FABRIC);
SAME_VALUE(MULTICAST_GRANULARITY_RECOMMENDED, CU_MULTICAST_GRANULARITY_RECOMMENDED);
SAME_VALUE(sizeof(struct multicast_properties), sizeof(CUmulticastObjectProp));
SAME_FIELD(devices, numDevices);
SAME_FIELD(size, size);
SAME_FIELD(handle_types, handleTypes);
SAME_FIELD(flags, flags);
SAME_TYPE(((struct cuda_api *)0)->CtxRecordEvent, PFN_cuCtxRecordEvent_v12050);
SAME_TYPE(((struct cuda_api *)0)->StreamGetGreenCtx, PFN_cuStreamGetGreenCtx_v12040);
#endif

#define SAME_AS_NCCL(name) SAME_TYPE(((struct nccl_api *)0)->name, &nccl##name)
SAME_AS_NCCL(GetErrorString);
SAME_AS_NCCL(GetLastError);
SAME_AS_NCCL(MemAlloc);
SAME_AS_NCCL(MemFree);
SAME_AS_NCCL(CommRegister);
SAME_AS_NCCL(CommDeregister);
SAME_AS_NCCL(CommCuDevice);
SAME_AS_NCCL(CommGetAsyncError);

#ifdef NCCL_WIN_COLL_SYMMETRIC
SAME_VALUE(WINDOW_SYMMETRIC, NCCL_WIN_COLL_SYMMETRIC);
SAME_VALUE(sizeof(void *), sizeof(ncclWindow_t));
#endif
