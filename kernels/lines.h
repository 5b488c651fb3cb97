// Walking a tensor whose axes are listed from the innermost.
#include "tensor.h"

// The index of the `line`th combination of the axes from `first` on, in three tensors of the first one's sizes.
INLINE int3 line_starts(const Tensor a, const Tensor b, const Tensor c, int first, uint line) {
    int at_a = 0, at_b = 0, at_c = 0;
    UNROLL for (int axis = 0; axis < MAX_RANK; axis++) {
        if (axis < first || !line) continue;
        const int index = line % a.size[axis];
        line /= a.size[axis];
        at_a += index * a.stride[axis], at_b += index * b.stride[axis], at_c += index * c.stride[axis];
    }
    return (int3)(at_a, at_b, at_c);
}

INLINE int line_start(const Tensor t, int first, uint line) { return line_starts(t, t, t, first, line).x; }
