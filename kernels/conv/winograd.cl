// 3×3 convolution at stride 1 on a CPU, by Winograd's method on tiles of up to m×m outputs.
//
// A map is cut into nearly equal tiles, 13 rows into 4, 4 and 5, so that no work goes into an overhang. The
// smaller tiles use the same points as the larger, less the last, and sit out the products at that one.
// At a dilation of d, every d-th row or column belongs to one "phase", which is tiled as an undilated map.
//
// Weights stay as conv_direct packs them, and are transformed in registers on their way into the products.
// That costs two multiply-adds per vector; stored ready, they would be five times the size, slow to prepare,
// and slower to stream from memory than to use.
#include "conv/conv.h"
#include "conv/winograd.h"
#if CPU

#define GROUP_TILES (WIDTH == 16 ? 9 : 5)  // tiles in registers at once; one fewer is also compiled
#define FEW_TILES (WIDTH == 16 ? 4 : 3)    // and this many, for the smallest maps and the last point
#define SLAB (WIDTH == 16 ? 32 : 64)       // input channels taken at a time
#define MAX_WINOGRAD_TILES 54              // in a block

// Calls a function with a tile's side as a constant, so that its loops unroll. Sides below 4 are run as 4.
#define FOR_SIDE(side, function, ...)                  \
    if (side <= 4) function(4, __VA_ARGS__);           \
    else if (side == 5) function(5, __VA_ARGS__);      \
    else function(6, __VA_ARGS__)

typedef struct {
    int start, end;
} Span;

INLINE int points_of(Span side) { return MAX(side.end - side.start, 4) + 2; }

typedef struct {
    Pixel phase;         // its first output
    Span rows, columns;  // in the phase's outputs, before pooling
} WinogradTile;

typedef struct {
    int length;
    WinogradTile tiles[MAX_WINOGRAD_TILES];
    Span down[MAX_POINTS], across[MAX_POINTS];  // the tiles that use each point
} Block;

// One worker's scratch memory. A "position" is a pair of points.
typedef struct {
    global float *inputs;  // (slabs, positions, pitch, spacing)
    global vec *products;  // (positions, pitch, 2)
    global vec *weights;   // (3 + MAX_POINTS, SLAB, 2): one position's, a row's outer taps, every row's middle one
    int points, pitch;     // room for points along each axis, and for tiles
} Workspace;

// Floats from one tile's inputs to the next one's. Gaps would leave cache sets unused, but nine tiles need a
// constant, as there are too few registers for their addresses.
INLINE int spacing_of(int depth) { return WIDTH == 16 ? SLAB : MIN(SLAB, (depth + 15) / 16 * 16); }

// One of `count` nearly equal parts of an axis. None splits a pooling window.
INLINE Span part_of(int length, int index, int count, int pooled) {
    const long cells = (length + pooled) >> pooled;
    return (Span){(int)(cells * index / count) << pooled, (int)(cells * (index + 1) / count) << pooled};
}

INLINE void extend(Span *spans, int points, int slot) {
    NO_UNROLL for (int i = 0; i < points; i++) spans[i] = (Span){spans[i].end ? spans[i].start : slot, slot + 1};
}

INLINE int phase_rows(const Conv conv) { return (conv.rows - 1) / conv.window.row_dilation + 1; }
INLINE int phase_columns(const Conv conv) { return (conv.columns - 1) / conv.window.column_dilation + 1; }

// Tiles go tall, tall and wide, wide, neither: then those that use a position are neighbours.
INLINE void arrange_block(Block *block, int first, int length, int tile_rows, int tile_columns, const Conv conv) {
    const int rows = phase_rows(conv), columns = phase_columns(conv);
    const int short_points = points_of(part_of(rows, 0, tile_rows, conv.pooled));
    const int narrow_points = points_of(part_of(columns, 0, tile_columns, conv.pooled));
    WinogradTile tiles[MAX_WINOGRAD_TILES];
    NO_UNROLL for (int t = 0; t < length; t++) {
        const Pixel p = locate(first + t, tile_rows, tile_columns);
        tiles[t] = (WinogradTile){locate(p.n, conv.window.row_dilation, conv.window.column_dilation),
                                  part_of(rows, p.row, tile_rows, conv.pooled),
                                  part_of(columns, p.column, tile_columns, conv.pooled)};
    }
    block->length = 0;
    NO_UNROLL for (int i = 0; i < MAX_POINTS; i++) block->down[i] = block->across[i] = (Span){0, 0};
    NO_UNROLL for (int kind = 0; kind < 4; kind++) {
        NO_UNROLL for (int t = 0; t < length; t++) {
            const int down = points_of(tiles[t].rows), across = points_of(tiles[t].columns);
            if ((down > short_points) != (kind < 2) || (across > narrow_points) != (kind == 1 || kind == 2)) continue;
            extend(block->down, down, block->length), extend(block->across, across, block->length);
            block->tiles[block->length++] = tiles[t];
        }
    }
}

