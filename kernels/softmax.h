// The pieces of a softmax over a run of values in one of the engine's own buffers.
#include "activation.h"

constant int LANE_NUMBERS[16] __attribute__((aligned(64))) = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#define LANES (*(constant const ivec *)LANE_NUMBERS)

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
    const vec values = step == 1 ? LOAD_VEC(x, index) : LOAD_SPACED(x, index, step, count);
    return LANES < count ? values : (vec)-INFINITY;
}

INLINE Normaliser softmax_normaliser(TENSOR(x), int start, int step, int length) {
    vec largest = -INFINITY, total = 0;
    ROLLED for (int i = 0; i < length; i += WIDTH) {
        const vec values = load_run(PASS(x), start + i * step, step, length - i);
        largest = MAX(values, largest);
    }
    Normaliser normaliser = {FOLD(MAX, largest), 1};
    ROLLED for (int i = 0; i < length; i += WIDTH)
        total += exp_vec(load_run(PASS(x), start + i * step, step, length - i) - normaliser.largest);
    normaliser.scale /= FOLD(SUM, total);
    return normaliser;
}

INLINE vec normalised(Normaliser normaliser, vec values) {
    return exp_vec(values - normaliser.largest) * normaliser.scale;
}
