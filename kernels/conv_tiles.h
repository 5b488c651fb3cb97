// Convolution on a GPU as a tiled matrix product: what conv_gpu.cl and conv_nvidia.cl share.
//
// The product's rows are output pixels, its columns filters, and it sums over taps and input channels. A
// work-group makes TILE_ROWS × TILE_FILTERS of it, over one split of the sum. Each of its items holds BANDS × 4
// rows by VECTORS vecs. The 4 rows of a band lie SPREAD apart, and are the cells of a pooling window, if any.
#include "conv.h"

// Division by a number that the host knows in advance.
typedef struct {
    uint divisor, multiplier, shift;
} Divisor;

INLINE int quotient(int n, Divisor d) { return mul_hi((uint)n << 1, d.multiplier) >> d.shift; }

typedef struct {
    Divisor columns, rows;                   // of y
    Divisor slab_length, slab, window_width; // the sum runs over slabs of channels, then taps, then channels
    Divisor filter_tiles;                    // per group
    int filters, padded_filters, depth;      // per group
    int length, padded_length;               // of the sum, and of each filter's weights
    int split_length, splits;
    int aligned;                             // y and the residual can be reached a whole vec at a time
} Product;

INLINE Pixel locate_output(Product product, int index) {
    const int line = quotient(index, product.columns), n = quotient(line, product.rows);
    const Pixel pixel = {n, line - n * product.rows.divisor, index - line * product.columns.divisor};
    return pixel;
}

// The output pixel that a row of the product goes to.
INLINE int pixel_of(const Conv conv, int row) {
    return conv.pooled ? (uint)row / (4 * SPREAD) * SPREAD + (uint)row % SPREAD : row;
}

// Where a row's window starts in x.
typedef struct {
    int at, row, column;
} Origin;

INLINE Origin origin_of(TENSOR(y), TENSOR(x), const Conv conv, Product product, int row) {
    // Rows past the end repeat the last pixel, and missing cells their neighbour, so that neither needs a test.
    Pixel p = locate_output(product, min(pixel_of(conv, row), PIXEL_COUNT(y) - 1));
    if (conv.pooled) {
        const int cell = (uint)row / SPREAD % 4;
        p.row = min(2 * p.row + cell / 2, conv.rows - 1);
        p.column = min(2 * p.column + cell % 2, conv.columns - 1);
    }
    const int top = p.row * conv.window.row_step - conv.window.top;
    const int left = p.column * conv.window.column_step - conv.window.left;
    const Origin origin = {x.offset + PIXEL(x, p.n, top, left), top, left};
    return origin;
}

// A place in the sum, relative to a window's start.
typedef struct {
    int at, down, across;
    int channels;  // that exist from here on
} Term;

INLINE Term term_of(TENSOR(x), const Conv conv, Product product, int k) {
    const int slab = quotient(k, product.slab_length), within = k - slab * product.slab_length.divisor;
    const int tap = quotient(within, product.slab), tap_row = quotient(tap, product.window_width);
    const int channel = within + (slab - tap) * product.slab.divisor;
    const int down = tap_row * conv.window.row_dilation;
    const int across = (tap - tap_row * conv.window.columns) * conv.window.column_dilation;
    // The padding at the end of the sum lies outside every map.
    const int channels = product.depth - channel;
    const Term term = {PIXEL(x, 0, down, across) + channel, channels > 0 ? down : INT_MIN / 2, across, channels};
    return term;
}

INLINE bool is_inside(TENSOR(x), Origin origin, Term term) {
    return ((uint)(origin.row + term.down) < x.size[ROW]) & ((uint)(origin.column + term.across) < x.size[COLUMN]);
}

#define FOR_BAND(i, v) UNROLL for (int i = 0; i < 4; i++) UNROLL for (int v = 0; v < VECTORS; v++)
#define FOR_SUMS(i, v) UNROLL for (int i = 0; i < 4 * BANDS; i++) UNROLL for (int v = 0; v < VECTORS; v++)

