// Convolution for any GPU, in standard OpenCL C. It assumes nothing about subgroups.
//
// Build options: ROW_LANES × FILTER_LANES items in a work-group; BANDS and VECTORS per item; TILE_K at a time along K.
// Weights are (groups, padded_k, padded_filters), in float16 if HALF.
#define GROUP_SIZE (ROW_LANES * FILTER_LANES)
#include "conv/implicit_gemm.h"

#define TILE_ROWS (ROW_LANES * 4 * BANDS)
#define TILE_VECTORS (FILTER_LANES * VECTORS)
#define CHUNKS (TILE_K / 4)
#define INPUT_LOADS ((TILE_ROWS * CHUNKS + GROUP_SIZE - 1) / GROUP_SIZE)
#define WEIGHT_LOADS ((TILE_VECTORS * TILE_K + GROUP_SIZE - 1) / GROUP_SIZE)

// Work-groups cannot wait for each other, so split-K takes a second launch, which `reduces` the partial sums.
kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void conv_gpu(
    CONV_ARGUMENTS, const Gemm gemm, global const void *weights, global const vec *bias,
    global vec *partials, int reduces) {
    local vec inputs[CHUNKS][TILE_ROWS + 2], filters[TILE_K][TILE_VECTORS];
    const uint item = get_local_id(0), lane = item % FILTER_LANES, row = item / FILTER_LANES;
    const int group = quotient(get_group_id(1), gemm.filter_tiles), split = get_group_id(2);
    const int first_row = get_group_id(0) * TILE_ROWS, vector_count = gemm.padded_filters / 4;
    const int first_vector = (get_group_id(1) - group * gemm.filter_tiles.divisor) * TILE_VECTORS;
    const int start = split * gemm.k_per_split;
    const int stop = reduces ? start : min(start + gemm.k_per_split, gemm.k);

    vec sums[4 * BANDS][VECTORS];
    FOR_SUMS(i, v) {
        const int vector = min(first_vector + v * FILTER_LANES + (int)lane, vector_count - 1);
        sums[i][v] = split || reduces ? (vec)0 : bias[group * vector_count + vector];
    }
    Origin origins[INPUT_LOADS];
    UNROLL for (int j = 0; j < INPUT_LOADS; j++) {
        origins[j] = window_origin(PASS(y), PASS(x), conv, gemm, first_row + (item + j * GROUP_SIZE) / CHUNKS);
        origins[j].at += group * gemm.depth;
    }

    // Each turn asks for the next step's values, and multiplies this step's while they come.
    for (int k = start; k < stop + TILE_K && start < stop; k += TILE_K) {
        vec next_inputs[INPUT_LOADS], next_filters[WEIGHT_LOADS];
        if (k < stop) {
            UNROLL for (int j = 0; j < INPUT_LOADS; j++) {
                const Tap tap = locate_tap(PASS(x), conv, gemm, k + (item + j * GROUP_SIZE) % CHUNKS * 4);
                const int count = is_inside(PASS(x), origins[j], tap) ? tap.channels : 0;
                const vec values = count ? load_aligned(x_data, HALF, origins[j].at + tap.at) : (vec)0;
                next_inputs[j] = (int4)(0, 1, 2, 3) < count ? values : (vec)0;
            }
            UNROLL for (int j = 0; j < WEIGHT_LOADS; j++) {
                const uint place = item + j * GROUP_SIZE;
                const int line = group * gemm.padded_k + k + place / TILE_VECTORS % TILE_K;
                const int vector = min(first_vector + (int)(place % TILE_VECTORS), vector_count - 1);
                next_filters[j] = load_aligned(weights, HALF, 4 * (line * vector_count + vector));
            }
        }
        if (k > start) {
            UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
                vec taps[4][VECTORS];
                FOR_BAND(t, v) taps[t][v] = filters[4 * chunk + t][v * FILTER_LANES + lane];
                UNROLL for (int i = 0; i < 4 * BANDS; i++) {
                    const vec a = inputs[chunk][i * ROW_LANES + row];
                    UNROLL for (int v = 0; v < VECTORS; v++) {
                        sums[i][v] += a.x * taps[0][v];
                        sums[i][v] += a.y * taps[1][v];
                        sums[i][v] += a.z * taps[2][v];
                        sums[i][v] += a.w * taps[3][v];
                    }
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int j = 0; j < INPUT_LOADS; j++) {
            const uint place = item + j * GROUP_SIZE;
            if (k < stop && place < TILE_ROWS * CHUNKS) inputs[place % CHUNKS][place / CHUNKS] = next_inputs[j];
        }
        UNROLL for (int j = 0; j < WEIGHT_LOADS; j++) {
            const uint place = item + j * GROUP_SIZE;
            if (k < stop && place < TILE_VECTORS * TILE_K)
                filters[place / TILE_VECTORS][place % TILE_VECTORS] = next_filters[j];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    if (gemm.split_k > 1 && !reduces) {
        FOR_SUMS(i, v) partials[partial_index(gemm, split) + PARTIAL(i, v)] = sums[i][v];
        return;
    }
    NO_UNROLL for (int part = 0; part < (reduces ? gemm.split_k : 0); part++)
        FOR_SUMS(i, v) sums[i][v] += partials[partial_index(gemm, part) + PARTIAL(i, v)];
    UNROLL for (int band = 0; band < BANDS; band++)
        band_epilogue(PASS_CONV, gemm, sums + 4 * band, first_row + 4 * band * ROW_LANES + row, group,
                    4 * (first_vector + lane), 4 * FILTER_LANES);
}
