// 3×3 convolution at stride 1 on a CPU, by Winograd's method on tiles of m×m outputs.
//
// Weights stay as conv_direct packs them, and are transformed in registers on their way into the products.
// That costs two multiply-adds per vector; stored ready, they would be five times the size, slow to prepare,
// and slower to stream from memory than to use.
#include "conv.h"
#include "winograd.h"
#if CPU

#define GROUP_TILES (WIDTH == 16 ? 9 : 5)  // tiles in registers at once; one fewer is also compiled
#define FEW_TILES 4                        // and this many, for the smallest maps
#define SLAB 32                            // input channels taken at a time

// One worker's scratch memory. A "position" is a pair of points.
typedef struct {
    global float *inputs;  // (slabs, positions, pitch, SLAB)
    global vec *products;  // (positions, pitch, 2)
    global vec *weights;   // (3 + MAX_POINTS, SLAB, 2): one position's, a row's outer taps, every row's middle one
    int pitch;             // room for tiles
} Workspace;

INLINE void load_tile(const int m, Workspace space, int slot, Pixel tile, TENSOR(x), const Conv conv,
                      global const float *zeros) {
    const int n = m + 2, top = tile.row * m - conv.window.top, left = tile.column * m - conv.window.left;
    global const float *corner = (global const float *)x_data + x.offset + PIXEL(x, tile.n, top, left);
    global const float *cells[MAX_POINTS][MAX_POINTS];
    ROLLED for (int i = 0; i < n; i++) {
        FOR_UP_TO(j, n, MAX_POINTS) {
            const bool inside = ((uint)(top + i) < x.size[ROW]) & ((uint)(left + j) < x.size[COLUMN]);
            cells[i][j] = inside ? corner + PIXEL(x, 0, i, j) : zeros;
        }
    }
    const size_t step = space.pitch * SLAB;
    FOR_VECTORS(c, x.size[CHANNEL]) {
        vec halfway[MAX_POINTS][MAX_POINTS], line[MAX_POINTS], result[MAX_POINTS];
        ROLLED for (int i = 0; i < n; i++) {
            FOR_UP_TO(j, n, MAX_POINTS) line[j] = *(global const loose_vec *)(cells[i][j] + c);
            transform_inputs(m, line, halfway[i]);
        }
        global float *target = space.inputs + c / SLAB * n * n * step + slot * SLAB + c % SLAB;
        ROLLED for (int j = 0; j < n; j++) {
            FOR_UP_TO(i, n, MAX_POINTS) line[i] = halfway[i][j] * POINT_SCALES[m - 4][j];
            transform_inputs(m, line, result);
            FOR_UP_TO(i, n, MAX_POINTS)
                *(global vec *)(target + (i * n + j) * step) = result[i] * POINT_SCALES[m - 4][i];
        }
    }
}

INLINE void finish_products(const int m, global const vec *products, int pitch, vec bias, vec *outputs) {
    const int n = m + 2;
    vec halfway[MAX_POINTS][MAX_POINTS], line[MAX_POINTS], result[MAX_POINTS];
    ROLLED for (int j = 0; j < n; j++) {
        FOR_UP_TO(i, n, MAX_POINTS) line[i] = products[(i * n + j) * pitch * 2];
        if (j == 1) line[1] += bias;  // the point 1 counts once in every output
        transform_products(m, line, halfway[j]);
    }
    ROLLED for (int i = 0; i < m; i++) {
        FOR_UP_TO(j, n, MAX_POINTS) line[j] = halfway[j][i];
        transform_products(m, line, result);
        FOR_UP_TO(j, m, MAX_POINTS) outputs[i * MAX_POINTS + j] = result[j];
    }
}

