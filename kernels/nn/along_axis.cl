// Ops that work along one axis. See detect/graph/algebra.py and resample.py.
//
// The tensors of reduce and resample leave that axis out, and list the others from the innermost; it is given by its strides.
#include "common/softmax.h"

// Sums or maxima; a minimum is the maximum of the negated values.
#define COMBINE(a, b) (mode >= REDUCE_MAX ? MAX(a, b) : SUM(a, b))

// Lanes run along the reduced axis if its values are adjacent, and otherwise along axis 0.
kernel void reduce(TENSOR(y), TENSOR(x), int mode, int length, int step, int line_count, global int *overflow) {
    const float sign = mode == REDUCE_MIN ? -1 : 1, factor = mode == REDUCE_MEAN ? 1.0f / length : sign;
    const vec identity = mode >= REDUCE_MAX ? -INFINITY : 0;
    FOR_OUTER(line, line_count) {
        const int from = line_start(x, 1, line), to = line_start(y, 1, line);
        if (step == 1) {
            FOR_INNER(i, y.size[0]) {
                vec total = identity;
                NO_UNROLL for (int k = 0; k < length; k += WIDTH) {
                    const vec values = LANE_IDS < length - k ? sign * LOAD_VEC(x, from + i * x.stride[0] + k) : identity;
                    total = COMBINE(values, total);
                }
                const float result = factor * REDUCE(COMBINE, total);
                CHECK_RANGE(y, (vec)result, 1, overflow);
                STORE(y, to + i * y.stride[0], result);
            }
        } else {
            FOR_VECTORS(i, y.size[0]) {
                vec total = identity;
                NO_UNROLL for (int k = 0; k < length; k++) {
                    const vec values = sign * LOAD_SPACED(x, from + i * x.stride[0] + k * step, x.stride[0], y.size[0] - i);
                    total = COMBINE(values, total);
                }
                CHECK_RANGE(y, factor * total, y.size[0] - i, overflow);
                STORE_SPACED(y, to + i * y.stride[0], y.stride[0], factor * total, y.size[0] - i);
            }
        }
    }
}

// `taps` and `weights` are (length, tap_count), and `fills` is what each entry starts from.
kernel void resample(TENSOR(y), TENSOR(x), global const int *taps, global const float *weights,
                     global const float *fills, int tap_count, int length, int y_step, int x_step, int line_count,
                     global int *overflow) {
    FOR_OUTER(piece, line_count * length) {
        const int line = (uint)piece / length, entry = piece - line * length;
        const int from = line_start(x, 1, line), to = line_start(y, 1, line) + entry * y_step;
        FOR_VECTORS(i, y.size[0]) {
            vec total = fills[entry];
            NO_UNROLL for (int tap = entry * tap_count; tap < (entry + 1) * tap_count; tap++)
                if (weights[tap] != 0)
                    total += weights[tap] * LOAD_SPACED(x, from + taps[tap] * x_step + i * x.stride[0], x.stride[0],
                                                        y.size[0] - i);
            CHECK_RANGE(y, total, y.size[0] - i, overflow);
            STORE_SPACED(y, to + i * y.stride[0], y.stride[0], total, y.size[0] - i);
        }
    }
}

// Softmax along axis 0, for each of the `line_count` combinations of the other axes.
kernel void softmax(TENSOR(y), TENSOR(x), int line_count) {
    const int length = x.size[0];
    FOR_OUTER(line, line_count) {
        const int3 starts = line_starts(y, x, x, 1, line);
        const int to = starts.x, from = starts.y;
        const Normaliser normaliser = softmax_normaliser(PASS(x), from, x.stride[0], length);
        NO_UNROLL for (int i = 0; i < length; i += WIDTH) {
            const vec value = load_run(PASS(x), from + i * x.stride[0], x.stride[0], length - i);
            STORE_SPACED(y, to + i * y.stride[0], y.stride[0], normalised(normaliser, value), length - i);
        }
    }
}
