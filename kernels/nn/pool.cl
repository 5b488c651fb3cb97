// Pooling, upsampling and interleaving of channels-last maps.
#include "common/tensor.h"

kernel void pool(TENSOR(y), TENSOR(x), Window window, int average, int counts_pads, int pad_bottom,
                 int pad_right) {
    FOR_OUTER(index, PIXEL_COUNT(y)) {
        const Pixel p = locate(index, y.size[ROW], y.size[COLUMN]);
        int top = p.row * window.row_stride - window.top, left = p.column * window.column_stride - window.left;
        int bottom = MIN(top + window.rows, x.size[ROW] + pad_bottom);
        int right = MIN(left + window.columns, x.size[COLUMN] + pad_right);
        const int padded_cells = (bottom - top) * (right - left);
        top = MAX(top, 0), left = MAX(left, 0);
        bottom = MIN(bottom, x.size[ROW]), right = MIN(right, x.size[COLUMN]);
        const int cells = counts_pads ? padded_cells : (bottom - top) * (right - left);
        FOR_VECTORS(c, y.size[CHANNEL]) {
            vec result = average ? 0 : top < bottom && left < right ? -INFINITY : -FLT_MAX;
            NO_UNROLL for (int row = top; row < bottom; row++) {
                UNROLL_LOADS for (int column = left; column < right; column++) {
                    const vec value = LOAD_CHANNELS(x, PIXEL(x, p.n, row, column) + c);
                    result = average ? result + value : MAX(value, result);
                }
            }
            if (average) result /= (float)MAX(cells, 1);
            STORE_SOME(y, PIXEL(y, p.n, p.row, p.column) + c, result, y.size[CHANNEL] - c);
        }
    }
}

// Nearest-neighbour enlargement, by whole factors.
kernel void upsample_nearest(TENSOR(y), TENSOR(x), int row_factor, int column_factor) {
    FOR_OUTER(index, PIXEL_COUNT(y)) {
        const Pixel p = locate(index, y.size[ROW], y.size[COLUMN]);
        const int from = PIXEL(x, p.n, p.row / row_factor, p.column / column_factor);
        FOR_VECTORS(c, y.size[CHANNEL])
            STORE_SOME(y, PIXEL(y, p.n, p.row, p.column) + c, LOAD_CHANNELS(x, from + c), y.size[CHANNEL] - c);
    }
}

kernel void interleave(TENSOR(y), TENSOR(a), TENSOR(b), global int *overflow) {
    FOR_OUTER(index, PIXEL_COUNT(y)) {
        const Pixel p = locate(index, y.size[ROW], y.size[COLUMN]);
        FOR_VECTORS(c, a.size[CHANNEL]) {
            const vec first = LOAD_CHANNELS(a, PIXEL(a, p.n, p.row, p.column) + c);
            const vec second = LOAD_CHANNELS(b, PIXEL(b, p.n, p.row, p.column) + c);
            vec low, high;
            low.even = first.lo, low.odd = second.lo, high.even = first.hi, high.odd = second.hi;
            const int at = PIXEL(y, p.n, p.row, p.column) + 2 * c, count = y.size[CHANNEL] - 2 * c;
            CHECK_RANGE(y, low, count, overflow);
            CHECK_RANGE(y, high, count - WIDTH, overflow);
            STORE_SOME(y, at, low, count);
            if (count > WIDTH) STORE_SOME(y, at + WIDTH, high, count - WIDTH);
        }
    }
}
