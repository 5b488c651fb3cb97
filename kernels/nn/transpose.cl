// A copy between two layouts, in squares that are read along one axis and written along another.
#include "common/transpose.h"

// y is adjacent along axis 0 and x along axis 1, and both axes are at least WIDTH long. A square that would
// overhang moves back, and copies some values again. Axis 0 is taken `span` values at a time.
kernel void transposed_copy(TENSOR(y), TENSOR(x), int span, int strip_count, global int *overflow) {
    const int squares = (y.size[1] + WIDTH - 1) / WIDTH, spans = (y.size[0] + span - 1) / span;
    FOR_OUTER(strip, strip_count) {
        const Pixel p = locate(strip, spans, squares);
        const int start = p.row * span, second = MIN(p.column * WIDTH, y.size[1] - WIDTH);
        const int3 starts = line_starts(y, x, x, 2, p.n);
        const int to = starts.x + second * y.stride[1], from = starts.y + second;
        FOR_VECTORS(lane, MIN(span, y.size[0] - start)) {
            const int first = MIN(start + lane, y.size[0] - WIDTH);
            vec square[WIDTH];
            UNROLL for (int i = 0; i < WIDTH; i++) square[i] = LOAD_VEC(x, from + (first + i) * x.stride[0]);
            transpose(square);
            UNROLL for (int i = 0; i < WIDTH; i++) {
                CHECK_RANGE(y, square[i], WIDTH, overflow);
                STORE_SOME(y, to + first + i * y.stride[1], square[i], WIDTH);
            }
        }
    }
}
