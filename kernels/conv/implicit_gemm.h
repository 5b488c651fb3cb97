// Convolution on a GPU as an implicit GEMM: what gpu.cl and nvidia.cl share.
//
// The GEMM's rows are output pixels, its columns filters, and its K runs over taps and input channels. A
// work-group makes TILE_ROWS × TILE_FILTERS of it, over one split of K. Each of its items holds BANDS × 4
// rows by VECTORS vecs. The 4 rows of a band lie ROW_LANES apart, and are the cells of a pooling window, if any.
#include "conv/conv.h"

INLINE int quotient(int n, Divisor d) { return mul_hi((uint)n << 1, d.multiplier) >> d.shift; }

INLINE Pixel locate_output(Gemm gemm, int index) {
    const int line = quotient(index, gemm.columns), n = quotient(line, gemm.rows);
    const Pixel pixel = {n, line - n * gemm.rows.divisor, index - line * gemm.columns.divisor};
    return pixel;
}

// The output pixel that a row of the GEMM goes to.
INLINE int pixel_of(const Conv conv, int row) {
    return conv.pooled ? (uint)row / (4 * ROW_LANES) * ROW_LANES + (uint)row % ROW_LANES : row;
}

// Where a row's window starts in x.
typedef struct {
    int at, row, column;
} Origin;

INLINE Origin window_origin(TENSOR(y), TENSOR(x), const Conv conv, Gemm gemm, int row) {
    // Rows past the end repeat the last pixel, and missing cells their neighbour, so that neither needs a test.
    Pixel p = locate_output(gemm, min(pixel_of(conv, row), PIXEL_COUNT(y) - 1));
    if (conv.pooled) {
        const int cell = (uint)row / ROW_LANES % 4;
        p.row = min(2 * p.row + cell / 2, conv.rows - 1);
        p.column = min(2 * p.column + cell % 2, conv.columns - 1);
    }
    const int top = p.row * conv.window.row_stride - conv.window.top;
    const int left = p.column * conv.window.column_stride - conv.window.left;
    const Origin origin = {x.offset + PIXEL(x, p.n, top, left), top, left};
    return origin;
}

// A place along K, relative to a window's start.
typedef struct {
    int at, down, across;
    int channels;  // that exist from here on
} Tap;

INLINE Tap locate_tap(TENSOR(x), const Conv conv, Gemm gemm, int k) {
    const int slab = quotient(k, gemm.slab_k), within = k - slab * gemm.slab_k.divisor;
    const int index = quotient(within, gemm.slab), tap_row = quotient(index, gemm.window_width);
    const int channel = within + (slab - index) * gemm.slab.divisor;
    const int down = tap_row * conv.window.row_dilation;
    const int across = (index - tap_row * conv.window.columns) * conv.window.column_dilation;
    // The padding at the end of K lies outside every map.
    const int channels = gemm.depth - channel;
    const Tap tap = {PIXEL(x, 0, down, across) + channel, channels > 0 ? down : INT_MIN / 2, across, channels};
    return tap;
}

INLINE bool is_inside(TENSOR(x), Origin origin, Tap tap) {
    return ((uint)(origin.row + tap.down) < x.size[ROW]) & ((uint)(origin.column + tap.across) < x.size[COLUMN]);
}

#define FOR_BAND(i, v) UNROLL for (int i = 0; i < 4; i++) UNROLL for (int v = 0; v < VECTORS; v++)
#define FOR_SUMS(i, v) UNROLL for (int i = 0; i < 4 * BANDS; i++) UNROLL for (int v = 0; v < VECTORS; v++)

// One split's sums for one tile: each item's vecs are interleaved with the others'.
#define PARTIAL_SIZE (4 * BANDS * VECTORS * GROUP_SIZE)
#define PARTIAL(i, v) (((i) * VECTORS + (v)) * GROUP_SIZE)

INLINE size_t partial_index(Gemm gemm, int split) {
    const size_t tile = get_group_id(1) * get_num_groups(0) + get_group_id(0);
    return (tile * gemm.split_k + split) * PARTIAL_SIZE + get_local_id(0);
}

