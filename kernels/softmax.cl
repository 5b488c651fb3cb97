#include "lines.h"
#include "softmax.h"

// Softmax along axis 0, for each of the `line_count` combinations of the other axes.
kernel void softmax(TENSOR(y), TENSOR(x), int line_count) {
    const int length = x.size[0];
    FOR_OUTER(line, line_count) {
        const int3 starts = line_starts(y, x, x, 1, line);
        const int to = starts.x, from = starts.y;
        const Normaliser normaliser = softmax_normaliser(PASS(x), from, x.stride[0], length);
        ROLLED for (int i = 0; i < length; i += WIDTH) {
            const vec value = load_run(PASS(x), from + i * x.stride[0], x.stride[0], length - i);
            STORE_SPACED(y, to + i * y.stride[0], y.stride[0], normalised(normaliser, value), length - i);
        }
    }
}
