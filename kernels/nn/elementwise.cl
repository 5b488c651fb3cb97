// Copies, activations and functions of two tensors, at any strides.
#include "common/activation.h"

#define NO_FUNCTION (-1)  // in place of a function: `right` is not read

// All three tensors have the same sizes. Axis 0 is the innermost, and is taken `span` values at a time.
kernel void elementwise(TENSOR(y), TENSOR(left), TENSOR(right), int function, Activation activation, int span,
                        int span_count, global int *overflow) {
    const int spans_in_line = (y.size[0] + span - 1) / span;
    FOR_OUTER(piece, span_count) {
        const uint line = (uint)piece / spans_in_line;
        const int start = (piece - line * spans_in_line) * span, length = MIN(span, y.size[0] - start);
        const int3 starts = line_starts(y, left, right, 1, line);
        const int at = starts.x + start * y.stride[0], at_left = starts.y + start * left.stride[0];
        const int at_right = starts.z + start * right.stride[0];
        FOR_VECTORS(i, length) {
            vec value = LOAD_SPACED(left, at_left + i * left.stride[0], left.stride[0], length - i);
            if (function != NO_FUNCTION) {
                const vec other = LOAD_SPACED(right, at_right + i * right.stride[0], right.stride[0], length - i);
                if (function == BINARY_ADD) value += other;
                else if (function == BINARY_MUL) value *= other;
                else if (function == BINARY_SUB) value -= other;
                else if (function == BINARY_DIV) value /= other;
                else if (function == BINARY_MAX) value = MAX(value, other);
                else if (function == BINARY_MIN) value = MIN(value, other);
                else value = pow(value, other);
            }
            value = activate(activation, value);
            CHECK_RANGE(y, value, length - i, overflow);
            STORE_SPACED(y, at + i * y.stride[0], y.stride[0], value, length - i);
        }
    }
}

// Both tensors list their axes from the innermost.
kernel void unary(TENSOR(y), TENSOR(x), int function, int line_count) {
    FOR_OUTER(line, line_count) {
        const int3 starts = line_starts(y, x, x, 1, line);
        FOR_VECTORS(i, y.size[0]) {
            vec value = LOAD_SPACED(x, starts.y + i * x.stride[0], x.stride[0], y.size[0] - i);
            value = function == UNARY_LOG ? log(value) : sin(function == UNARY_COS ? value + M_PI_2_F : value);
            STORE_SPACED(y, starts.x + i * y.stride[0], y.stride[0], value, y.size[0] - i);
        }
    }
}

// Bit for bit: as floats, small integers are denormals, which would be flushed to zero.
kernel void copy_integers(TENSOR(y), TENSOR(x), int line_count) {
    FOR_OUTER(line, line_count) {
        const int3 starts = line_starts(y, x, x, 1, line);
        FOR_INNER(i, y.size[0]) INTEGER(y, starts.x + i * y.stride[0]) = INTEGER(x, starts.y + i * x.stride[0]);
    }
}
