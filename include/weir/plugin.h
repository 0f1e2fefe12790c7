/* Weir in the shapes that other code already calls. Unless it is given another, each works on the allocator
 * of weir_default, and so shares one heap with the framework adapters. */
#ifndef WEIR_PLUGIN_H
#define WEIR_PLUGIN_H

#include <weir/status.h>
#include <weir/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* cudaMallocAsync and cudaFreeAsync, but for the type of the status. The device is the stream's; for a
 * default stream it is that of the thread's current context, or else 0. A capturing stream is refused. */
weir_status weir_malloc_async(void **pointer, size_t size, weir_stream stream);
weir_status weir_free_async(void *pointer, weir_stream stream);

/* The device that those two would use. */
weir_status weir_stream_device(weir_allocator *allocator, weir_stream stream, int *device);

/* For torch.cuda.memory.CUDAPluggableAllocator. PyTorch does not look for NULL, so in a process that has
 * libstdc++ a failed allocation throws std::runtime_error. PyTorch drops record_stream unless the third is
 * given to set_record_stream_fn. */
void *weir_torch_malloc(size_t size, int device, weir_stream stream);
void weir_torch_free(void *pointer, size_t size, int device, weir_stream stream);
void weir_torch_record_stream(void *pointer, weir_stream stream);

/* For cupy.cuda.CFunctionAllocator, whose parameter is a weir_allocator or 0. They name no stream, so the
 * blocks are those of weir_alloc_any_stream. A failed allocation gives NULL, with a warning. */
void *weir_cupy_malloc(void *allocator, size_t size, int device);
void weir_cupy_free(void *allocator, void *pointer, int device);

#ifdef __cplusplus
}
#endif
#endif
