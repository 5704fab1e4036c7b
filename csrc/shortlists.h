/* Each stored row's nearest rows, from half of the product of the rows with themselves.
 * Closeness is symmetric, so each pair is offered to the shortlists of both its rows. */
#pragma once
#include "neighbors.h"

/* Adds the pair to the shortlist of `row`, whose count runs on if it is full. */
INLINE void add_to_shortlist(const struct shortlists *s, idx row, float closeness, idx other) {
    idx place = row * s->capacity + lesser(s->counts[row]++, s->capacity - 1);
    s->closeness[place] = closeness;
    s->rows[place] = other;
}

/* Offers a tile of `height` rows from `top` by `width` rows from `left`. Row i takes part only
 * with the rows from rivals_from[i] on. */
static void offer_pairs(const struct shortlists *s, const float *tile, idx top, idx height,
                        idx left, idx width, const idx *rivals_from) {
    for (idx row = top; row < top + height; row++, tile += width) {
        const vec own_floor = splat(s->floors[row]);
        for (idx j = greater(rivals_from[row] - left, 0); j < width; j += LANES) {
            vec v = load_first(tile + j, width - j, -INFINITY);
            vec floors = load_first(s->floors + left + j, width - j, 0);
            unsigned for_row = bits_above(v, own_floor), for_column = bits_above(v, floors);
            for (unsigned both = for_row | for_column << LANES; both; both &= both - 1) {
                int bit = __builtin_ctz(both);
                idx column = j + bit % LANES, other = left + column;
                add_to_shortlist(s, bit < LANES ? row : other, tile[column],
                                 bit < LANES ? other : row);
            }
        }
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
