/* CuPy's allocations and frees, with no bytecode: the half of weir.cupy's pool that every array goes through.
 *
 * A block is an instance of a subclass of cupy.cuda.BaseMemory, whose finaliser frees it. The collector does
 * not track these, so a block in a cycle goes only with its last reference, after the cycle's finalisers.
 *
 * Every function is called with Python's lock held. It is let go round any call that may wait, and only then,
 * since beside a busy thread getting it back takes a whole time slice. weir/cupy/_native.py declares all of
 * this again, for ctypes. */
#ifndef WEIR_PYTHON_CUPY_POOL_H
#define WEIR_PYTHON_CUPY_POOL_H

#include <weir/types.h>

#include "stable_abi.h"

/* Why a request was not served, where no weir_status says so. */
enum {
    DEVICE_CLOSED = -1,
    OVER_LIMIT = -2
};

/* The caller keeps the objects alive for the rest of the process. */
struct bindings {
    weir_allocator *allocator;
    int (*current_device)(int skip_dispatch); /* CuPy's own; either may set an exception */
    intptr_t (*current_stream)(void);
    size_t base_size;                                  /* of an instance of base_class */
    PyObject *base_class, *pointer_class;              /* BaseMemory and MemoryPointer */
    PyObject *ptr_name, *size_name, *device_id_name;   /* of base_class's attributes */
    PyObject *own_malloc, *own_used_bytes, *own_limit; /* methods of CuPy's own pool */
    PyObject *recover; /* takes a size and what attempt gave for it, and stands for malloc */
};

/* Called once. Gives malloc, as a built-in method of pool. */
PyObject *weir_cupy_pool_start(const struct bindings *bindings, PyObject *pool);

/* Gives a MemoryPointer on the current device and stream, or else the reason as an int. */
PyObject *weir_cupy_pool_attempt(PyObject *size);

/* The first lets the heap serve a device. The second leaves all devices to CuPy's own pool. */
void weir_cupy_pool_open_device(int device);
void weir_cupy_pool_bypass(void);

/* The rounded bytes of a device's blocks, and of those being allocated. */
size_t weir_cupy_pool_used_bytes(int device);

#endif
