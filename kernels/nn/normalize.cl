// Normalize and LRN, on channels-last maps. See detect/graph/normalize.py.
#include "common/softmax.h"

INLINE float sum_of_squares(TENSOR(x), int start, int length) {
    vec total = 0;
    NO_UNROLL for (int i = 0; i < length; i += WIDTH) {
        const vec values = LOAD_VEC(x, start + i);
        total += LANE_IDS < length - i ? values * values : (vec)0;
    }
    return REDUCE(SUM, total);
}

// One sum for each cell, in order.
kernel void cell_squares(global float *sums, TENSOR(x)) {
    FOR_OUTER(index, PIXEL_COUNT(x)) {
        const Pixel p = locate(index, x.size[ROW], x.size[COLUMN]);
        sums[index] = sum_of_squares(PASS(x), PIXEL(x, p.n, p.row, p.column), x.size[CHANNEL]);
    }
}

// Adds each run of `length` sums into its first.
kernel void reduce_squares(global float *sums, int runs, int length, int step) {
    FOR_OUTER(run, runs) {
        float total = 0;
        for (int i = 0; i < length; i++) total += sums[(run * length + i) * step];
        sums[run * length * step] = total;
    }
}

// Each run of `cells` cells is divided by the root of its first sum.
kernel void normalize_cells(TENSOR(y), TENSOR(x), global const float *sums, int cells, TENSOR(scale), float eps) {
    FOR_OUTER(index, PIXEL_COUNT(x)) {
        const Pixel p = locate(index, x.size[ROW], x.size[COLUMN]);
        const float factor = 1 / sqrt(sums[index - (uint)index % cells] + eps);
        FOR_VECTORS(c, x.size[CHANNEL]) {
            const vec values = LOAD_VEC(x, PIXEL(x, p.n, p.row, p.column) + c) * factor * LOAD_VEC(scale, c);
            STORE_SOME(y, PIXEL(y, p.n, p.row, p.column) + c, values, x.size[CHANNEL] - c);
        }
    }
}

// `alpha` has been divided by the number of values in the window.
kernel void lrn(TENSOR(y), TENSOR(x), int radius, int within_channel, float alpha, float beta, float bias) {
    const int channels = x.size[CHANNEL];
    FOR_OUTER(index, PIXEL_COUNT(x)) {
        const Pixel p = locate(index, x.size[ROW], x.size[COLUMN]);
        const int at = PIXEL(x, p.n, p.row, p.column);
        FOR_VECTORS(c, channels) {
            vec total = 0;
            if (within_channel) {
                const int bottom = MIN(p.row + radius + 1, x.size[ROW]);
                const int right = MIN(p.column + radius + 1, x.size[COLUMN]);
                NO_UNROLL for (int row = MAX(p.row - radius, 0); row < bottom; row++) {
                    NO_UNROLL for (int column = MAX(p.column - radius, 0); column < right; column++) {
                        const vec values = LOAD_VEC(x, PIXEL(x, p.n, row, column) + c);
                        total += values * values;
                    }
                }
            } else {
                NO_UNROLL for (int first = c - radius; first < MIN(c + radius + 1, channels); first++) {
                    Lanes values = {LOAD_VEC(x, at + MAX(first, 0))};
                    // No vector may start before the buffer, so the lanes move up instead.
                    if (first < 0) {
                        NO_UNROLL for (int i = WIDTH - 1; i >= 0; i--)
                            values.lane[i] = i + first < 0 ? 0 : values.lane[i + first];
                    }
                    total += LANE_IDS < channels - first ? values.all * values.all : (vec)0;
                }
            }
            const vec base = bias + alpha * total;
            // Nearly every network has this exponent, and a logarithm is slow.
            const vec factor = beta == 0.75f ? 1 / sqrt(base * sqrt(base)) : exp_vec(-beta * log(base));
            STORE_SOME(y, PIXEL(y, p.n, p.row, p.column) + c, LOAD_VEC(x, at + c) * factor, channels - c);
        }
    }
}
