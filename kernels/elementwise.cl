// Copies, activations and functions of two tensors, at any strides.
#include "activation.h"

enum { TAKE_LEFT, ADD, SUB, MUL, DIV, MAXIMUM, MINIMUM, POW };

// All three tensors have the same sizes. Axis 0 is the innermost, and is taken `span` values at a time.
kernel void elementwise(TENSOR(y), TENSOR(left), TENSOR(right), int function, Activation activation, int span,
                        int span_count, global int *overflow) {
    const int spans_in_line = (y.size[0] + span - 1) / span;
    FOR_OUTER(piece, span_count) {
        uint rest = (uint)piece / spans_in_line;
        const int start = (piece - rest * spans_in_line) * span, length = MIN(span, y.size[0] - start);
        int at = start * y.stride[0], at_left = start * left.stride[0], at_right = start * right.stride[0];
        UNROLL for (int axis = 1; axis < MAX_RANK; axis++) {
            if (!rest) break;
            const int index = rest % y.size[axis];
            rest /= y.size[axis];
            at += index * y.stride[axis];
            at_left += index * left.stride[axis];
            at_right += index * right.stride[axis];
        }
        FOR_VECTORS(i, length) {
            vec value = LOAD_SPACED(left, at_left + i * left.stride[0], left.stride[0], length - i);
            if (function != TAKE_LEFT) {
                const vec other = LOAD_SPACED(right, at_right + i * right.stride[0], right.stride[0], length - i);
                if (function == ADD) value += other;
                else if (function == MUL) value *= other;
                else if (function == SUB) value -= other;
                else if (function == DIV) value /= other;
                else if (function == MAXIMUM) value = MAX(value, other);
                else if (function == MINIMUM) value = MIN(value, other);
                else value = pow(value, other);
            }
            value = activate(activation, value);
            CHECK_RANGE(y, value, length - i, overflow);
            STORE_SPACED(y, at + i * y.stride[0], y.stride[0], value, length - i);
        }
    }
}