INLINE void input_transform_rows(const int m, int rows, global const float *cells[][MAX_POINTS], int channel,
                      vec halfway[][MAX_POINTS]) {
    NO_UNROLL for (int i = 0; i < rows; i++) {
        vec line[MAX_POINTS], result[MAX_POINTS];
        FOR_UP_TO(j, m + 2, MAX_POINTS) line[j] = *(global const unaligned_vec *)(cells[i][j] + channel);
        transform_inputs(m, line, result);
        FOR_UP_TO(j, m + 2, MAX_POINTS) halfway[i][j] = result[j] * POINT_SCALES[m - 4][j];
    }
}

INLINE void input_transform_columns(const int m, int columns, vec halfway[][MAX_POINTS], global float *target, size_t row_step,
                         size_t step) {
    NO_UNROLL for (int j = 0; j < columns; j++, target += step) {
        vec line[MAX_POINTS], result[MAX_POINTS];
        FOR_UP_TO(i, m + 2, MAX_POINTS) line[i] = halfway[i][j];
        transform_inputs(m, line, result);
        FOR_UP_TO(i, m + 2, MAX_POINTS) *(global vec *)(target + i * row_step) = result[i] * POINT_SCALES[m - 4][i];
    }
}

INLINE void input_transform(Workspace space, int slot, WinogradTile tile, TENSOR(x), const Conv conv,
                      global const float *zeros) {
    const int dy = conv.window.row_dilation, dx = conv.window.column_dilation;
    const int top = tile.phase.row + tile.rows.start * dy - conv.window.top;
    const int left = tile.phase.column + tile.columns.start * dx - conv.window.left;
    const int down = points_of(tile.rows), across = points_of(tile.columns);
    global const float *corner = (global const float *)x_data + x.offset + PIXEL(x, tile.phase.n, top, left);
    global const float *cells[MAX_POINTS][MAX_POINTS];
    NO_UNROLL for (int i = 0; i < down; i++) {
        UNROLL for (int j = 0; j < MAX_POINTS; j++) {
            const bool inside = ((uint)(top + i * dy) < x.size[ROW]) & ((uint)(left + j * dx) < x.size[COLUMN]);
            cells[i][j] = inside ? corner + PIXEL(x, 0, i * dy, j * dx) : zeros;
        }
    }
    const size_t spacing = spacing_of(x.size[CHANNEL]), step = space.pitch * spacing, row_step = space.points * step;
    FOR_VECTORS(c, x.size[CHANNEL]) {
        vec halfway[MAX_POINTS][MAX_POINTS];
        FOR_SIDE(across - 2, input_transform_rows, down, cells, c, halfway);
        global float *target = space.inputs + c / SLAB * space.points * row_step + slot * spacing + c % SLAB;
        FOR_SIDE(down - 2, input_transform_columns, across, halfway, target, row_step, step);
    }
}

INLINE void output_transform_columns(const int m, int columns, Workspace space, global const vec *products, vec bias,
                           vec halfway[][MAX_POINTS]) {
    NO_UNROLL for (int j = 0; j < columns; j++) {
        vec line[MAX_POINTS];
        FOR_UP_TO(i, m + 2, MAX_POINTS) line[i] = products[(i * space.points + j) * space.pitch * 2];
        if (j == 1) line[1] += bias;  // the point 1 counts once in every output
        transform_products(m, line, halfway[j]);
    }
}

