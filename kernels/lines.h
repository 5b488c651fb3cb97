// Walking a tensor whose axes are listed from the innermost.
#include "tensor.h"

// The index of the `line`th combination of the axes from `first` on.
INLINE int line_start(const Tensor t, int first, uint line) {
    int at = 0;
    UNROLL for (int axis = 0; axis < MAX_RANK; axis++) {
        if (axis < first || !line) continue;
        at += line % t.size[axis] * t.stride[axis];
        line /= t.size[axis];
    }
    return at;
}
