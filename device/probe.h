/* What this machine's CUDA driver, GPUs and NCCL offer, as plain facts with no verdict.
 *
 * Attributes are read without a context. Each device is then opened in turn to create and release one handle
 * of each type that it advertises, and the first that opens is given one ncclMemAlloc. NCCL may log that
 * call, as its variables say. No communicator is made. A part that fails is recorded, and the rest goes on.
 * Nothing here keeps state. */
#ifndef WEIR_DEVICE_PROBE_H
#define WEIR_DEVICE_PROBE_H

#include <weir/types.h>

#include "base/error.h"

enum {
    PROBE_MOST_DEVICES = 64
};

enum trial_outcome {
    TRIAL_NOT_MADE,
    TRIAL_WORKED,
    TRIAL_REFUSED,
    TRIAL_INCONCLUSIVE /* it failed, perhaps only because the device was full */
};

struct trial {
    enum trial_outcome outcome;
    char error[WEIR_ERROR_TEXT_SIZE / 2];
};

struct probe_handle_type {
    bool advertised;
    struct trial creation;
};

struct probe_device {
    char name[256];
    char error[WEIR_ERROR_TEXT_SIZE / 2]; /* why it is not fully described; empty if it is */
    size_t total_bytes;
    int capability_major, capability_minor;
    bool virtual_memory, multicast, rdma, rdma_with_virtual_memory, dma_buf;
    struct probe_handle_type posix_fd, fabric;
    size_t least_granularity, granularity, multicast_granularity; /* 0 where there is none */
    uint64_t peers; /* a bit for each device that it can access */
};

struct probe_library {
    int version;                      /* CUDA's or NCCL's code; 0 if not known */
    char error[WEIR_ERROR_TEXT_SIZE]; /* why Weir cannot use it; empty if it can */
};

/* An ncclMemAlloc of one granule. */
struct probe_segment {
    struct trial trial;
    bool plain; /* it fell back to cudaMalloc */
    size_t asked, given;
};

struct probe {
    struct probe_library driver, nccl;
    char nccl_path[4096];
    bool context_fence;
    bool shim; /* it is in the path, and sees every capture */
    struct probe_segment segment;
    int device_count; /* the first PROBE_MOST_DEVICES, if there are more */
    struct probe_device devices[PROBE_MOST_DEVICES];
};

/* The paths are as for weir_driver_open. */
void weir_probe(const char *cuda_path, const char *nccl_path, struct probe *probe);

#endif
