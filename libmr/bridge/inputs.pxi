# Short ways from lists and arrays to the buffers that kernels take.

cimport cython


cdef bint is_small_and_plain(object x) noexcept:
    return (
        cnp.PyArray_CheckExact(x)
        and cnp.PyArray_ISCARRAY_RO(x)
        and cnp.PyArray_TYPE(x) in (cnp.NPY_DOUBLE, cnp.NPY_FLOAT)
        and cnp.PyArray_SIZE(x) <= SMALL
    )


@cython.boundscheck(True)  # without the GIL, another thread may change the list
cdef bint read_floats(list items, double *out, idx n, bint any_width) except -1:
    cdef idx i
    if len(items) != n:
        return False
    for i in range(n):
        item = items[i]
        if PyFloat_Check(item):
            out[i] = PyFloat_AS_DOUBLE(item)
        elif any_width and is_numpy_float(item) and type(item).__module__ == "numpy":
            out[i] = item
        else:
            return False
    return True


@cython.boundscheck(True)
cpdef cnp.ndarray array_of_floats(object values, bint any_width=False):
    """A list, or list of lists, of floats, ten times faster than NumPy reads it; else None."""
    if type(values) is not list:
        return None
    cdef list items = <list>values
    cdef idx i, n = len(items)
    if n == 0 or type(items[0]) is not list:
        row = empty(cnp.NPY_DOUBLE, n)
        return row if read_floats(items, doubles(row), n, any_width) else None
    cdef idx width = len(items[0])
    if n * width > 1 << 32:  # perhaps one long list among short ones
        return None
    rows = empty(cnp.NPY_DOUBLE, n, width)
    cdef double *out = doubles(rows)
    for i in range(n):
        item = items[i]
        if type(item) is not list or not read_floats(item, out + i * width, width, False):
            return None
    return rows


cpdef cnp.ndarray widen_halves(cnp.ndarray array):
    cdef cnp.ndarray halves = cnp.PyArray_FROM_OTF(array, cnp.NPY_FLOAT16, cnp.NPY_ARRAY_IN_ARRAY)
    cdef cnp.ndarray wide = cnp.PyArray_EMPTY(halves.ndim, halves.shape, cnp.NPY_FLOAT, 0)
    with nogil:
        active.f32.widen_halves(
            <uint16_t *>cnp.PyArray_DATA(halves), cnp.PyArray_SIZE(halves),
            <float *>cnp.PyArray_DATA(wide))
    return wide


cdef object as_small_and_plain(x):
    """A small list or array of real numbers as the kernels take it; else None."""
    if type(x) is list:
        return array_of_floats(x) if len(x) <= TINY else None
    if not cnp.PyArray_CheckExact(x) or cnp.PyArray_SIZE(x) > SMALL:
        return None
    if is_small_and_plain(x):
        return x
    cdef int dtype = cnp.PyArray_TYPE(x)
    if dtype > cnp.NPY_DOUBLE and (dtype != cnp.NPY_FLOAT16 or cnp.PyArray_SIZE(x) > TINY):
        return None
    return cnp.PyArray_FROM_OTF(x, real_type(x), cnp.NPY_ARRAY_IN_ARRAY)
