# cython: boundscheck=False, wraparound=False, cdivision=True
"""The bridge to the C kernels: buffers in, GIL released.

Callers have checked the shapes. A function that returns False, or None for an array, met
values that are not finite or are too large or small for their float width.
"""

import os

from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check
from cpython.long cimport PyLong_CheckExact
from cpython.pystate cimport PyThreadState
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy

cnp.import_array()
tabulate_w_scores()


cdef extern from "Python.h":
    PyThreadState *PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState *) nogil


cdef extern from "numpy/arrayscalars.h":
    """
    #define is_numpy_float(x) PyArray_IsScalar(x, Floating)
    """
    bint is_numpy_float(object)


cdef enum:
    FIT_FIELDS = 11
    SMALL = 1 << 19  # values that one call may work through without a chance of Ctrl-C
    TINY = 1 << 12  # values that take less time than handing over the GIL

cdef target targets[MAX_TARGETS]
cdef int n_targets = supported_targets(targets)
cdef target active = targets[0]


def available_targets():
    return [targets[i].name.decode() for i in range(n_targets)]


def use_target(str name):
    global active
    names = available_targets()
    if name not in names:
        raise ValueError(f"LIBMR_TARGET is {name!r}, but this CPU runs only {names}")
    active = targets[<int>names.index(name)]


def kernel_target():
    """The kernels in use: ``"avx512"``, ``"avx2"``, ``"baseline"`` (SSE2) or ``"neon"``.

    The best that the CPU runs is chosen at import, unless ``LIBMR_TARGET`` names another.

    >>> libmr.kernel_target() in {"avx512", "avx2", "baseline", "neon"}
    True
    """
    return active.name.decode()


use_target(os.environ.get("LIBMR_TARGET") or kernel_target())


cdef inline void *buffer(cnp.ndarray array, int dtype) except NULL:
    if not (cnp.PyArray_ISCARRAY_RO(array) and (
            cnp.PyArray_TYPE(array) == dtype
            or cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), dtype))):
        raise TypeError(f"a kernel was given {array.dtype} with strides {(<object>array).strides}")
    return cnp.PyArray_DATA(array)


cdef inline int real_type(cnp.ndarray array) noexcept:
    return cnp.NPY_FLOAT if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT else cnp.NPY_DOUBLE


cdef inline const kernels *kernels_for(cnp.ndarray array) noexcept nogil:
    return active.f32 if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT else active.f64


cdef inline void *reals(cnp.ndarray array) except NULL:
    return buffer(array, real_type(array))


cdef inline double *doubles(cnp.ndarray array) except NULL:
    return <double *>buffer(array, cnp.NPY_DOUBLE)


cdef inline idx *indices(cnp.ndarray array) except NULL:
    return <idx *>buffer(array, cnp.NPY_INTP)


cdef inline cnp.ndarray empty(int dtype, cnp.npy_intp rows, cnp.npy_intp columns=-1):
    cdef cnp.npy_intp[2] shape = [rows, columns]
    return cnp.PyArray_EMPTY(1 if columns < 0 else 2, shape, dtype, 0)


cdef inline bint succeeded(outcome result) except -1:
    if result == NO_MEMORY:
        raise MemoryError("no memory is left for a kernel's working space")
    if result == NOT_A_PROBABILITY:
        raise ValueError("p holds a value outside [0, 1]; pass probabilities")
    return result == DONE


include "bridge/inputs.pxi"
include "bridge/labels.pxi"
include "bridge/fitting.pxi"
include "bridge/scoring.pxi"
include "bridge/rows.pxi"
include "bridge/openmax.pxi"
include "bridge/neighbors.pxi"
include "bridge/recognizer.pxi"
