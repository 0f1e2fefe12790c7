/* A libcuda.so.1 for the shim to stand before: the fake of tests/device, with captures and graphs, and with
 * functions exported as the real driver exports them. Handles are reused at once, as there. */
#ifndef WEIR_TESTS_SHIM_FAKE_DRIVER_H
#define WEIR_TESTS_SHIM_FAKE_DRIVER_H

#include "shim/driver.h"
#include "shim/node_parameters.h"

struct fake_stream {
    int device, status;
    bool ends_fail; /* and leave it capturing, as on the wrong thread */
    handle graph;
};

enum {
    FAKE_CAPTURING = 1,
    FAKE_INVALIDATED = 2,
    FAKE_FAILURE = 901,
    FAKE_RANGE_SIZE = 77
};

struct fake_ipc_handle {
    char bytes[64];
};

struct fake_page {
    int type, handle_types, location_type, device;
    char rest[16];
};

struct fake_driver {
    int refusals; /* how many more allocations run out of memory */
    int allocations;
    void (*in_begin)(void), (*in_end)(void), (*after_destroy)(void);
};

struct fake_driver *fake_driver(void);

result cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status);
result cuStreamBeginCapture_v2(handle stream, int mode);
result cuStreamBeginCapture_v2_ptsz(handle stream, int mode);
result cuStreamBeginCapture_v9(handle stream, long a, long b, long c, long d, long e, long f, long sum);
result cuStreamBeginCaptureToGraph(handle stream, handle graph, const handle *nodes, const void *edges,
                                   size_t count, int mode);
result cuStreamEndCapture(handle stream, handle *graph);
result cuStreamEndCapture_ptsz(handle stream, handle *graph);
result cuStreamDestroy_v2(handle stream);
result cuDevicePrimaryCtxReset_v2(int device);
result cuDevicePrimaryCtxRelease_v2(int device);
result cuGraphCreate(handle *graph, unsigned flags);
result cuGraphClone(handle *clone, handle graph);
result cuGraphDestroy(handle graph);
result cuGraphAddChildGraphNode(handle *node, handle graph, const handle *after, size_t count, handle child);
result cuGraphAddNode_v2(handle *node, handle graph, const handle *after, const void *edges, size_t count,
                         struct node_parameters *values);
result cuGraphInstantiateWithFlags(handle *executable, handle graph, unsigned long long flags);
result cuGraphExecUpdate_v2(handle executable, handle graph, void *verdict);
result cuGraphExecKernelNodeSetParams_v2(handle executable, handle node, const void *values);
result cuGraphExecDestroy(handle executable);
result cuMemAlloc_v2(uint64_t *address, size_t size);
result cuMemCreate(uint64_t *made, size_t size, const struct fake_page *page, unsigned long long flags);
result cuIpcGetMemHandle(struct fake_ipc_handle *shared, uint64_t address);
result cuIpcOpenMemHandle_v2(uint64_t *address, struct fake_ipc_handle shared, unsigned flags);
result cuIpcCloseMemHandle(uint64_t address);
result cuMemGetAddressRange_v2(uint64_t *start, size_t *size, uint64_t address);
result cuPointerGetAttributes(unsigned count, int *attributes, void **values, uint64_t address);

#endif
