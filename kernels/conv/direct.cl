// Convolution on a CPU, as a matrix product that reads its inputs in place.
//
// A tile of TILE_PIXELS pixels by one panel of 2 * WIDTH filters stays in registers. Each step broadcasts one
// input value per pixel against a row of the panel. Weights are (groups, panels, taps, depth, PANEL).
#include "conv/conv.h"
#if CPU

#define PANEL (2 * WIDTH)
#define TILE_PIXELS (WIDTH == 16 ? 12 : 6)  // what 32 or 16 vector registers hold
#define MAX_BLOCK_TILES 32

#if WIDTH == 16
typedef int16 PerPixel;
#define PIXEL_NUMBERS (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#else
typedef int8 PerPixel;
#define PIXEL_NUMBERS (int8)(0, 1, 2, 3, 4, 5, 6, 7)
#endif

typedef union {
    PerPixel all;
    int of[TILE_PIXELS];
} Indices;

typedef struct {
    PerPixel row, column, at;  // of the window's first tap
    Indices target, residual;
} Tile;

// Places past the last pixel repeat it, so that a tile needs no special end.
INLINE void locate_tile(Tile *tile, CONV_ARGUMENTS, int first) {
    const int rows = y.size[ROW], columns = y.size[COLUMN];
    const int last = MIN(TILE_PIXELS, PIXEL_COUNT(y) - first) - 1;
    const Pixel p = locate(first, rows, columns);
    PerPixel n = p.n, row = p.row, column = p.column + MIN(PIXEL_NUMBERS, (PerPixel)last);
    NO_UNROLL for (int reach = p.column + last; reach >= columns; reach -= columns) {
        const PerPixel next_row = column >= columns;  // true is -1
        column -= next_row & columns, row -= next_row;
        const PerPixel next_image = row >= rows;
        row -= next_image & rows, n -= next_image;
    }
    tile->target.all = y.offset + PIXEL(y, n, row, column);
    if (conv.has_residual) tile->residual.all = residual.offset + PIXEL(residual, n, row, column);
    tile->row = row * (conv.window.row_stride << conv.pooled) - conv.window.top;
    tile->column = column * (conv.window.column_stride << conv.pooled) - conv.window.left;
    tile->at = x.offset + PIXEL(x, n, tile->row, tile->column);
}

INLINE bool all_pixels(PerPixel mask) {
#if WIDTH == 16
    const int8 eight = mask.lo & mask.hi;
#else
    const int8 eight = mask;
#endif
    const int4 four = eight.lo & eight.hi;
    return four.x & four.y & four.z & four.w;
}

#define FOR_TILE(i, v) UNROLL for (int i = 0; i < TILE_PIXELS; i++) FOR_UP_TO(v, vectors, 2)

INLINE void add_products(vec sums[][2], const int vectors, global const float **pixels, global const vec *weights,
                         size_t length) {
    size_t k = 0;
    NO_UNROLL do {
        FOR_TILE(i, v) sums[i][v] += pixels[i][k] * weights[v];
        weights += 2;
    } while (++k < length);
}

// Adds one window's products, at `down` and `across` input cells from the tile's own.
INLINE void accumulate(vec sums[][2], const int vectors, const Tile *tile, TENSOR(x), const Conv conv, int down,
                       int across, int first_channel, global const vec *weights, global const float *zeros) {
    const Window w = conv.window;
    const int depth = x.size[CHANNEL] / conv.groups;
    const PerPixel left = tile->column + across;
    // Where a window's row lies in one piece in memory, it is one run. This matters when there are few channels.
    const bool joined = w.columns > 1 && x.stride[COLUMN] == depth && w.column_dilation == 1 &&
                        all_pixels((left >= 0) & (left <= x.size[COLUMN] - w.columns));
    const int runs = joined ? 1 : w.columns, length = joined ? depth * w.columns : depth;
    global const float *input = (global const float *)x_data + first_channel;
    // Away from the edges too, a run needs no checks, which take as long as a short run's products.
    const PerPixel top = tile->row + down;
    if (joined && all_pixels((top >= 0) & (top < x.size[ROW] - (w.rows - 1) * w.row_dilation))) {
        const Indices at = {tile->at + (down * x.stride[ROW] + across * x.stride[COLUMN])};
        global const float *pixels[TILE_PIXELS];
        UNROLL for (int i = 0; i < TILE_PIXELS; i++) pixels[i] = input + at.of[i];
        NO_UNROLL for (int ky = 0; ky < w.rows; ky++, weights += 2 * length) {
            add_products(sums, vectors, pixels, weights, length);
            UNROLL for (int i = 0; i < TILE_PIXELS; i++) pixels[i] += w.row_dilation * x.stride[ROW];
        }
        return;
    }
    NO_UNROLL for (int ky = 0; ky < w.rows; ky++) {
        const int dy = down + ky * w.row_dilation;
        const PerPixel row_outside = (tile->row < -dy) | (tile->row >= x.size[ROW] - dy);
        NO_UNROLL for (int kx = 0; kx < runs; kx++) {
            const int dx = across + kx * w.column_dilation;
            const PerPixel outside = row_outside | (tile->column < -dx) | (tile->column >= x.size[COLUMN] - dx);
            const Indices at = {(tile->at + (dy * x.stride[ROW] + dx * x.stride[COLUMN])) | outside};
            global const float *pixels[TILE_PIXELS];
            UNROLL for (int i = 0; i < TILE_PIXELS; i++) pixels[i] = at.of[i] < 0 ? zeros : input + at.of[i];
            add_products(sums, vectors, pixels, weights, length);
            weights += 2 * length;
        }
    }
}