INLINE void store_tile(int m, const vec *outputs, Pixel tile, int channel, CONV_ARGUMENTS) {
    const int rows = MIN(m, conv.rows - tile.row * m), columns = MIN(m, conv.columns - tile.column * m);
    const int side = m >> conv.pooled, top = tile.row * side, left = tile.column * side;
    const int kept_rows = MIN(side, y.size[ROW] - top), kept_columns = MIN(side, y.size[COLUMN] - left);
    ROLLED for (int i = 0; i < kept_rows; i++) {
        ROLLED for (int j = 0; j < kept_columns; j++) {
            const vec *cell = outputs + ((i * MAX_POINTS + j) << conv.pooled);
            vec sums = cell[0];
            if (conv.pooled) {
                const int across = 2 * j + 1 < columns, down = 2 * i + 1 < rows ? MAX_POINTS : 0;
                const vec upper = MAX(sums, cell[across]), lower = MAX(cell[down], cell[down + across]);
                sums = MAX(upper, lower);
            }
            finish(PASS_CONV, sums, PIXEL(y, tile.n, top + i, left + j) + channel,
                   PIXEL(residual, tile.n, top + i, left + j) + channel, y.size[CHANNEL] - channel);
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
} Ahead;

enum { LOAD_WEIGHTS, EVALUATE_WEIGHTS, EVALUATE_AND_KEEP };

// One position's products for one group of tiles.
INLINE void multiply_group(const int tiles, const int mode, Polynomial source, global vec *weights,
                           global const float *inputs, global vec *products, int depth, bool adds, Ahead ahead) {
    vec sums[GROUP_TILES][2];
    FOR_UP_TO(t, tiles, GROUP_TILES) sums[t][0] = sums[t][1] = 0;
    size_t k = 0;
    ROLLED do {
        PREFETCH(ahead.inputs + k * 4 * GROUP_TILES);
        PREFETCH(ahead.weights);
        ahead.weights += ahead.pace;
        const vec left = mode == LOAD_WEIGHTS ? weights[2 * k] : evaluate(source, 2 * k);
        const vec right = mode == LOAD_WEIGHTS ? weights[2 * k + 1] : evaluate(source, 2 * k + 1);
        if (mode == EVALUATE_AND_KEEP) weights[2 * k] = left, weights[2 * k + 1] = right;
        FOR_UP_TO(t, tiles, GROUP_TILES) {
            const float input = (inputs + k)[t * SLAB];
            sums[t][0] += input * left, sums[t][1] += input * right;
        }
    } while (++k < depth);
    if (adds) FOR_UP_TO(t, 2 * tiles, 2 * GROUP_TILES) sums[t / 2][t % 2] += products[t];
    FOR_UP_TO(t, 2 * tiles, 2 * GROUP_TILES) products[t] = sums[t / 2][t % 2];
}

// The middle column of taps at every point, since no position's products would make it on the way.
INLINE void evaluate_middles(int n, global vec *middles, global const vec *raw, size_t tap_step, int depth) {
    ROLLED for (int k = 0; k < 2 * depth; k++) {
        const vec top = raw[tap_step + k], middle = raw[4 * tap_step + k], bottom = raw[7 * tap_step + k];
        UNROLL for (int i = 1; i < MAX_POINTS; i++)
            if (i != AT_INFINITY && i < n) middles[i * 2 * SLAB + k] = top + POINTS[i] * (middle + POINTS[i] * bottom);
    }
}

// All positions for one slab of one panel. `raw` is its first tap; `next` is the slab to come, to prefetch.
static __attribute__((noinline)) void multiply_slab(int n, Workspace space, global const float *inputs,
                                                    int tile_count, global vec *raw, size_t tap_step,
                                                    global const vec *next, int depth, bool adds) {
    const int groups = (tile_count + GROUP_TILES - 1) / GROUP_TILES;
    const int full_groups = tile_count - groups * (GROUP_TILES - 1);
    global vec *middles = space.weights + 3 * 2 * SLAB;
    evaluate_middles(n, middles, raw, tap_step, depth);
    int pass = 0;
    ROLLED for (int i = 0; i < n; i++) {
        // The points 0 and infinity just pick the first and last of three taps.
        const bool picks_row = i == 0 || i == AT_INFINITY;
        global vec *picked = raw + (i ? 6 : 0) * tap_step;
        global vec *first = picks_row ? picked : space.weights + 2 * SLAB;
        global vec *last = picks_row ? picked + 2 * tap_step : space.weights + 4 * SLAB;
        ROLLED for (int turn = 0; turn < n; turn++) {
            // Those two come first, since they make the row's outer taps.
            const int j = turn == 1 ? AT_INFINITY : turn > 1 && turn <= AT_INFINITY ? turn - 1 : turn;
            Polynomial source = {first, picks_row ? picked + tap_step : middles + i * 2 * SLAB, last, POINTS[j]};
            global vec *weights = space.weights;
            int mode = groups > 1 ? EVALUATE_AND_KEEP : EVALUATE_WEIGHTS;
            if (turn < 2) {
                global const vec *column = raw + 2 * turn * tap_step;
                source = (Polynomial){column, column + 3 * tap_step, column + 6 * tap_step, POINTS[i]};
                weights = turn ? last : first;
                mode = picks_row ? LOAD_WEIGHTS : EVALUATE_AND_KEEP;
            }
            global const float *from = inputs + (i * n + j) * space.pitch * SLAB;
            global vec *to = space.products + (i * n + j) * space.pitch * 2;
            const int coming = turn == n - 1 ? n : turn == 0 ? AT_INFINITY : turn < AT_INFINITY ? turn : turn + 1;
            ROLLED for (int group = 0; group < groups; group++, pass++) {
                // Each of the first 36 passes asks for a quarter of one of the next slab's taps.
                const Ahead ahead = {
                    (global const char *)(from + (coming - j) * space.pitch * SLAB),
                    (global const char *)(next + MIN(pass / 4, 8) * tap_step + pass % 4 * SLAB / 2),
                    pass < 36 ? sizeof(vec) / 2 : 0,
                };
#define MULTIPLY_AS(tiles, mode) multiply_group(tiles, mode, source, weights, from, to, depth, adds, ahead)
#define MULTIPLY(tiles)                                                       \
    (mode == LOAD_WEIGHTS       ? MULTIPLY_AS(tiles, LOAD_WEIGHTS)            \
     : mode == EVALUATE_WEIGHTS ? MULTIPLY_AS(tiles, EVALUATE_WEIGHTS)        \
                                : MULTIPLY_AS(tiles, EVALUATE_AND_KEEP))
                const int tiles = GROUP_TILES - (group >= full_groups);
                if (tiles == GROUP_TILES)
                    MULTIPLY(GROUP_TILES);
                else if (GROUP_TILES - 1 > FEW_TILES && tile_count <= FEW_TILES)
                    MULTIPLY(FEW_TILES);
                else
                    MULTIPLY(GROUP_TILES - 1);
                from += tiles * SLAB, to += tiles * 2;
                mode = LOAD_WEIGHTS;
            }
        }
    }
}

// Calls a function with m as a constant, so that its loops unroll.
#define FOR_SIZE(m, function, ...) \
    (m == 4 ? function(4, __VA_ARGS__) : m == 5 ? function(5, __VA_ARGS__) : function(6, __VA_ARGS__))

// A unit of work is one panel of filters over one block of tiles. A worker transforms a block's inputs once.
INLINE void winograd_share(Share share, CONV_ARGUMENTS, global vec *weights, global const vec *bias,
                           global const float *zeros, global float *scratch, int scratch_each, int m, int blocks,
                           int pitch) {
    const int n = m + 2, depth = x.size[CHANNEL], panels = (y.size[CHANNEL] + 2 * WIDTH - 1) / (2 * WIDTH);
    const int tile_rows = (conv.rows + m - 1) / m, tile_columns = (conv.columns + m - 1) / m;
    const int tile_count = y.size[BATCH] * tile_rows * tile_columns;
    const size_t tap_step = 2 * depth, slab_floats = n * n * pitch * SLAB;
    Workspace space;
    space.weights = (global vec *)(scratch + (size_t)share.index * scratch_each);
    space.products = space.weights + (3 + MAX_POINTS) * 2 * SLAB;
    space.inputs = (global float *)(space.products + n * n * pitch * 2);
    space.pitch = pitch;
    int loaded = -1;
    FOR_SHARE(unit, blocks * panels, share) {
        const int block = unit / panels, panel = unit % panels;
        const int first = (long)tile_count * block / blocks, length = (long)tile_count * (block + 1) / blocks - first;
        ROLLED for (int t = 0; t < (block == loaded ? 0 : length); t++)
            FOR_SIZE(m, load_tile, space, t, locate(first + t, tile_rows, tile_columns), PASS(x), conv, zeros);
        loaded = block;
        global vec *own = weights + panel * 9 * tap_step;
        ROLLED for (int c = 0; c < depth; c += SLAB) {
            global const vec *next = c + SLAB < depth ? own + 2 * (c + SLAB) : panel + 1 < panels ? own + 9 * tap_step : weights;
            multiply_slab(n, space, space.inputs + c / SLAB * slab_floats, length, own + 2 * c, tap_step, next,
                          MIN(SLAB, depth - c), c > 0);
        }
        ROLLED for (int t = 0; t < length; t++) {
            const Pixel tile = locate(first + t, tile_rows, tile_columns);
            ROLLED for (int v = 0; v < 2 && (2 * panel + v) * WIDTH < y.size[CHANNEL]; v++) {
                vec outputs[MAX_POINTS * MAX_POINTS];
                FOR_SIZE(m, finish_products, space.products + 2 * t + v, pitch, bias[2 * panel + v], outputs);
                store_tile(m, outputs, tile, (2 * panel + v) * WIDTH, PASS_CONV);
            }
        }
    }
}

kernel void conv_winograd(CONV_ARGUMENTS, global vec *weights, global const vec *bias, global const float *zeros,
                          global float *scratch, int scratch_each, int m, int blocks, int pitch) {
    winograd_share(OWN_SHARE, PASS_CONV, weights, bias, zeros, scratch, scratch_each, m, blocks, pitch);
}

#endif
