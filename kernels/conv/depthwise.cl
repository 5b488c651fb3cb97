// Depthwise convolution, on any device. An item makes a strip of pixels in one row, a vec of channels at a time.
#include "conv/conv.h"

#define STRIP (CPU ? 10 : 4)
#define WIDEST 5  // of the windows that have a form of their own

// With the window's width and step known at compile time, each input is loaded once per row of the window.
INLINE void add_window_row(vec *sums, TENSOR(x), long at, int left, global const vec *weights, const int width,
                           const int step) {
    const int length = (STRIP - 1) * step + width;
    vec taps[WIDEST];
    FOR_UP_TO(k, width, WIDEST) taps[k] = weights[k];
    global const float *input = (global const float *)x_data + x.offset + at;
    FOR_UP_TO(i, length, 2 * STRIP + WIDEST) {
        // A CPU's strips lie within the output, so only their ends can be padding.
        const bool inside = (CPU && i >= width / 2 && i < length - width / 2) || (uint)(left + i) < x.size[COLUMN];
#if CPU
        const vec value = inside ? *(global const unaligned_vec *)input : (vec)0;
        input += x.stride[COLUMN];
#else
        const vec value = inside ? LOAD_CHANNELS(x, (int)at + i * x.stride[COLUMN]) : (vec)0;
#endif
        FOR_UP_TO(k, width, WIDEST) {
            if (step == 1 && i >= k && i - k < STRIP) sums[i - k] += value * taps[k];
            if (step == 2 && i >= k && (i - k) % 2 == 0 && (i - k) / 2 < STRIP) sums[(i - k) / 2] += value * taps[k];
        }
    }
}

INLINE void add_any_window_row(vec *sums, TENSOR(x), int at, int left, global const vec *taps, Window w) {
    NO_UNROLL for (int j = 0; j < w.columns; j++) {
        UNROLL for (int i = 0; i < STRIP; i++) {
            const int across = i * w.column_stride + j * w.column_dilation;
            if ((uint)(left + across) < x.size[COLUMN])
                sums[i] += LOAD_CHANNELS(x, at + across * x.stride[COLUMN]) * taps[j];
        }
    }
}

// A width of 0 is the form for any window.
INLINE void depthwise_strips(const int width, const int step, Share share, CONV_ARGUMENTS, global const vec *weights,
                             global const vec *bias) {
    const Window w = conv.window;
    const int strips = (conv.columns + STRIP - 1) / STRIP;
    FOR_SHARE(index, y.size[BATCH] * conv.rows * strips, share) {
        const Pixel p = locate(index, conv.rows, strips);
        // On a CPU the last strip moves back to fit, and makes some pixels again.
        const int column = CPU && width ? MIN(p.column * STRIP, conv.columns - STRIP) : p.column * STRIP;
        const int top = p.row * w.row_stride - w.top, left = column * w.column_stride - w.left;
        FOR_VECTORS(c, y.size[CHANNEL]) {
            vec sums[STRIP], results[STRIP];
            UNROLL for (int i = 0; i < STRIP; i++) sums[i] = bias[(uint)c / WIDTH];
            global const vec *taps = weights + (uint)c / WIDTH * w.rows * w.columns;
            NO_UNROLL for (int k = 0, row = top; k < w.rows; k++, row += w.row_dilation, taps += w.columns) {
                if ((uint)row >= x.size[ROW]) continue;
                if (width)
                    add_window_row(sums, PASS(x), PIXEL(x, p.n, row, left) + c, left, taps, width, step);
                else
                    add_any_window_row(sums, PASS(x), PIXEL(x, p.n, row, left) + c, left, taps, w);
            }
            const int at = PIXEL(y, p.n, p.row, column) + c, count = y.size[CHANNEL] - c;
#if CPU
            if (width && !conv.has_residual && has_simple_epilogue(conv, count)) {
                global float *output = (global float *)y_data + y.offset + at;
                UNROLL for (int i = 0; i < STRIP; i++, output += y.stride[COLUMN])
                    store_whole_or_half(output, piecewise_linear(conv.activation, sums[i]), count);
                continue;
            }
#endif
            UNROLL for (int i = 0; i < STRIP; i++) results[i] = sums[i];
#if CPU
            NO_UNROLL for (int i = 0; i < MIN(STRIP, conv.columns - column); i++)
#else
            FOR_UP_TO(i, conv.columns - column, STRIP)
#endif
                epilogue(PASS_CONV, results[i], at + i * y.stride[COLUMN], PIXEL(residual, p.n, p.row, column + i) + c, count);
        }
    }
}

INLINE void depthwise_share(Share share, CONV_ARGUMENTS, global const vec *weights, global const vec *bias) {
    const Window w = conv.window;
    const int overhang = (conv.columns - 1) * w.column_stride + w.columns - w.left - x.size[COLUMN];
    const bool fits = !CPU || (conv.columns >= STRIP && MAX(w.left, overhang) <= w.columns / 2);
    const int width = fits && w.column_dilation == 1 ? w.columns : 0;
    if (width == 3 && w.column_stride == 1)
        depthwise_strips(3, 1, share, PASS_CONV, weights, bias);
    else if (width == 3 && w.column_stride == 2)
        depthwise_strips(3, 2, share, PASS_CONV, weights, bias);
    else if (width == 5 && w.column_stride == 1)
        depthwise_strips(5, 1, share, PASS_CONV, weights, bias);
    else
        depthwise_strips(0, 0, share, PASS_CONV, weights, bias);
}

// weights is (channels / WIDTH, window rows, window columns) of vec.
kernel void conv_depthwise(CONV_ARGUMENTS, global const vec *weights, global const vec *bias) {
    depthwise_share(OWN_SHARE, PASS_CONV, weights, bias);
}