INLINE void output_transform_rows(const int m, int rows, vec halfway[][MAX_POINTS], vec *outputs) {
    NO_UNROLL for (int i = 0; i < rows; i++) {
        vec line[MAX_POINTS], result[MAX_POINTS];
        FOR_UP_TO(j, m + 2, MAX_POINTS) line[j] = halfway[j][i];
        transform_products(m, line, result);
        FOR_UP_TO(j, m, MAX_POINTS) outputs[i * MAX_POINTS + j] = result[j];
    }
}

INLINE void store_tile(const vec *outputs, WinogradTile tile, int channel, CONV_ARGUMENTS) {
    const int rows = MIN(tile.rows.end, conv.rows) - tile.rows.start;
    const int columns = MIN(tile.columns.end, conv.columns) - tile.columns.start;
    const int dy = conv.window.row_dilation, dx = conv.window.column_dilation;
    const int top = tile.phase.row + (tile.rows.start >> conv.pooled) * dy;
    const int left = tile.phase.column + (tile.columns.start >> conv.pooled) * dx;
    const int bottom = MIN((tile.rows.end >> conv.pooled) * dy, y.size[ROW]);
    const int right = MIN((tile.columns.end >> conv.pooled) * dx, y.size[COLUMN]);
    NO_UNROLL for (int i = 0, row = top; row < bottom; i++, row += dy) {
        NO_UNROLL for (int j = 0, column = left; column < right; j++, column += dx) {
            const vec *cell = outputs + ((i * MAX_POINTS + j) << conv.pooled);
            vec sums = cell[0];
            if (conv.pooled) {
                const int across = 2 * j + 1 < columns, down = 2 * i + 1 < rows ? MAX_POINTS : 0;
                const vec upper = MAX(sums, cell[across]), lower = MAX(cell[down], cell[down + across]);
                sums = MAX(upper, lower);
            }
            epilogue(PASS_CONV, sums, PIXEL(y, tile.phase.n, row, column) + channel,
                   PIXEL(residual, tile.phase.n, row, column) + channel, y.size[CHANNEL] - channel);
        }
    }
}

// Three runs of weights, to be evaluated at a point.
typedef struct {
    global const vec *first, *middle, *last;
    float point;
} Polynomial;

INLINE vec evaluate(Polynomial p, size_t index) {
    return p.first[index] + p.point * (p.middle[index] + p.point * p.last[index]);
}

// What to ask the caches for during a group's products.
typedef struct {
    global const char *inputs, *weights;
    size_t pace;
} Prefetch;

enum { LOAD_WEIGHTS, EVALUATE_WEIGHTS, EVALUATE_AND_KEEP };

// One position's products for one group of tiles.
INLINE void multiply_group(const int tiles, const int mode, Polynomial source, global vec *weights,
                           global const float *inputs, size_t spacing, global vec *products, int depth, bool adds,
                           Prefetch ahead) {
    vec sums[GROUP_TILES][2];
    FOR_UP_TO(t, tiles, GROUP_TILES) sums[t][0] = sums[t][1] = 0;
    size_t k = 0;
    NO_UNROLL do {
        PREFETCH(ahead.inputs + k * 4 * GROUP_TILES);
        PREFETCH(ahead.weights);
        ahead.weights += ahead.pace;
        const vec left = mode == LOAD_WEIGHTS ? weights[2 * k] : evaluate(source, 2 * k);
        const vec right = mode == LOAD_WEIGHTS ? weights[2 * k + 1] : evaluate(source, 2 * k + 1);
        if (mode == EVALUATE_AND_KEEP) weights[2 * k] = left, weights[2 * k + 1] = right;
        FOR_UP_TO(t, tiles, GROUP_TILES) {
            const float input = (inputs + k)[t * spacing];
            sums[t][0] += input * left, sums[t][1] += input * right;
        }
    } while (++k < depth);
    if (adds) FOR_UP_TO(t, 2 * tiles, 2 * GROUP_TILES) sums[t / 2][t % 2] += products[t];
    FOR_UP_TO(t, 2 * tiles, 2 * GROUP_TILES) products[t] = sums[t / 2][t % 2];
}

