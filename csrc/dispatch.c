/* Asks the CPU which builds of kernels.c it can run. */
#include "kernels.h"

extern const struct kernels kernels_baseline_32, kernels_baseline_64;

#ifdef __x86_64__
#include <cpuid.h>

extern const struct kernels kernels_avx2_32, kernels_avx2_64;
extern const struct kernels kernels_avx512_32, kernels_avx512_64;

static bool has_all(unsigned found, unsigned wanted) { return (found & wanted) == wanted; }

/* Not __builtin_cpu_supports: clang-cl does not link the library behind it. */
static int wide_targets(struct target *out) {
    enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6 };
    unsigned a, b, c, d, saved_state;
    if (!__get_cpuid(1, &a, &b, &c, &d) ||
        !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_POPCNT))
        return 0;
    /* The operating system must save the wide registers too. */
    __asm__ volatile("xgetbv" : "=a"(saved_state), "=d"(d) : "c"(0));
    if (!has_all(saved_state, YMM_STATE) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
        !has_all(b, bit_AVX2 | bit_BMI | bit_BMI2))
        return 0;

    int count = 0;
    if (has_all(saved_state, ZMM_STATE) &&
        has_all(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL))
        out[count++] = (struct target){"avx512", &kernels_avx512_32, &kernels_avx512_64};
    out[count++] = (struct target){"avx2", &kernels_avx2_32, &kernels_avx2_64};
    return count;
}
#else
static int wide_targets(struct target *out) {
    (void)out;
    return 0;
}
#endif

#ifdef __aarch64__
#define BASELINE_NAME "neon"
#else
#define BASELINE_NAME "baseline"
#endif

int supported_targets(struct target out[MAX_TARGETS]) {
    int count = wide_targets(out);
    out[count] = (struct target){BASELINE_NAME, &kernels_baseline_32, &kernels_baseline_64};
    return count + 1;
}
