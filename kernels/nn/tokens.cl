// What transformers need beyond attention. See LayerNorm and GridSample in detect/graph.
#include "common/softmax.h"

#define TOKEN_GROUP 128  // the most items in a work-group

// The sum over a line's items. All of the work-group must call it.
INLINE float line_sum(local float *partial, vec own) {
    const float total = REDUCE(SUM, own);
#if CPU
    return total;
#else
    const int lanes = get_local_size(0), first = get_local_id(1) * lanes;
    barrier(CLK_LOCAL_MEM_FENCE);
    partial[first + get_local_id(0)] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    float sum = 0;
    for (int lane = 0; lane < lanes; lane++) sum += partial[first + lane];
    return sum;
#endif
}

// Along axis 0, which is adjacent in both tensors.
INLINE void normalise_line(TENSOR(y), TENSOR(x), global const float *scale, global const float *shift, float eps,
                           local float *partial, int line, bool stores, global int *overflow) {
    const int length = x.size[0];
    const int3 starts = line_starts(y, x, x, 1, line);
    vec sums = 0, squares = 0;
    FOR_VECTORS(i, length) sums += LANE_IDS < length - i ? LOAD_VEC(x, starts.y + i) : (vec)0;
    const float mean = line_sum(partial, sums) / length;
    FOR_VECTORS(i, length) {
        const vec deviation = LANE_IDS < length - i ? LOAD_VEC(x, starts.y + i) - mean : (vec)0;
        squares += deviation * deviation;
    }
    const float factor = rsqrt(line_sum(partial, squares) / length + eps);
    FOR_VECTORS(i, stores ? length : 0) {
        const vec gain = factor * *(global const vec *)(scale + i);
        const vec value = (LOAD_VEC(x, starts.y + i) - mean) * gain + *(global const vec *)(shift + i);
        CHECK_RANGE(y, value, length - i, overflow);
        STORE_SOME(y, starts.x + i, value, length - i);
    }
}

kernel void layer_norm(TENSOR(y), TENSOR(x), global const float *scale, global const float *shift, float eps,
                       int line_count, global int *overflow) {
    local float partial[TOKEN_GROUP];
#if CPU
    FOR_OUTER(line, line_count) normalise_line(PASS(y), PASS(x), scale, shift, eps, partial, line, true, overflow);
#else
    const int line = (get_group_id(2) * get_num_groups(1) + get_group_id(1)) * get_local_size(1) + get_local_id(1);
    normalise_line(PASS(y), PASS(x), scale, shift, eps, partial, MIN(line, line_count - 1), line < line_count, overflow);
#endif
}

// x and y are channels-last. A position is (grid + 1) * reach + shift, in cells.
kernel void grid_sample(TENSOR(y), TENSOR(x), TENSOR(grid), float reach_x, float reach_y, float shift,
                        global int *overflow) {
    FOR_OUTER(index, PIXEL_COUNT(y)) {
        const Pixel p = locate(index, y.size[ROW], y.size[COLUMN]);
        const int at = p.n * grid.stride[0] + p.row * grid.stride[1] + p.column * grid.stride[2];
        const float2 place = ((float2)(LOAD(grid, at), LOAD(grid, at + grid.stride[3])) + 1.0f) * (float2)(reach_x, reach_y) + shift;
        // Far outside, and for NaN, every tap misses the map.
        const float across = MIN(MAX(place.x, -2.0f), x.size[COLUMN] + 1.0f), down = MIN(MAX(place.y, -2.0f), x.size[ROW] + 1.0f);
        const int left = (int)(across + 2.0f) - 2, top = (int)(down + 2.0f) - 2;
        const float right_share = across - left, lower_share = down - top;
        FOR_VECTORS(c, y.size[CHANNEL]) {
            vec total = 0;
            UNROLL for (int tap = 0; tap < 4; tap++) {
                const int row = top + tap / 2, column = left + tap % 2;
                const float weight = (tap / 2 ? lower_share : 1 - lower_share) * (tap % 2 ? right_share : 1 - right_share);
                if ((uint)row < x.size[ROW] && (uint)column < x.size[COLUMN])
                    total += weight * LOAD_CHANNELS(x, PIXEL(x, p.n, row, column) + c);
            }
            CHECK_RANGE(y, total, y.size[CHANNEL] - c, overflow);
            STORE_SOME(y, PIXEL(y, p.n, p.row, p.column) + c, total, y.size[CHANNEL] - c);
        }
    }
}
