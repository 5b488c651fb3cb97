// Nearest-neighbour enlargement of a channels-last map, by whole factors.
#include "tensor.h"

kernel void upsample_nearest(TENSOR(y), TENSOR(x), int row_factor, int column_factor) {
    FOR_OUTER(index, PIXEL_COUNT(y)) {
        const Pixel p = locate(index, y.size[ROW], y.size[COLUMN]);
        const int from = PIXEL(x, p.n, p.row / row_factor, p.column / column_factor);
        FOR_VECTORS(c, y.size[CHANNEL])
            STORE_SOME(y, PIXEL(y, p.n, p.row, p.column) + c, LOAD_CHANNELS(x, from + c), y.size[CHANNEL] - c);
    }
}