// The middle column of taps at every point, since no position's products would make it on the way.
INLINE void evaluate_middles(int n, global vec *middles, global const vec *raw, size_t tap_step, int depth) {
    NO_UNROLL for (int k = 0; k < 2 * depth; k++) {
        const vec top = raw[tap_step + k], middle = raw[4 * tap_step + k], bottom = raw[7 * tap_step + k];
        UNROLL for (int i = 1; i < MAX_POINTS; i++)
            if (i != AT_INFINITY && i < n) middles[i * 2 * SLAB + k] = top + POINTS[i] * (middle + POINTS[i] * bottom);
    }
}

// 0 and infinity come first, since they make a row's outer taps.
constant int POINT_ORDER[MAX_POINTS] = {0, AT_INFINITY, 1, 2, 3, 4, 6, 7};

// All positions for one slab of one panel. `raw` is its first tap; `next` is the slab to come, to prefetch.
static __attribute__((noinline)) void multiply_slab(const Block *block, Workspace space, global const float *inputs,
                                                    global vec *raw, size_t tap_step, global const vec *next,
                                                    int depth, bool adds) {
    const int n = space.points, spacing = spacing_of(tap_step / 2);
    global vec *middles = space.weights + 3 * 2 * SLAB;
    evaluate_middles(n, middles, raw, tap_step, depth);
    int pass = 0;
    NO_UNROLL for (int i = 0; i < n; i++) {
        // The points 0 and infinity just pick the first and last of three taps.
        const bool picks_row = i == 0 || i == AT_INFINITY;
        global vec *picked = raw + (i ? 6 : 0) * tap_step;
        global vec *first = picks_row ? picked : space.weights + 2 * SLAB;
        global vec *last = picks_row ? picked + 2 * tap_step : space.weights + 4 * SLAB;
        NO_UNROLL for (int turn = 0; turn < n; turn++) {
            const int j = POINT_ORDER[turn];
            const int start = MAX(block->down[i].start, block->across[j].start);
            const int tile_count = MIN(block->down[i].end, block->across[j].end) - start;
            if (tile_count <= 0) continue;
            const int groups = (tile_count + GROUP_TILES - 1) / GROUP_TILES;
            const int full_groups = tile_count - groups * (GROUP_TILES - 1);
            Polynomial source = {first, picks_row ? picked + tap_step : middles + i * 2 * SLAB, last, POINTS[j]};
            global vec *weights = space.weights;
            int mode = groups > 1 ? EVALUATE_AND_KEEP : EVALUATE_WEIGHTS;
            if (turn < 2) {
                global const vec *column = raw + 2 * turn * tap_step;
                source = (Polynomial){column, column + 3 * tap_step, column + 6 * tap_step, POINTS[i]};
                weights = turn ? last : first;
                mode = picks_row ? LOAD_WEIGHTS : EVALUATE_AND_KEEP;
            }
            // Tiles that only fill a group have no use for this position, or are not there.
            const int filled = tile_count <= FEW_TILES ? FEW_TILES : MAX(tile_count, groups * (GROUP_TILES - 1));
            const int slot = (i * n + j) * space.pitch + MIN(start, space.pitch - filled);
            global const float *from = inputs + slot * spacing;
            global vec *to = space.products + slot * 2;
            const int coming = turn == n - 1 ? n : POINT_ORDER[turn + 1];
            NO_UNROLL for (int group = 0; group < groups; group++, pass++) {
                // Each of the first 36 passes asks for a quarter of one of the next slab's taps.
                const Prefetch ahead = {
                    (global const char *)(from + (coming - j) * space.pitch * spacing),
                    (global const char *)(next + MIN(pass / 4, 8) * tap_step + pass % 4 * SLAB / 2),
                    pass < 36 ? sizeof(vec) / 2 : 0,
                };
#define MULTIPLY_AS(tiles, mode) multiply_group(tiles, mode, source, weights, from, spacing, to, depth, adds, ahead)
#define MULTIPLY(tiles)                                                        \
    do {                                                                       \
        if (mode == LOAD_WEIGHTS) MULTIPLY_AS(tiles, LOAD_WEIGHTS);            \
        else if (mode == EVALUATE_WEIGHTS) MULTIPLY_AS(tiles, EVALUATE_WEIGHTS); \
        else MULTIPLY_AS(tiles, EVALUATE_AND_KEEP);                            \
    } while (0)
                const int tiles = GROUP_TILES - (group >= full_groups);
                if (tiles == GROUP_TILES)
                    MULTIPLY(GROUP_TILES);
                else if (GROUP_TILES - 1 > FEW_TILES && tile_count <= FEW_TILES)
                    MULTIPLY(FEW_TILES);
                else
                    MULTIPLY(GROUP_TILES - 1);
                from += tiles * spacing, to += tiles * 2;
                mode = LOAD_WEIGHTS;
            }
        }
    }
}

