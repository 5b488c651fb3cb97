// Convolution for any device, with one vec of filters at one pixel per item.
// Weights are (groups, panels, taps, depth, WIDTH).
#include "conv.h"
#if !CPU

kernel void conv_plain(CONV_ARGUMENTS, global const vec *weights, global const vec *bias) {
    const Window w = conv.window;
    const int filters = y.size[CHANNEL] / conv.groups, depth = x.size[CHANNEL] / conv.groups;
    const int group_panels = (filters + WIDTH - 1) / WIDTH;
    FOR_OUTER(index, PIXEL_COUNT(y)) {
        const Pixel p = locate(index, y.size[ROW], y.size[COLUMN]);
        FOR_INNER(panel, group_panels * conv.groups) {
            const int group = panel / group_panels, start = panel % group_panels * WIDTH;
            vec best = -INFINITY;
            for (int cell = 0; cell < (conv.pooled ? 4 : 1); cell++) {
                const int row = (p.row << conv.pooled) + cell / 2, column = (p.column << conv.pooled) + cell % 2;
                if (row >= conv.rows || column >= conv.columns) continue;
                vec sums = bias[panel];
                for (int tap = 0; tap < w.rows * w.columns; tap++) {
                    const int from_row = row * w.row_step - w.top + tap / w.columns * w.row_dilation;
                    const int from_column = column * w.column_step - w.left + tap % w.columns * w.column_dilation;
                    if ((uint)from_row >= x.size[ROW] || (uint)from_column >= x.size[COLUMN]) continue;
                    const int from = PIXEL(x, p.n, from_row, from_column) + group * depth;
                    global const vec *taps = weights + ((size_t)panel * w.rows * w.columns + tap) * depth;
                    for (int k = 0; k < depth; k++) sums += LOAD(x, from + k) * taps[k];
                }
                best = MAX(best, sums);
            }
            const int channel = group * filters + start;
            finish(PASS_CONV, best, PIXEL(y, p.n, p.row, p.column) + channel,
                   PIXEL(residual, p.n, p.row, p.column) + channel, filters - start);
        }
    }
}

#endif
