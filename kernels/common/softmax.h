// The pieces of a softmax over a run of values in one of the engine's own buffers.
#include "common/activation.h"

#if WIDTH == 4
#define LANE_IDS (int4)(0, 1, 2, 3)
#elif WIDTH == 8
#define LANE_IDS (int8)(0, 1, 2, 3, 4, 5, 6, 7)
#else
#define LANE_IDS (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#endif

// Reduces a vec's lanes to one float, by halves.
#define REDUCE_4(f, v) f(f((v).s0, (v).s2), f((v).s1, (v).s3))
#define REDUCE_8(f, v) REDUCE_4(f, f((v).lo, (v).hi))
#define REDUCE_16(f, v) REDUCE_8(f, f((v).lo, (v).hi))
#define REDUCE(f, v) JOIN(REDUCE_, WIDTH)(f, v)
#define SUM(a, b) ((a) + (b))

typedef struct {
    float largest, scale;
} Normaliser;

// Lanes past `count` are -infinity.
INLINE vec load_run(TENSOR(x), int index, int step, int count) {
#if CPU
    const vec values = step == 1 ? LOAD_VEC(x, index) : LOAD_SPACED(x, index, step, count);
#else
    const ivec at = index + min(LANE_IDS, (ivec)(count - 1)) * step;  // with no branch, so that loads overlap
    const vec values = (vec)(LOAD(x, at.x), LOAD(x, at.y), LOAD(x, at.z), LOAD(x, at.w));
#endif
    return LANE_IDS < count ? values : (vec)-INFINITY;
}

INLINE Normaliser softmax_normaliser(TENSOR(x), int start, int step, int length) {
    vec largest = -INFINITY, total = 0;
    UNROLL_LOADS for (int i = 0; i < length; i += WIDTH) {
        const vec values = load_run(PASS(x), start + i * step, step, length - i);
        largest = MAX(values, largest);
    }
    Normaliser normaliser = {REDUCE(MAX, largest), 1};
    UNROLL_LOADS for (int i = 0; i < length; i += WIDTH)
        total += exp_vec(load_run(PASS(x), start + i * step, step, length - i) - normaliser.largest);
    normaliser.scale /= REDUCE(SUM, total);
    return normaliser;
}

INLINE vec normalised(Normaliser normaliser, vec values) {
    return exp_vec(values - normaliser.largest) * normaliser.scale;
}
