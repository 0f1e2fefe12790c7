/* The part of Python's stable ABI, as of 3.10, that the adapter calls. With it Weir builds without Python's
 * headers. Objects stay opaque, so nothing depends on how a release lays them out. */
#ifndef WEIR_PYTHON_CUPY_STABLE_ABI_H
#define WEIR_PYTHON_CUPY_STABLE_ABI_H

#include <sys/types.h>

typedef struct PyObject PyObject;
typedef struct PyThreadState PyThreadState;

enum {
    METH_KEYWORDS = 0x2,
    METH_FASTCALL = 0x80,
    Py_tp_finalize = 80
};

typedef struct {
    const char *name;
    PyObject *(*function)(PyObject *self, PyObject *const *arguments, ssize_t count, PyObject *keywords);
    int flags;
    const char *doc;
} PyMethodDef;

typedef struct {
    int slot;
    void *function;
} PyType_Slot;

typedef struct {
    const char *name;
    int basic_size, item_size;
    unsigned flags;
    PyType_Slot *slots;
} PyType_Spec;

extern PyObject *PyExc_TypeError;

void Py_DecRef(PyObject *object); /* accepts NULL */
PyObject *PyCFunction_NewEx(PyMethodDef *definition, PyObject *self, PyObject *module);
PyObject *PyErr_Format(PyObject *type, const char *format, ...);
PyObject *PyErr_Occurred(void);
void PyEval_RestoreThread(PyThreadState *thread);
PyThreadState *PyEval_SaveThread(void);
size_t PyLong_AsSize_t(PyObject *number);
PyObject *PyLong_FromSsize_t(ssize_t value);
ssize_t PyNumber_AsSsize_t(PyObject *number, PyObject *overflow_error); /* with NULL, it clamps */
PyObject *PyObject_CallFunctionObjArgs(PyObject *callable, ...);
PyObject *PyObject_CallNoArgs(PyObject *callable);
int PyObject_SetAttr(PyObject *object, PyObject *name, PyObject *value);
void PySys_FormatStderr(const char *format, ...); /* keeps a pending exception */
PyObject *PyTuple_GetItem(PyObject *tuple, ssize_t index);
ssize_t PyTuple_Size(PyObject *tuple);
PyObject *PyType_FromSpecWithBases(PyType_Spec *specification, PyObject *bases);
int PyUnicode_CompareWithASCIIString(PyObject *text, const char *other);

#endif
