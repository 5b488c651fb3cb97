// ROI pooling: the largest value among the whole cells of each bin.
#define ROI_KERNEL roi_pool
#include "boxes/roi.h"

// Halves go away from zero.
INLINE int round_int(float value) {
    const int whole = (int)value;
    return whole + (value - whole >= 0.5f) - (value - whole <= -0.5f);
}

INLINE Axis roi_axis(RoiParams params, float low, float high, int bins) {
    const int start = round_int(low * params.scale);
    const float extent = (high - low) * params.scale;
    // The difference of two usable coordinates can still overflow before it is scaled.
    const int length = params.acl ? round_int(MIN(MAX(extent, 0.0f), 2 * MAX_COORDINATE))
                                : round_int(high * params.scale) - start + 1;
    const Axis axis = {start, exact_divide(MAX(length, 1), bins)};
    return axis;
}

// The first cell of a bin, and the one after its last.
INLINE int2 cells_of(Axis axis, int bin) {
    const int first = (int)axis.start + (int)(bin * axis.bin);
    const int end = (int)axis.start + ceil_int((bin + 1) * axis.bin);
    return (int2)(MAX(first, 0), MIN(end, axis.size));
}

INLINE vec bin_values(TENSOR(x), RoiParams params, Roi roi, int row, int column) {
    const int2 rows = cells_of(roi.down, row), columns = cells_of(roi.across, column);
    if (rows.x >= rows.y || columns.x >= columns.y) return 0;
    vec largest = -INFINITY;
    if (CPU) {
        NO_UNROLL for (int r = rows.x; r < rows.y; r++) {
            NO_UNROLL for (int c = columns.x; c < columns.y; c++) {
                const vec value = load_cell(PASS(x), roi, r * roi.down.stride + c * roi.across.stride);
                largest = MAX(value, largest);
            }
        }
        return largest;
    }
    if (params.squares && rows.y - rows.x > 1 && columns.y - columns.x > 1) {
        NO_UNROLL for (int r = rows.x; r < rows.y; r += 2) {
            const int line = params.squares + MIN(r, rows.y - 2) * roi.down.stride;
            _Pragma("unroll 2") for (int c = columns.x; c < columns.y; c += 2) {
                const vec value = load_cell(PASS(x), roi, line + MIN(c, columns.y - 2) * roi.across.stride);
                largest = MAX(value, largest);
            }
        }
        return largest;
    }
    // Two rows and columns at a time, so that several loads are under way. A cell may count twice.
    NO_UNROLL for (int r = rows.x; r < rows.y; r += 2) {
        const int top = r * roi.down.stride, bottom = MIN(r + 1, rows.y - 1) * roi.down.stride;
        NO_UNROLL for (int c = columns.x; c < columns.y; c += 2) {
            const int left = c * roi.across.stride, right = MIN(c + 1, columns.y - 1) * roi.across.stride;
            const int cells[4] = {top + left, top + right, bottom + left, bottom + right};
            UNROLL for (int i = 0; i < 4; i++) {
                const vec value = load_cell(PASS(x), roi, cells[i]);
                largest = MAX(value, largest);
            }
        }
    }
    return largest;
}