// The rare cases are calls: unrolled many times over, they would crowd the instruction cache.
static __attribute__((noinline)) vec activate_outlined(int name, float slope, vec x) {
    const Activation activation = {name, slope, -INFINITY, INFINITY};
    return activate(activation, x);
}

// Returns whether the values fit.
static __attribute__((noinline)) int store_outlined(global void *data, int is_half, int index, vec value, int count) {
    store_some(data, is_half, index, value, count);
    return !is_half || fits_half(value, count);
}

#define FOR_ROWS(i, v) FOR_UP_TO(i, rows, 4) UNROLL for (int v = 0; v < VECTORS; v++)

// The epilogue for `rows` pixels from `first` on, ROW_LANES apart.
INLINE void rows_epilogue(CONV_ARGUMENTS, Gemm gemm, vec sums[][VECTORS], const int rows, int first, int group,
                        int filter, int filter_step) {
    const int channel = group * gemm.filters + filter;
    Pixel pixels[4];
    int counts[4];  // of filters to store, from the item's first on
    FOR_UP_TO(i, rows, 4) {
        pixels[i] = locate_output(gemm, first + i * ROW_LANES);
        counts[i] = first + i * ROW_LANES < PIXEL_COUNT(y) ? gemm.filters - filter : 0;
    }
#define AT(t, i, v) (PIXEL(t, pixels[i].n, pixels[i].row, pixels[i].column) + channel + (v) * filter_step)
#define COUNT(i, v) (counts[i] - (v) * filter_step)
    if (is_piecewise_linear(conv.activation) || rows == 1) {  // only a piecewise-linear activation is ever pooled
        FOR_ROWS(i, v) sums[i][v] = piecewise_linear(conv.activation, sums[i][v]);
    } else if (conv.activation.name == ACTIVATION_SILU) {
        FOR_ROWS(i, v) sums[i][v] *= sigmoid(sums[i][v]);
    } else {
        FOR_ROWS(i, v) sums[i][v] = activate_outlined(conv.activation.name, conv.activation.slope, sums[i][v]);
    }
    if (conv.has_residual && rows > 1) {
        vec extra[4][VECTORS];
        // Unconditional, so that all the loads are under way at once.
        FOR_ROWS(i, v) extra[i][v] = LOAD_CHANNELS(residual, COUNT(i, v) > 0 ? AT(residual, i, v) : 0);
        FOR_ROWS(i, v) sums[i][v] = piecewise_linear(conv.final_activation, sums[i][v] + extra[i][v]);
    }
    bool fits = true;
    if (!gemm.aligned) {
        FOR_ROWS(i, v) if (COUNT(i, v) > 0) fits &= store_outlined(VALUES_AT(y, AT(y, i, v)), sums[i][v], COUNT(i, v));
    } else if (HALF && y.is_half) {
        FOR_ROWS(i, v) if (COUNT(i, v) > 0) {
            store_aligned(y_data, true, y.offset + AT(y, i, v), sums[i][v]);
            fits &= fits_half(sums[i][v], WIDTH);
        }
    } else {
        FOR_ROWS(i, v) if (COUNT(i, v) > 0) store_aligned(y_data, false, y.offset + AT(y, i, v), sums[i][v]);
    }
    if (!fits) atomic_or(overflow, 1);
}

// The epilogue for one band, whose first row is `row`. The item's vecs start at `filter`, `filter_step` apart.
INLINE void band_epilogue(CONV_ARGUMENTS, Gemm gemm, vec sums[][VECTORS], int row, int group, int filter,
                        int filter_step) {
    if (conv.pooled) {
        UNROLL for (int v = 0; v < VECTORS; v++)
            sums[0][v] = fmax(fmax(sums[0][v], sums[1][v]), fmax(sums[2][v], sums[3][v]));
        rows_epilogue(PASS_CONV, gemm, sums, 1, pixel_of(conv, row), group, filter, filter_step);
    } else {
        rows_epilogue(PASS_CONV, gemm, sums, 4, row, group, filter, filter_step);
    }
}