// One split's sums for one tile: each item's vecs are interleaved with the others'.
#define PARTIAL_SIZE (4 * BANDS * VECTORS * GROUP_SIZE)
#define PARTIAL(i, v) (((i) * VECTORS + (v)) * GROUP_SIZE)

INLINE size_t partial_index(Product product, int split) {
    const size_t tile = get_group_id(1) * get_num_groups(0) + get_group_id(0);
    return (tile * product.splits + split) * PARTIAL_SIZE + get_local_id(0);
}

// The rare cases are calls: unrolled many times over, they would crowd the instruction cache.
static __attribute__((noinline)) vec activate_apart(int curve, float slope, vec x) {
    const Activation activation = {curve, slope, -INFINITY, INFINITY};
    return activate(activation, x);
}

// Returns whether the values fit.
static __attribute__((noinline)) int store_apart(global void *data, int is_half, int index, vec value, int count) {
    store_some(data, is_half, index, value, count);
    return !is_half || fits_half(value, count);
}

#define FOR_ROWS(i, v) FOR_UP_TO(i, rows, 4) UNROLL for (int v = 0; v < VECTORS; v++)

// The ending for `rows` pixels from `first` on, SPREAD apart.
INLINE void finish_rows(CONV_ARGUMENTS, Product product, vec sums[][VECTORS], const int rows, int first, int group,
                        int filter, int filter_step) {
    const int channel = group * product.filters + filter;
    Pixel pixels[4];
    int counts[4];  // of filters to store, from the item's first on
    FOR_UP_TO(i, rows, 4) {
        pixels[i] = locate_output(product, first + i * SPREAD);
        counts[i] = first + i * SPREAD < PIXEL_COUNT(y) ? product.filters - filter : 0;
    }
#define AT(t, i, v) (PIXEL(t, pixels[i].n, pixels[i].row, pixels[i].column) + channel + (v) * filter_step)
#define COUNT(i, v) (counts[i] - (v) * filter_step)
    if (conv.activation.curve == RAMP || rows == 1) {  // only a ramp is ever pooled
        FOR_ROWS(i, v) sums[i][v] = ramp(conv.activation, sums[i][v]);
    } else if (conv.activation.curve == SILU) {
        FOR_ROWS(i, v) sums[i][v] *= sigmoid(sums[i][v]);
    } else {
        FOR_ROWS(i, v) sums[i][v] = activate_apart(conv.activation.curve, conv.activation.slope, sums[i][v]);
    }
    if (conv.has_residual && rows > 1) {
        vec extra[4][VECTORS];
        // Unconditional, so that all the loads are under way at once.
        FOR_ROWS(i, v) extra[i][v] = LOAD_CHANNELS(residual, COUNT(i, v) > 0 ? AT(residual, i, v) : 0);
        FOR_ROWS(i, v) sums[i][v] = ramp(conv.final_activation, sums[i][v] + extra[i][v]);
    }
    bool fits = true;
    if (!product.aligned) {
        FOR_ROWS(i, v) if (COUNT(i, v) > 0) fits &= store_apart(VALUES_AT(y, AT(y, i, v)), sums[i][v], COUNT(i, v));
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

// The ending for one band, whose first row is `row`. The item's vecs start at `filter`, `filter_step` apart.
INLINE void finish_band(CONV_ARGUMENTS, Product product, vec sums[][VECTORS], int row, int group, int filter,
                        int filter_step) {
    if (conv.pooled) {
        UNROLL for (int v = 0; v < VECTORS; v++)
            sums[0][v] = fmax(fmax(sums[0][v], sums[1][v]), fmax(sums[2][v], sums[3][v]));
        finish_rows(PASS_CONV, product, sums, 1, pixel_of(conv, row), group, filter, filter_step);
    } else {
        finish_rows(PASS_CONV, product, sums, 4, row, group, filter, filter_step);
    }
}
