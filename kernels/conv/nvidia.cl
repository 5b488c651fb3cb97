// Convolution on NVIDIA's tensor cores: float16 in, float32 sums.
//
// Build options: ROW_WARPS × FILTER_WARPS in a work-group; BANDS of 32 rows and VECTORS of 16 filters per warp;
// TILE_K (32 or 64) in each of STAGES; CHUNK channels (4 or 8) per copy from x, where RAGGED says that a
// pixel's last chunk is short.
// Weights are (groups, padded_k / 32, padded_filters, 32), with each 16 filters in the order that leaves
// a lane four neighbours.
#define ROW_LANES 8
#define GROUP_SIZE (32 * ROW_WARPS * FILTER_WARPS)
#include "conv/implicit_gemm.h"
#include "conv/ptx.h"

#define TILE_ROWS (ROW_WARPS * BANDS * 32)
#define TILE_FILTERS (FILTER_WARPS * VECTORS * 16)
#define LINE_BYTES (2 * TILE_K)
#define STAGE_BYTES ((TILE_ROWS + TILE_FILTERS) * LINE_BYTES)
#define CHUNKS (TILE_K / CHUNK)
// Lines that the work-group copies at once.
#define INPUT_LINES (GROUP_SIZE / CHUNKS)
#define WEIGHT_LINES (GROUP_SIZE / (TILE_K / 8))
#define INPUT_COPIES (TILE_ROWS / INPUT_LINES)
#if INPUT_LINES % 8 || WEIGHT_LINES % 8
#error "An item's lines must share one shuffle."
#endif

// A stage has a line for each row and each filter. Its 16-byte pieces are shuffled, so that the eight lines
// of a matrix fall in different banks.
INLINE uint in_stage(uint line, uint byte) {
    return line * LINE_BYTES + (byte ^ (TILE_K == 64 ? line % 8 : line / 2 % 4) * 16);
}

kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void conv_nvidia(
    CONV_ARGUMENTS, const Gemm gemm, global const ushort *weights, global const vec *bias,
    global vec *partials, global int *arrivals) {
    DECLARE_SHARED(stages, STAGES * STAGE_BYTES);
    const uint item = get_local_id(0), lane = item % 32, warp = item / 32;
    const int warp_row = warp / FILTER_WARPS * BANDS * 32, warp_filter = warp % FILTER_WARPS * VECTORS * 16;
    const int group = quotient(get_group_id(1), gemm.filter_tiles), split = get_group_id(2);
    const int first_row = get_group_id(0) * TILE_ROWS;
    const int first_filter = (get_group_id(1) - group * gemm.filter_tiles.divisor) * TILE_FILTERS;
    const int own_filter = first_filter + warp_filter + lane % 4 * 4;
    const int start = split * gemm.k_per_split;
    const int steps = (min(gemm.k_per_split, gemm.k - start) + TILE_K - 1) / TILE_K;

    Origin origins[INPUT_COPIES];
    global const ushort *windows[INPUT_COPIES];
    UNROLL for (int j = 0; j < INPUT_COPIES; j++) {
        origins[j] = window_origin(PASS(y), PASS(x), conv, gemm, first_row + item / CHUNKS + j * INPUT_LINES);
        windows[j] = (global const ushort *)x_data + group * gemm.depth + origins[j].at;
    }
    // A tile that overhangs the filters reads other weights, or the padding after them, for sums that go unused.
    const uint piece = item % (TILE_K / 8), weight_line = item / (TILE_K / 8);
    weights += (size_t)(group * gemm.padded_k + start + piece / 4 * 32) * gemm.padded_filters +
               32 * (first_filter + weight_line) + piece % 4 * 8;
    const uint input_place = in_stage(item / CHUNKS, item % CHUNKS * CHUNK * 2);
    const uint weight_place = in_stage(TILE_ROWS + weight_line, 16 * piece);

    // A step's tap is worked out during the step before, where the tensor cores hide the wait for it.
#define TAP(step) locate_tap(PASS(x), conv, gemm, start + (step) * TILE_K + item % CHUNKS * CHUNK)
#define START_COPIES(step, stage, tap)                                                                        \
    if ((step) < steps) {                                                                                      \
        UNROLL for (int j = 0; j < TILE_FILTERS; j += WEIGHT_LINES)                                            \
            COPY_STREAMED((stage) + weight_place + j * LINE_BYTES, weights + 32 * j);                          \
        weights += TILE_K * gemm.padded_filters;                                                              \
        const int bytes = 2 * (RAGGED ? min(tap.channels, CHUNK) : CHUNK);                                    \
        UNROLL for (int j = 0; j < INPUT_COPIES; j++)                                                          \
            COPY_CACHED((stage) + input_place + j * INPUT_LINES * LINE_BYTES, windows[j] + tap.at, 2 * CHUNK, \
                        is_inside(PASS(x), origins[j], tap) ? bytes : 0);                                     \
    }                                                                                                          \
    CLOSE_COPIES()

    Tap tap = TAP(0);
    NO_UNROLL for (int step = 0; step < STAGES - 1; step++) {
        START_COPIES(step, stages + step * STAGE_BYTES, tap);
        tap = TAP(step + 1);
    }
    vec biases[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++)
        biases[v] = bias[(group * gemm.padded_filters + min(own_filter + 16 * v, gemm.padded_filters - 4)) / 4];

    // As the instruction holds them: [16 rows][16 filters][8 filters].
    float4 products[2 * BANDS][VECTORS][2];
    UNROLL for (int i = 0; i < 2 * BANDS; i++)
        UNROLL for (int v = 0; v < VECTORS; v++) products[i][v][0] = products[i][v][1] = 0;
    uint reading = stages, writing = stages + (STAGES - 1) * STAGE_BYTES;
    NO_UNROLL for (int step = 0; step < steps; step++) {
        AWAIT_COPIES(STAGES - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int part = 0; part < TILE_K / 16; part++) {
            const uint byte = 32 * part;
            uint4 rows[2 * BANDS], filters[VECTORS];
            UNROLL for (int i = 0; i < 2 * BANDS; i++)
                rows[i] = LOAD_MATRICES(reading + in_stage(warp_row + lane % 16, byte + lane / 16 * 16) +
                                        16 * i * LINE_BYTES);
            UNROLL for (int v = 0; v < VECTORS; v++)
                filters[v] = LOAD_MATRICES(reading + (TILE_ROWS + 16 * v) * LINE_BYTES +
                                           in_stage(warp_filter + lane % 8 + lane / 16 * 8, byte + lane / 8 % 2 * 16));
            if (part == 0) {  // while those loads are under way
                START_COPIES(step + STAGES - 1, writing, tap);
                tap = TAP(step + STAGES);
            }
            UNROLL for (int i = 0; i < 2 * BANDS; i++) {
                UNROLL for (int v = 0; v < VECTORS; v++) {
                    products[i][v][0] = MULTIPLY_MATRICES(products[i][v][0], rows[i], filters[v].lo);
                    products[i][v][1] = MULTIPLY_MATRICES(products[i][v][1], rows[i], filters[v].hi);
                }
            }
        }
        writing = reading;
        reading = reading == stages + (STAGES - 1) * STAGE_BYTES ? stages : reading + STAGE_BYTES;
    }

    vec sums[4 * BANDS][VECTORS];
    FOR_SUMS(i, v) {
        const float4 left = products[i / 2][v][0], right = products[i / 2][v][1];
        sums[i][v] = i % 2 ? (vec)(left.hi, right.hi) : (vec)(left.lo, right.lo);
    }
    if (gemm.split_k > 1) {
        // The last split to arrive adds them all, in a fixed order so that results repeat.
        FOR_SUMS(i, v) store_fresh(partials + partial_index(gemm, split) + PARTIAL(i, v), sums[i][v]);
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        global int *arrived = arrivals + get_group_id(1) * get_num_groups(0) + get_group_id(0);
        if (item == 0) {
            FENCE_DEVICE();
            const bool is_last = atomic_inc(arrived) == gemm.split_k - 1;
            FENCE_DEVICE();
            if (is_last) atomic_xchg(arrived, 0);
            stages_memory[0].x = is_last;
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        if (!stages_memory[0].x) return;
        FOR_SUMS(i, v) sums[i][v] = 0;
        _Pragma("unroll 2") for (int part = 0; part < gemm.split_k; part++)
            FOR_SUMS(i, v) sums[i][v] += load_fresh(partials + partial_index(gemm, part) + PARTIAL(i, v));
    }
    FOR_SUMS(i, v) sums[i][v] += biases[v];
    UNROLL for (int band = 0; band < BANDS; band++)
        band_epilogue(PASS_CONV, gemm, sums + 4 * band, first_row + warp_row + 32 * band + lane / 4, group,
                    own_filter, 16);
}