// A unit of work is one panel of filters over one block of tiles. A worker transforms a block's inputs once.
INLINE void winograd_share(Share share, CONV_ARGUMENTS, global vec *weights, global const vec *bias,
                           global const float *zeros, global float *scratch, int scratch_stride, int m, int blocks,
                           int pitch) {
    const int n = m + 2, depth = x.size[CHANNEL], panels = (y.size[CHANNEL] + 2 * WIDTH - 1) / (2 * WIDTH);
    const int tile_rows = (phase_rows(conv) + m - 1) / m, tile_columns = (phase_columns(conv) + m - 1) / m;
    const int phases = y.size[BATCH] * conv.window.row_dilation * conv.window.column_dilation;
    const int tile_count = phases * tile_rows * tile_columns;
    const size_t tap_step = 2 * depth, slab_floats = n * n * pitch * SLAB;
    Workspace space;
    space.weights = (global vec *)(scratch + (size_t)share.index * scratch_stride);
    space.products = space.weights + (3 + MAX_POINTS) * 2 * SLAB;
    space.inputs = (global float *)(space.products + n * n * pitch * 2);
    space.points = n, space.pitch = pitch;
    Block block;
    int loaded = -1;
    FOR_SHARE(unit, blocks * panels, share) {
        const int number = unit / panels, panel = unit % panels;
        if (number != loaded) {
            const Span range = part_of(tile_count, number, blocks, 0);
            arrange_block(&block, range.start, range.end - range.start, tile_rows, tile_columns, conv);
            NO_UNROLL for (int t = 0; t < block.length; t++) input_transform(space, t, block.tiles[t], PASS(x), conv, zeros);
            loaded = number;
        }
        global vec *own = weights + panel * 9 * tap_step;
        global const vec *next_panel = panel + 1 < panels ? own + 9 * tap_step : weights;
#define MULTIPLY_SLAB(c)                                                                           \
    multiply_slab(&block, space, space.inputs + c / SLAB * slab_floats, own + 2 * c, tap_step, \
                  c + SLAB < depth ? own + 2 * (c + SLAB) : next_panel, MIN(SLAB, depth - c), c > 0)
        // PoCL 7.2 inlines these in spite of noinline. As a single call, the inner loops then spill registers.
        MULTIPLY_SLAB(0);
        NO_UNROLL for (int c = SLAB; c < depth; c += SLAB) MULTIPLY_SLAB(c);
        NO_UNROLL for (int t = 0; t < block.length; t++) {
            const WinogradTile tile = block.tiles[t];
            const int down = points_of(tile.rows), across = points_of(tile.columns);
            NO_UNROLL for (int v = 0; v < 2 && (2 * panel + v) * WIDTH < y.size[CHANNEL]; v++) {
                vec halfway[MAX_POINTS][MAX_POINTS], outputs[MAX_POINTS * MAX_POINTS];
                global const vec *products = space.products + 2 * t + v;
                FOR_SIDE(down - 2, output_transform_columns, across, space, products, bias[2 * panel + v], halfway);
                FOR_SIDE(across - 2, output_transform_rows, down - 2, halfway, outputs);
                store_tile(outputs, tile, (2 * panel + v) * WIDTH, PASS_CONV);
            }
        }
    }
}

kernel void conv_winograd(CONV_ARGUMENTS, global vec *weights, global const vec *bias, global const float *zeros,
                          global float *scratch, int scratch_stride, int m, int blocks, int pitch) {
    winograd_share(OWN_SHARE, PASS_CONV, weights, bias, zeros, scratch, scratch_stride, m, blocks, pitch);
}

#endif
