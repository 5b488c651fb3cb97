// The pieces of a softmax over a run of values in one of the engine's own buffers.
#include "activation.h"

#if WIDTH == 4
#define LANES (int4)(0, 1, 2, 3)
#elif WIDTH == 8
#define LANES (int8)(0, 1, 2, 3, 4, 5, 6, 7)
#else
#define LANES (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#endif

// Folds a vec's lanes into one float, by halves.
#define FOLD_4(f, v) f(f((v).s0, (v).s2), f((v).s1, (v).s3))
#define FOLD_8(f, v) FOLD_4(f, f((v).lo, (v).hi))
#define FOLD_16(f, v) FOLD_8(f, f((v).lo, (v).hi))
#define FOLD(f, v) JOIN(FOLD_, WIDTH)(f, v)
#define SUM(a, b) ((a) + (b))

typedef struct {
    float largest, scale;
} Normaliser;

// Lanes past `count` are -infinity.
INLINE vec load_run(TENSOR(x), int index, int step, int count) {
#if CPU
    const vec values = step == 1 ? LOAD_VEC(x, index) : LOAD_SPACED(x, index, step, count);
#else
    const ivec at = index + min(LANES, (ivec)(count - 1)) * step;  // with no branch, so that loads overlap
    const vec values = (vec)(LOAD(x, at.x), LOAD(x, at.y), LOAD(x, at.z), LOAD(x, at.w));
#endif
    return LANES < count ? values : (vec)-INFINITY;
}

INLINE Normaliser softmax_normaliser(TENSOR(x), int start, int step, int length) {
    vec largest = -INFINITY, total = 0;
    OVERLAPPED for (int i = 0; i < length; i += WIDTH) {
        const vec values = load_run(PASS(x), start + i * step, step, length - i);
        largest = MAX(values, largest);
    }
    Normaliser normaliser = {FOLD(MAX, largest), 1};
    OVERLAPPED for (int i = 0; i < length; i += WIDTH)
        total += exp_vec(load_run(PASS(x), start + i * step, step, length - i) - normaliser.largest);
    normaliser.scale /= FOLD(SUM, total);
    return normaliser;
}

INLINE vec normalised(Normaliser normaliser, vec values) {
    return exp_vec(values - normaliser.largest) * normaliser.scale;
}
