# The rows of MetaRecognizer and EmbeddingRecognizer.

def to_points(cnp.ndarray features, cnp.ndarray columns, cnp.ndarray center):
    cdef idx n = features.shape[0], width = features.shape[1]
    cdef int dtype = real_type(features)
    points, lengths = empty(dtype, n, width + 1), empty(dtype, n)
    cdef const void *rows = reals(features)
    cdef const void *table = buffer(columns, dtype)
    cdef const void *middle = buffer(center, dtype)
    cdef void *out = reals(points)
    cdef void *out_lengths = reals(lengths)
    with nogil:
        kernels_for(features).to_points(rows, n, width, table, middle, out, out_lengths)
    return points, lengths


def to_summaries(cnp.ndarray logits, cnp.ndarray lengths):
    summaries = empty(real_type(logits), logits.shape[0], 3)
    cdef const void *rows = reals(logits)
    cdef const void *sizes = buffer(lengths, real_type(logits))
    cdef void *out = reals(summaries)
    with nogil:
        kernels_for(logits).to_summaries(rows, logits.shape[0], logits.shape[1], sizes, out)
    return summaries


cdef row_groups describe_groups(tables, str prefix, int dtype) except *:
    return row_groups(
        <uint16_t *>buffer(tables[prefix + "rows"], cnp.NPY_FLOAT16),
        buffer(tables[prefix + "keys"], dtype),
        indices(tables[prefix + "starts"]), indices(tables[prefix + "sizes"]),
        tables[prefix + "ridge"])


cdef class Recognizer:
    """A model's tables in one float width. It keeps them alive."""

    cdef recognizer model
    cdef dict tables
    cdef int dtype

    def __cinit__(self, tables):
        cdef recognizer *m = &self.model
        self.tables, self.dtype = dict(tables), real_type(tables["means"])
        m.classes, m.width = tables["means"].shape
        m.projected, m.kinds = tables["projection"].shape[1], len(tables["fusion"])
        m.candidates, m.reads_logits = tables["candidates"], tables["reads_logits"]
        m.known = describe_groups(tables, "", self.dtype)
        m.most_searched = tables["sizes"].max()
        if "example_rows" in tables:
            m.examples = describe_groups(tables, "example_", self.dtype)
            m.most_searched = max(m.most_searched, tables["example_sizes"][0])
        m.means = buffer(tables["means"], self.dtype)
        m.white_means = buffer(tables["white_means"], self.dtype)
        m.mean_lengths = doubles(tables["mean_lengths"])
        m.size_offsets = doubles(tables["size_offsets"])
        m.size_costs = doubles(tables["size_costs"])
        m.fusion = <fusion *>doubles(tables["fusion"])
        m.gain, m.spread, m.height = tables["gain"], tables["spread"], tables["height"]
        m.softening, m.least_distance = tables["softening"], tables["least_distance"]
        m.direction_weight, m.stray_share = tables["direction_weight"], tables["stray_share"]

    def recognize(self, cnp.ndarray points, cnp.ndarray projections, cnp.ndarray corrections,
                  cnp.ndarray summaries):
        """The best classes, scores, evidence, candidate classes and their costs."""
        cdef idx n = points.shape[0]
        cdef query_block given = query_block(
            n, buffer(points, self.dtype), buffer(projections, self.dtype),
            buffer(corrections, self.dtype), NULL)
        if summaries is not None:
            given.summaries = buffer(summaries, self.dtype)
        best, scores = empty(cnp.NPY_INTP, n), empty(cnp.NPY_DOUBLE, n)
        evidence = empty(cnp.NPY_DOUBLE, n, self.model.kinds)
        candidates = empty(cnp.NPY_INTP, n, self.model.candidates)
        costs = empty(cnp.NPY_DOUBLE, n, self.model.candidates)
        cdef findings out = findings(
            indices(best), doubles(scores), doubles(evidence), indices(candidates), doubles(costs))
        with nogil:
            result = kernels_for(points).recognize(&self.model, &given, &out)
        return (best, scores, evidence, candidates, costs) if succeeded(result) else None
