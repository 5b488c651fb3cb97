// Depthwise convolution, on any device. An item makes a strip of pixels in one row, a vec of channels at a time.
#include "conv.h"

#if CPU
#define STRIP 8
#else
#define STRIP 4
#endif

// With a width and step known at compile time, each input is loaded once per row of the window.
INLINE void add_window_row(vec *sums, TENSOR(x), int line, int left, global const vec *weights, const int width,
                           const int step) {
    vec taps[5];
    FOR_UP_TO(k, width, 5) taps[k] = weights[k];
    FOR_UP_TO(i, (STRIP - 1) * step + width, 2 * STRIP + 3) {
        if ((uint)(left + i) >= x.size[COLUMN]) continue;
        const vec value = LOAD_CHANNELS(x, line + (left + i) * x.stride[COLUMN]);
        FOR_UP_TO(k, width, 5) {
            if (step == 1 && i >= k && i - k < STRIP) sums[i - k] += value * taps[k];
            if (step == 2 && i >= k && (i - k) % 2 == 0 && (i - k) / 2 < STRIP) sums[(i - k) / 2] += value * taps[k];
        }
    }
}

// weights is (channels / WIDTH, window rows, window columns) of vec.
kernel void conv_depthwise(CONV_ARGUMENTS, global const vec *weights, global const vec *bias) {
    const Window w = conv.window;
    const int strips = (conv.columns + STRIP - 1) / STRIP;
    const int form = w.column_dilation == 1 ? w.columns * 8192 + w.column_step : 0;
    FOR_OUTER(index, y.size[BATCH] * conv.rows * strips) {
        const Pixel p = locate(index, conv.rows, strips);
        const int column = p.column * STRIP, left = column * w.column_step - w.left;
        FOR_VECTORS(c, y.size[CHANNEL]) {
            vec sums[STRIP];
            UNROLL for (int i = 0; i < STRIP; i++) sums[i] = bias[c / WIDTH];
            ROLLED for (int k = 0; k < w.rows; k++) {
                const int row = p.row * w.row_step - w.top + k * w.row_dilation;
                if ((uint)row >= x.size[ROW]) continue;
                const int line = PIXEL(x, p.n, row, 0) + c;
                global const vec *taps = weights + (c / WIDTH * w.rows + k) * w.columns;
                if (form == 3 * 8192 + 1)
                    add_window_row(sums, PASS(x), line, left, taps, 3, 1);
                else if (form == 3 * 8192 + 2)
                    add_window_row(sums, PASS(x), line, left, taps, 3, 2);
                else if (form == 5 * 8192 + 1)
                    add_window_row(sums, PASS(x), line, left, taps, 5, 1);
                else
                    ROLLED for (int j = 0; j < w.columns; j++) {
                        UNROLL for (int i = 0; i < STRIP; i++) {
                            const int from = left + i * w.column_step + j * w.column_dilation;
                            if ((uint)from < x.size[COLUMN])
                                sums[i] += LOAD_CHANNELS(x, line + from * x.stride[COLUMN]) * taps[j];
                        }
                    }
            }
            vec results[STRIP];
            UNROLL for (int i = 0; i < STRIP; i++) results[i] = sums[i];
#if CPU
            ROLLED for (int i = 0; i < MIN(STRIP, conv.columns - column); i++)
#else
            UNROLL for (int i = 0; i < STRIP; i++) if (column + i < conv.columns)
#endif
                finish(PASS_CONV, results[i], PIXEL(y, p.n, p.row, column + i) + c,
                       PIXEL(residual, p.n, p.row, column + i) + c, y.size[CHANNEL] - c);
        }
    }
}
