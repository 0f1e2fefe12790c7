#include "pool.h"

#include <stdatomic.h>

#include <weir/memory.h>

enum {
    MOST_DEVICES = 4096
};

struct account {
    atomic_bool open;
    atomic_size_t used;
};

/* Follows the base class's fields, which a program can assign to. */
struct block {
    void *pointer;
    size_t size;
    int device;
};

static struct bindings cupy;
static PyObject *block_class;
static struct account accounts[MOST_DEVICES];
static atomic_bool bypassed;

static struct block *block_of(PyObject *memory)
{
    return (struct block *)((char *)memory + cupy.base_size);
}

static size_t rounded(size_t size)
{
    return (size + WEIR_ALIGNMENT - 1) / WEIR_ALIGNMENT * WEIR_ALIGNMENT;
}

static weir_status allocate_block(struct block *block, weir_stream stream)
{
    if (weir_try_alloc(cupy.allocator, block->device, block->size, stream, &block->pointer))
        return WEIR_OK;
    PyThreadState *thread = PyEval_SaveThread();
    weir_status status = weir_alloc(cupy.allocator, block->device, block->size, stream, &block->pointer);
    PyEval_RestoreThread(thread);
    return status;
}

static void free_block(struct block block)
{
    accounts[block.device].used -= rounded(block.size);
    if (weir_try_free_unjoined(cupy.allocator, block.device, block.pointer))
        return;
    PyThreadState *thread = PyEval_SaveThread();
    weir_status status = weir_free_unjoined(cupy.allocator, block.pointer);
    PyEval_RestoreThread(thread);
    if (status != WEIR_OK)
        PySys_FormatStderr("weir: cannot free a CuPy array: %s\n", weir_last_error());
}

/* This is __del__ too, so it may run twice. */
static void finalize(PyObject *memory)
{
    struct block block = *block_of(memory);
    block_of(memory)->pointer = NULL;
    if (block.pointer)
        free_block(block);
}

static bool set_number(PyObject *object, PyObject *name, ssize_t value)
{
    PyObject *number = PyLong_FromSsize_t(value);
    bool done = number && PyObject_SetAttr(object, name, number) == 0;
    Py_DecRef(number);
    return done;
}

static PyObject *point_at(PyObject *memory)
{
    const struct block *block = block_of(memory);
    if (!set_number(memory, cupy.ptr_name, (ssize_t)block->pointer) ||
        !set_number(memory, cupy.size_name, (ssize_t)block->size) ||
        !set_number(memory, cupy.device_id_name, block->device))
        return NULL;
    PyObject *offset = PyLong_FromSsize_t(0);
    PyObject *pointer =
        offset ? PyObject_CallFunctionObjArgs(cupy.pointer_class, memory, offset, NULL) : NULL;
    Py_DecRef(offset);
    return pointer;
}

/* Frees the block if it fails. */
static PyObject *wrap(struct block block)
{
    PyObject *memory = PyObject_CallNoArgs(block_class);
    if (!memory) {
        free_block(block);
        return NULL;
    }
    *block_of(memory) = block;
    PyObject *pointer = point_at(memory);
    Py_DecRef(memory);
    return pointer;
}

static bool ask(PyObject *method, size_t *bytes)
{
    PyObject *answer = PyObject_CallNoArgs(method);
    *bytes = answer ? PyLong_AsSize_t(answer) : SIZE_MAX;
    Py_DecRef(answer);
    return *bytes != SIZE_MAX || !PyErr_Occurred();
}

/* What the device's limit leaves to the heap's blocks. */
static bool find_allowance(size_t *allowance)
{
    size_t limit, own = 0;
    if (!ask(cupy.own_limit, &limit) || (limit && !ask(cupy.own_used_bytes, &own)))
        return false;
    *allowance = limit ? limit - (own < limit ? own : limit) : SIZE_MAX;
    return true;
}

static bool is_known(int device)
{
    return device >= 0 && device < MOST_DEVICES;
}

