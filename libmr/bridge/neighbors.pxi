# Reductions over blocks of pairs.

def unit_rows(cnp.ndarray vectors, idx padding, idx zero_column):
    cdef idx n = vectors.shape[0], width = vectors.shape[1]
    units = empty(real_type(vectors), n, width + padding)
    cdef const void *rows = reals(vectors)
    cdef void *out = reals(units)
    with nogil:
        result = kernels_for(vectors).unit_rows(
            rows, n, width, width + padding, width + zero_column, out)
    return units if succeeded(result) else None


def product_operand(cnp.ndarray vectors, cnp.ndarray center, double shrink):
    cdef idx n = vectors.shape[0], width = vectors.shape[1]
    operand = empty(cnp.NPY_FLOAT, n, width + 2)
    cdef const void *rows = reals(vectors)
    cdef const void *middle = buffer(center, real_type(vectors))
    cdef float *out = <float *>reals(operand)
    with nogil:
        kernels_for(vectors).product_operand(rows, n, width, middle, shrink, out)
    return operand


cdef pairs describe_pairs(block) except *:
    cdef cnp.ndarray queries = block.queries, rows = block.rows
    return pairs(
        queries.shape[0], rows.shape[0], rows.shape[1], buffer(queries, real_type(rows)),
        reals(rows), real_type(rows) == cnp.NPY_DOUBLE,
        <float *>buffer(block.closeness, cnp.NPY_FLOAT),
        <float *>buffer(block.operand, cnp.NPY_FLOAT), block.slack)


def nearest(block, idx k):
    cdef pairs p = describe_pairs(block)
    squared_distances = empty(cnp.NPY_DOUBLE, p.n_queries, k)
    cdef double *out = doubles(squared_distances)
    with nogil:
        result = active.f32.nearest(&p, k, out)
    succeeded(result)
    return squared_distances


cdef shortlists describe_shortlists(lists) except *:
    return shortlists(
        lists.rows.shape[1], <float *>buffer(lists.floors, cnp.NPY_FLOAT),
        <int32_t *>buffer(lists.counts, cnp.NPY_INT32),
        <float *>buffer(lists.closeness, cnp.NPY_FLOAT),
        <int32_t *>buffer(lists.rows, cnp.NPY_INT32))


def offer_pairs(lists, cnp.ndarray tile, idx top, idx left, cnp.ndarray rivals_from):
    cdef shortlists s = describe_shortlists(lists)
    cdef const float *closeness = <float *>buffer(tile, cnp.NPY_FLOAT)
    cdef const idx *starts = indices(rivals_from)
    with nogil:
        active.f32.offer_pairs(&s, closeness, top, tile.shape[0], left, tile.shape[1], starts)


def nearest_shortlisted(block, lists, idx first, idx k):
    cdef pairs p = describe_pairs(block)
    cdef shortlists s = describe_shortlists(lists)
    squared_distances = empty(cnp.NPY_DOUBLE, p.n_queries, k)
    cdef double *out = doubles(squared_distances)
    with nogil:
        result = active.f32.nearest_shortlisted(&p, &s, first, k, out)
    succeeded(result)
    return squared_distances


def class_hazards(block, cnp.ndarray starts, cnp.ndarray exact, cnp.ndarray rough, bint squared):
    cdef pairs p = describe_pairs(block)
    cdef margins m = margins(
        starts.shape[0] - 1, indices(starts), doubles(exact),
        <float *>buffer(rough, cnp.NPY_FLOAT), squared)
    hazards = empty(cnp.NPY_DOUBLE, p.n_queries, m.classes)
    winners = empty(cnp.NPY_INTP, p.n_queries, m.classes)
    cdef double *out = doubles(hazards)
    cdef idx *rows = indices(winners)
    with nogil:
        result = active.f32.class_hazards(&p, &m, out, rows)
    succeeded(result)
    return hazards, winners


def within(block, cnp.ndarray squared_radii):
    cdef pairs p = describe_pairs(block)
    cdef cnp.ndarray bits = empty(cnp.NPY_UINT8, p.n_queries, (p.n_rows + 7) // 8)
    cdef const double *radii = doubles(squared_radii)
    cnp.PyArray_FILLWBYTE(bits, 0)
    with nogil:
        active.f32.within(&p, radii, <uint8_t *>cnp.PyArray_DATA(bits))
    return bits
