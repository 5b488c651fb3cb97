#include "softmax.h"

// Softmax along axis 0, for each of the `line_count` combinations of the other axes.
kernel void softmax(TENSOR(y), TENSOR(x), int line_count) {
    const int length = x.size[0];
    FOR_OUTER(line, line_count) {
        uint rest = line;
        int from = 0, to = 0;
        UNROLL for (int axis = 1; axis < MAX_RANK; axis++) {
            if (!rest) break;
            const int index = rest % x.size[axis];
            rest /= x.size[axis];
            from += index * x.stride[axis];
            to += index * y.stride[axis];
        }
        const Normaliser normaliser = softmax_normaliser(PASS(x), from, x.stride[0], length);
        ROLLED for (int i = 0; i < length; i += WIDTH) {
            const vec value = load_run(PASS(x), from + i * x.stride[0], x.stride[0], length - i);
            STORE_SPACED(y, to + i * y.stride[0], y.stride[0], normalised(normaliser, value), length - i);
        }
    }
}