// A tile's window sums, or the largest of them over a pooling window.
INLINE void sum_windows(vec sums[][2], const int vectors, const Tile *tile, TENSOR(x), const Conv conv,
                        int first_channel, global const vec *weights, global const vec *bias,
                        global const float *zeros) {
    vec largest[TILE_PIXELS][2];
    NO_UNROLL for (int cell = 0;; cell++) {
        const int down = cell / 2 * conv.window.row_stride, across = cell % 2 * conv.window.column_stride;
        FOR_TILE(i, v) sums[i][v] = bias[v];
        accumulate(sums, vectors, tile, PASS(x), conv, down, across, first_channel, weights, zeros);
        if (!conv.pooled) break;
        if (cell > 0) {
            if ((conv.rows | conv.columns) & 1) {  // the last row or column of cells may be missing
                const int last_row = (conv.rows - 1) * conv.window.row_stride - conv.window.top;
                const int last_column = (conv.columns - 1) * conv.window.column_stride - conv.window.left;
                const Indices missing = {(tile->row + down > last_row) | (tile->column + across > last_column)};
                FOR_TILE(i, v) sums[i][v] += missing.of[i] ? -INFINITY : 0.0f;
            }
            FOR_TILE(i, v) sums[i][v] = MAX(sums[i][v], largest[i][v]);
        }
        if (cell == 3) break;
        FOR_TILE(i, v) largest[i][v] = sums[i][v];
    }
}

// `at` and `at_residual` give each pixel's index, from the start of the tensor's buffer.
INLINE void tile_epilogue(vec sums[][2], const int vectors, const int *at, const int *at_residual, CONV_ARGUMENTS,
                        int filter, int count) {
    const int last_count = count - (vectors - 1) * WIDTH;
    if (has_simple_epilogue(conv, last_count)) {
        FOR_TILE(i, v) sums[i][v] = piecewise_linear(conv.activation, sums[i][v]);
        if (conv.has_residual) {
            global const float *extra = (global const float *)residual_data + filter;
            FOR_TILE(i, v) sums[i][v] += ((global const unaligned_vec *)(extra + at_residual[i]))[v];
            FOR_TILE(i, v) sums[i][v] = piecewise_linear(conv.final_activation, sums[i][v]);
        }
        global float *output = (global float *)y_data + filter;
#define STORE_TILE(last_count) \
    FOR_TILE(i, v) store_whole_or_half(output + at[i] + v * WIDTH, sums[i][v], v < vectors - 1 ? WIDTH : last_count)
        if (last_count >= WIDTH) {
            STORE_TILE(WIDTH);
        } else {
            STORE_TILE(WIDTH / 2);
        }
        return;
    }
    vec results[TILE_PIXELS][2];
    FOR_TILE(i, v) results[i][v] = sums[i][v];
    NO_UNROLL for (int i = 0; i < TILE_PIXELS; i++) {
        FOR_UP_TO(v, vectors, 2) {
            const int channel = filter + v * WIDTH;
            epilogue(PASS_CONV, results[i][v], at[i] - y.offset + channel,
                   conv.has_residual ? at_residual[i] - residual.offset + channel : 0, count - v * WIDTH);
        }
    }
}

// Whether a tensor's pixels lie at even steps, through rows and images alike.
INLINE bool is_one_row(const Tensor t) {
    const int step = t.stride[COLUMN];
    return (t.size[ROW] == 1 || t.stride[ROW] == t.size[COLUMN] * step) &&
           (t.size[BATCH] == 1 || t.stride[BATCH] == t.size[ROW] * t.size[COLUMN] * step);
}

