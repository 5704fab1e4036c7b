# A hash table that numbers labels.

def number_items(cnp.ndarray items):
    """Numbers a row's distinct items, compared as bytes, in the order in which they first occur.

    Returns each item's number and each number's first place. NumPy would sort all the items.
    """
    cdef cnp.ndarray row = cnp.PyArray_FROM_OF(items, cnp.NPY_ARRAY_C_CONTIGUOUS)
    cdef const char *data = <char *>cnp.PyArray_DATA(row)
    cdef idx n = row.shape[0], size = cnp.PyArray_ITEMSIZE(row), count = 0, done = 0, i
    codes, firsts = empty(cnp.NPY_INTP, n), empty(cnp.NPY_INTP, n)
    cdef idx *code = indices(codes)
    cdef idx *first = indices(firsts)
    cdef idx *slots
    cdef int bits = 5
    while done < n:
        bits += 3
        table = cnp.PyArray_ZEROS(1, [<cnp.npy_intp>1 << bits], cnp.NPY_INTP, 0)
        slots = indices(table)
        with nogil:
            for i in range(count):
                find_slot(slots, bits, data, size, first, first[i])[0] = i + 1
            while done < n and count < <idx>1 << (bits - 2):
                # A constant size gives the usual labels a copy with no loops over bytes.
                slot = (find_slot(slots, bits, data, 8, first, done) if size == 8
                        else find_slot(slots, bits, data, size, first, done))
                if slot[0] == 0:
                    first[count] = done
                    count += 1
                    slot[0] = count
                code[done] = slot[0] - 1
                done += 1
    return codes, firsts[:count]


cdef inline uint64_t word_at(const char *item, idx size) noexcept nogil:
    cdef uint64_t word = 0
    cdef idx i
    if size >= 8:
        memcpy(&word, item, 8)
        return word
    for i in range(size):
        word = word << 8 | <unsigned char>item[i]
    return word


cdef inline idx *find_slot(idx *slots, int bits, const char *data, idx size, const idx *first,
                           idx place) noexcept nogil:
    """Open addressing. A slot holds 0, or an item's number plus 1."""
    cdef const char *item = data + place * size
    cdef const char *other
    cdef uint64_t hashed = 0
    cdef idx at
    for at in range(0, size, 8):
        hashed = (hashed ^ hashed >> 32 ^ word_at(item + at, size - at)) * 0x9E3779B97F4A7C15ULL
    at = hashed >> (64 - bits)
    while slots[at]:
        other = data + first[slots[at] - 1] * size
        if (word_at(item, size) == word_at(other, size) if size <= 8
                else memcmp(item, other, size) == 0):
            break
        at = (at + 1) & ((<idx>1 << bits) - 1)
    return slots + at


def count_codes(cnp.ndarray codes, idx classes):
    """How often each code under ``classes`` occurs, several times faster than bincount."""
    counts = cnp.PyArray_ZEROS(1, [<cnp.npy_intp>classes + 1], cnp.NPY_INTP, 0)
    cdef const idx *code = indices(codes)
    cdef idx *count = indices(counts)
    cdef idx i
    with nogil:
        for i in range(codes.shape[0]):
            count[min(<size_t>code[i], <size_t>classes)] += 1
    return counts[:classes]
