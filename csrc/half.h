/* float16 to float32, several times faster than NumPy converts it. */
#pragma once
#include "simd.h"

static void widen_halves(const uint16_t *halves, idx n, float *out) {
    for (idx i = 0; i < n; i++) {
        int32_t size = halves[i] & 0x7fff, bits;
        float subnormal = size * 0x1p-24f;
        memcpy(&bits, &subnormal, sizeof bits);
        /* Rebias the exponent, or keep it all ones for infinity and NaN. */
        int32_t normal = (size << 13) + (size < 0x7c00 ? 112 << 23 : 224 << 23);
        uint32_t wide = (size < 0x400 ? bits : normal) | (uint32_t)(halves[i] >> 15) << 31;
        memcpy(out + i, &wide, sizeof wide);
    }
}