// One panel over `length` tiles from pixel `first` on. A pointwise layer, which is most of a light network, has no
// `tiles`: its pixels are just counted off.
INLINE void run_panel(const int vectors, const Tile *tiles, int first, int length, CONV_ARGUMENTS, int first_channel,
                      int filter, int count, global const vec *weights, global const vec *bias,
                      global const float *zeros) {
    const int depth = x.size[CHANNEL] / conv.groups, last = PIXEL_COUNT(y) - 1;
    NO_UNROLL for (int t = 0; t < length; t++, first += TILE_PIXELS) {
        vec sums[TILE_PIXELS][2];
        Indices at, at_residual;
        if (tiles) {
            sum_windows(sums, vectors, tiles + t, PASS(x), conv, first_channel, weights, bias, zeros);
            at = tiles[t].target, at_residual = tiles[t].residual;
        } else {
            const int start = MIN(first, last + 1 - TILE_PIXELS);  // the last tile moves back to fit
            global const float *pixels[TILE_PIXELS];
            pixels[0] = (global const float *)x_data + x.offset + first_channel + start * x.stride[COLUMN];
            UNROLL for (int i = 1; i < TILE_PIXELS; i++) pixels[i] = pixels[i - 1] + x.stride[COLUMN];
            at.all = y.offset + start * y.stride[COLUMN] + PIXEL_NUMBERS * y.stride[COLUMN];
            at_residual.all = residual.offset + start * residual.stride[COLUMN] + PIXEL_NUMBERS * residual.stride[COLUMN];
            FOR_TILE(i, v) sums[i][v] = bias[v];
            add_products(sums, vectors, pixels, weights, depth);
        }
        tile_epilogue(sums, vectors, at.of, at_residual.of, PASS_CONV, filter, count);
    }
}

// A unit of work is one panel over one block of tiles. Units go by panel within a block, unless
// `panels_outside`: then each core keeps to its own panels, which suits large weights on small maps.
INLINE void direct_share(Share share, CONV_ARGUMENTS, global const vec *weights, global const vec *bias,
                        global const float *zeros, int block_tiles, int panels_outside) {
    const int filters = y.size[CHANNEL] / conv.groups, depth = x.size[CHANNEL] / conv.groups;
    const int group_panels = (filters + PANEL - 1) / PANEL, panels = group_panels * conv.groups;
    const int tile_count = (PIXEL_COUNT(y) + TILE_PIXELS - 1) / TILE_PIXELS;
    const int blocks = (tile_count + block_tiles - 1) / block_tiles;
    const size_t panel_vectors = (size_t)2 * depth * conv.window.rows * conv.window.columns;
    Tile tiles[MAX_BLOCK_TILES];
    const Window w = conv.window;
    const bool is_pointwise = (w.rows | w.columns | w.row_stride | w.column_stride) == 1 && !conv.pooled &&
                              PIXEL_COUNT(x) == PIXEL_COUNT(y) && PIXEL_COUNT(y) >= TILE_PIXELS && is_one_row(x) &&
                              is_one_row(y) && (!conv.has_residual || is_one_row(residual));
    int located = -1;
    FOR_SHARE(unit, blocks * panels, share) {
        const int block = panels_outside ? unit % blocks : unit / panels;
        const int panel = panels_outside ? unit / blocks : unit % panels;
        const int length = MIN(block_tiles, tile_count - block * block_tiles);
        if (block != located && !is_pointwise) {
            NO_UNROLL for (int t = 0; t < length; t++)
                locate_tile(tiles + t, PASS_CONV, (block * block_tiles + t) * TILE_PIXELS);
            located = block;
        }
        const int group = panel / group_panels, start = panel % group_panels * PANEL;
        const int filter = group * filters + start, count = filters - start;
        global const vec *own = weights + panel * panel_vectors;
#define RUN_PANEL(vectors)                                                                                      \
    run_panel(vectors, is_pointwise ? 0 : tiles, block * block_tiles * TILE_PIXELS, length, PASS_CONV, group * depth, \
              filter, count, own, bias + 2 * panel, zeros)
        if (count > WIDTH)
            RUN_PANEL(2);
        else
            RUN_PANEL(1);
    }
}

kernel void conv_direct(CONV_ARGUMENTS, global const vec *weights, global const vec *bias,
                        global const float *zeros, int block_tiles, int panels_outside) {
    direct_share(OWN_SHARE, PASS_CONV, weights, bias, zeros, block_tiles, panels_outside);
}

#endif