/* The bytes are counted first, so that two threads cannot both take the last of the limit. */
static int take(struct block *block, weir_stream stream, size_t allowance)
{
    struct account *account = &accounts[block->device];
    size_t size = rounded(block->size);
    if (!account->open)
        return DEVICE_CLOSED;
    size_t used = atomic_fetch_add(&account->used, size) + size;
    int obstacle = used > allowance ? OVER_LIMIT : (int)allocate_block(block, stream);
    if (obstacle)
        account->used -= size;
    return obstacle;
}

/* Gives NULL with either an exception or an obstacle. */
static PyObject *attempt(PyObject *size, int *obstacle)
{
    size_t allowance;
    ssize_t bytes = PyNumber_AsSsize_t(size, NULL);
    if (bytes == -1 && PyErr_Occurred())
        return NULL;
    if (bytes <= 0 || bypassed)
        return PyObject_CallFunctionObjArgs(cupy.own_malloc, size, NULL);
    struct block block = {.size = (size_t)bytes, .device = cupy.current_device(0)};
    if (!is_known(block.device))
        return PyErr_Occurred() ? NULL : PyObject_CallFunctionObjArgs(cupy.own_malloc, size, NULL);
    weir_stream stream = (weir_stream)cupy.current_stream();
    if (PyErr_Occurred() || !find_allowance(&allowance))
        return NULL;
    *obstacle = take(&block, stream, allowance);
    return *obstacle ? NULL : wrap(block);
}

PyObject *weir_cupy_pool_attempt(PyObject *size)
{
    int obstacle = 0;
    PyObject *pointer = attempt(size, &obstacle);
    return obstacle ? PyLong_FromSsize_t(obstacle) : pointer;
}

static PyObject *recover(PyObject *size, int obstacle)
{
    PyObject *reason = PyLong_FromSsize_t(obstacle);
    PyObject *pointer = reason ? PyObject_CallFunctionObjArgs(cupy.recover, size, reason, NULL) : NULL;
    Py_DecRef(reason);
    return pointer;
}

static bool is_only_a_size(ssize_t count, PyObject *keywords)
{
    ssize_t named = keywords ? PyTuple_Size(keywords) : 0;
    return count + named == 1 &&
           (!named || PyUnicode_CompareWithASCIIString(PyTuple_GetItem(keywords, 0), "size") == 0);
}

static PyObject *pool_malloc(PyObject *pool, PyObject *const *arguments, ssize_t count, PyObject *keywords)
{
    int obstacle = 0;
    (void)pool;
    if (!is_only_a_size(count, keywords))
        return PyErr_Format(PyExc_TypeError, "malloc() takes exactly one argument, size");
    PyObject *pointer = attempt(arguments[0], &obstacle);
    return obstacle ? recover(arguments[0], obstacle) : pointer;
}

PyObject *weir_cupy_pool_start(const struct bindings *bindings, PyObject *pool)
{
    static PyMethodDef method = {"malloc", pool_malloc, METH_FASTCALL | METH_KEYWORDS,
                                 "malloc($self, size)\n--\n\nAllocates from Weir, on the current stream."};
    PyType_Slot slots[] = {{Py_tp_finalize, finalize}, {0}};
    PyType_Spec specification = {.name = "weir.cupy.Memory",
                                 .basic_size = (int)(bindings->base_size + sizeof(struct block)),
                                 .slots = slots};
    cupy = *bindings;
    block_class = PyType_FromSpecWithBases(&specification, cupy.base_class);
    return block_class ? PyCFunction_NewEx(&method, pool, NULL) : NULL;
}

void weir_cupy_pool_open_device(int device)
{
    if (is_known(device))
        accounts[device].open = true;
}

void weir_cupy_pool_bypass(void)
{
    bypassed = true;
}

size_t weir_cupy_pool_used_bytes(int device)
{
    return is_known(device) ? accounts[device].used : 0;
}
