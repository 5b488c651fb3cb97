// ROI align: the mean of a grid of bilinear samples in each bin.
#define ROI_KERNEL roi_align
#include "boxes/roi.h"

#define FEW_SAMPLES 64  // no sampling ratio is larger, so more than this lie about a cell apart

INLINE Axis roi_axis(RoiParams params, float low, float high, int bins) {
    const float shift = params.aligned ? 0.5f : 0.0f, start = low * params.scale - shift;
    const float length = high * params.scale - shift - start;
    const float bin = exact_divide(params.aligned ? length : MAX(length, 1.0f), bins);
    const int samples = params.sampling_ratio > 0 ? params.sampling_ratio : ceil_int(params.acl ? bin - 1e-5f : bin);
    const Axis axis = {start, bin, exact_divide(bin, MAX(samples, 1)), 1.0f / MAX(samples, 1), samples};
    return axis;
}

// The samples of one bin along one axis. Those of a huge bin that lie far outside the map are left out.
typedef struct {
    float start;
    int first, end;
} Samples;

INLINE Samples samples_of(RoiParams params, Axis axis, int bin) {
    Samples samples = {axis.start + bin * axis.bin, 0, axis.samples};
    if (params.acl) samples.start = MIN(MAX(samples.start, 0.0f), (float)axis.size);
    if (axis.samples > FEW_SAMPLES) {
        samples.first = MAX((int)((-1 - samples.start) / axis.spacing) - 2, 0);
        samples.end = MIN((int)((axis.size - samples.start) / axis.spacing) + 2, axis.samples);
    }
    return samples;
}

// The two cells round a sample, and their weights.
typedef struct {
    int low, high;
    float low_weight, high_weight;
} Taps;

INLINE Taps taps_of(RoiParams params, Axis axis, Samples samples, int i) {
    const float at = samples.start + (i + 0.5f) * axis.spacing;
    // With acl, samples past the edge take its value; the last one visited stands for those left out.
    const float weight = params.acl ? (i == samples.end - 1 ? axis.samples - i : 1) : at >= -1 && at <= axis.size;
    const float inside = MIN(MAX(at, 0.0f), (float)(axis.size - 1));
    const int cell = MIN((int)inside, axis.size - 1);
    const float fraction = inside - cell;
    const Taps taps = {
        cell * axis.stride, MIN(cell + 1, axis.size - 1) * axis.stride, weight * (1 - fraction), weight * fraction,
    };
    return taps;
}

INLINE bool has_weight(Taps taps) { return taps.low_weight + taps.high_weight != 0; }

INLINE vec sample(TENSOR(x), Roi roi, Taps r, Taps c) {
#pragma OPENCL FP_CONTRACT ON
    const vec top = c.low_weight * load_cell(PASS(x), roi, r.low + c.low) +
                    c.high_weight * load_cell(PASS(x), roi, r.low + c.high);
    const vec bottom = c.low_weight * load_cell(PASS(x), roi, r.high + c.low) +
                       c.high_weight * load_cell(PASS(x), roi, r.high + c.high);
    return r.low_weight * top + r.high_weight * bottom;
}

INLINE vec bin_values(TENSOR(x), RoiParams params, Roi roi, int row, int column) {
    const Samples rows = samples_of(params, roi.down, row), columns = samples_of(params, roi.across, column);
    vec total = 0;
    if (CPU && params.sampling_ratio == 2) {  // the usual ratio: unrolled, it finds each column's taps once
        Taps r[2], c[2];
        UNROLL for (int i = 0; i < 2; i++)
            r[i] = taps_of(params, roi.down, rows, i), c[i] = taps_of(params, roi.across, columns, i);
        UNROLL for (int i = 0; i < 4; i++)
            if (has_weight(r[i / 2]) && has_weight(c[i % 2])) total += sample(PASS(x), roi, r[i / 2], c[i % 2]);
    } else {
        NO_UNROLL for (int i = rows.first; i < rows.end; i++) {
            const Taps r = taps_of(params, roi.down, rows, i);
            if (!has_weight(r)) continue;
            NO_UNROLL for (int j = columns.first; j < columns.end; j++) {
                const Taps c = taps_of(params, roi.across, columns, j);
                if (has_weight(c)) total += sample(PASS(x), roi, r, c);
            }
        }
    }
    return total * roi.down.share * roi.across.share;
}
