/* Each stored row's nearest rows, from half of the product of the rows with themselves.
 * Closeness is symmetric, so each pair is offered to the shortlists of both its rows. */
#pragma once
#include "neighbors.h"

/* The count of a full list runs on, to show that it overflowed. */
INLINE void add_to_shortlist(const struct shortlists *s, idx row, float closeness, idx other) {
    idx place = row * s->capacity + lesser(s->counts[row]++, s->capacity - 1);
    s->closeness[place] = closeness;
    s->rows[place] = other;
}

/* Offers a tile of `height` rows from `top` by `width` rows from `left`. Row i takes part only
 * with the rows from rivals_from[i] on. */
static void offer_pairs(const struct shortlists *s, const float *tile, idx top, idx height,
                        idx left, idx width, const idx *rivals_from) {
    enum { STRETCH = 1024 };
    integer for_row[STRETCH + LANES], for_column[STRETCH + LANES];
    for (idx row = top; row < top + height; row++, tile += width)
        for (idx j = greater(rivals_from[row] - left, 0); j < width;) {
            const vec own_floor = splat(s->floors[row]);
            idx n_row = 0, n_column = 0;
            for (idx end = lesser(j + STRETCH, width); j < end; j += LANES) {
                fetch_ahead(tile + j, LOOK_AHEAD);
                vec v = load_first(tile + j, width - j, -INFINITY);
                vec columns = (vec)(lane_numbers() + (integer)j);
                n_row += store_where_above((real *)(for_row + n_row), columns, v, own_floor);
                n_column += store_where_above((real *)(for_column + n_column), columns, v,
                                              load_first(s->floors + left + j, width - j, 0));
            }
            for (idx i = 0; i < n_row; i++)
                add_to_shortlist(s, row, tile[for_row[i]], left + for_row[i]);
            for (idx i = 0; i < n_column; i++)
                add_to_shortlist(s, left + for_column[i], tile[for_column[i]], row);
        }
}

/* Like `nearest`, for queries that are the stored rows from `first` on. A query whose shortlist
 * overflowed, or may lack one of its k nearest, gets NaN. */
static enum outcome nearest_shortlisted(const struct pairs *p, const struct shortlists *s,
                                        idx first, idx k, double *out) {
    struct selector selector = {0};
    double *measured = reserve(s->capacity * sizeof *measured);
    enum outcome outcome = measured && open_selector(&selector, s->capacity, k) ? DONE : NO_MEMORY;
    for (idx q = 0, row = first; q < p->n_queries && outcome == DONE; q++, row++, out += k) {
        const float *closeness = s->closeness + row * s->capacity;
        idx listed = s->counts[row];
        float floor = -INFINITY;
        if (k <= listed && listed <= s->capacity)
            floor = surely_farther(p, q, kth_largest(closeness, listed, k, &selector));
        if (floor > s->floors[row])
            outcome = measure_shortlist(p, q, closeness, s->rows + row * s->capacity, listed, floor,
                                        k, measured, out);
        else
            for (idx i = 0; i < k; i++)
                out[i] = NAN;
    }
    release(selector.kept);
    release(measured);
    return outcome;
}
