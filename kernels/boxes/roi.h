// What ROI pooling and ROI align share: reading a roi, walking its bins and storing them.
// The file that includes this defines the two functions declared below. See detect/graph/roi.py.
//
// Build options: DENSE (x has adjacent channels and slack, and on a GPU aligned cells),
// BLOCK (channels taken together: WIDTH on a CPU).
#include "common/transpose.h"

// Bin edges must round as the references' do.
#pragma OPENCL FP_CONTRACT OFF

#define MAX_COORDINATE 1048576.0f

// A roi along one axis of the map.
typedef struct {
    float start, bin;
    float spacing, share;  // between samples, and of each in its bin
    int samples, size, stride;
} Axis;

typedef struct {
    Axis down, across;
    int origin, channels;  // where this item's channels start in x, and how many lie from there on
} Roi;

INLINE Axis roi_axis(RoiParams params, float low, float high, int bins);
INLINE vec bin_values(TENSOR(x), RoiParams params, Roi roi, int row, int column);

// a / b for a small whole b, rounded correctly even where the device's division is not.
INLINE float exact_divide(float a, float b) {
#if CPU
    return a / b;
#else
    const float guess = a / b;
    return guess + fma(-guess, b, a) / b;
#endif
}

INLINE int ceil_int(float value) { return (int)value + (value > (int)value); }

INLINE vec load_cell(TENSOR(x), Roi roi, int cell) {
    const int at = roi.origin + cell, step = x.stride[CHANNEL];
    // The mask changes nothing, but lets a GPU's compiler drop its test for alignment.
    if (DENSE) return load_vec(x_data, HALF && x.is_half, (x.offset + at) & (CPU ? -1 : -WIDTH));
    if (roi.channels < WIDTH) return LOAD_SPACED(x, at, step, roi.channels);
    Lanes values;
    UNROLL for (int i = 0; i < WIDTH; i++) values.lane[i] = LOAD(x, at + i * step);
    return values.all;
}

// False for a roi that gives zeros.
INLINE bool read_roi(Roi *roi, TENSOR(rois), int number, RoiParams params, Tensor x, Tensor y) {
    float row[5];
    UNROLL for (int i = 0; i < 5; i++) row[i] = LOAD(rois, number * rois.stride[0] + i * rois.stride[1]);
    bool usable = row[0] >= 0 && row[0] < MAX_COORDINATE * 1024 && (int)row[0] < x.size[BATCH];
    UNROLL for (int i = 1; i < 5; i++) usable &= fabs(row[i] * params.scale) <= MAX_COORDINATE;
    if (!usable) return false;
    roi->origin = (int)row[0] * x.stride[BATCH];
    roi->down = roi_axis(params, row[2], row[4], y.size[ROW]);
    roi->across = roi_axis(params, row[1], row[3], y.size[COLUMN]);
    roi->down.size = x.size[ROW], roi->down.stride = x.stride[ROW];
    roi->across.size = x.size[COLUMN], roi->across.stride = x.stride[COLUMN];
    return true;
}

// Channel c of x lies at c / BLOCK * block_stride + c % BLOCK * x.stride[CHANNEL]. The bins of y lie at even
// steps. All rois take one block before any takes the next, so that the block stays in a cache.

#if CPU

// Fills x from one block of `planes`, which is (batch, channels, cells) with at least WIDTH adjacent cells.
INLINE void pack_block(TENSOR(x), TENSOR(planes), int block) {
    const int cells = planes.size[2], last = planes.size[1] - 1;
    NO_UNROLL for (int n = 0; n < planes.size[0]; n++) {
        NO_UNROLL for (int next = 0; next < cells; next += WIDTH) {
            const int cell = MIN(next, cells - WIDTH), from = n * planes.stride[0] + cell;
            vec square[WIDTH];
            UNROLL for (int i = 0; i < WIDTH; i++)
                square[i] = LOAD_VEC(planes, from + MIN(block * BLOCK + i, last) * planes.stride[1]);
            transpose(square);
            UNROLL for (int i = 0; i < WIDTH; i++)
                STORE_SOME(x, n * x.stride[BATCH] + (cell + i) * BLOCK, square[i], WIDTH);
        }
    }
}

// If `room` is not 0, each item has so many values of x's storage, into which it packs the blocks that it needs.
kernel void ROI_KERNEL(TENSOR(y), global void *x_data, Tensor x, int block_stride, TENSOR(rois), RoiParams params,
                       TENSOR(planes), int room) {
    const int count = y.size[BATCH], bins = y.size[ROW] * y.size[COLUMN], bin_step = y.stride[COLUMN];
    x.offset += get_global_id(1) * room;
    int packed = -1;
    FOR_OUTER(job, count * ((y.size[CHANNEL] + BLOCK - 1) / BLOCK)) {
        const int block = (uint)job / count, number = job - block * count;
        if (DENSE && room && block != packed) pack_block(PASS(x), PASS(planes), packed = block);
        Roi roi = {0};
        const bool usable = read_roi(&roi, PASS(rois), number, params, x, y);
        roi.origin += block * block_stride, roi.channels = y.size[CHANNEL] - block * BLOCK;
        int row = 0, column = 0;
        NO_UNROLL for (int first = 0; first < bins; first += WIDTH) {
            const int length = MIN(WIDTH, bins - first);
            vec run[WIDTH];
            NO_UNROLL for (int i = 0; i < length; i++) {
                run[i] = usable ? bin_values(PASS(x), params, roi, row, column) : 0;
                if (++column == y.size[COLUMN]) column = 0, row++;
            }
            const int step = y.stride[CHANNEL];
            const int at = number * y.stride[BATCH] + block * BLOCK * step + first * bin_step;
            if (bin_step == 1 && length == WIDTH && roi.channels >= WIDTH) {
                transpose(run);
                UNROLL for (int i = 0; i < WIDTH; i++) STORE_SOME(y, at + i * step, run[i], WIDTH);
            } else {
                NO_UNROLL for (int i = 0; i < length; i++)
                    STORE_SPACED(y, at + i * bin_step, step, run[i], roi.channels);
            }
        }
    }
}

#else

#define RUN 49  // bins at a time: the usual 7×7, and odd, which spreads a tile's rows over the banks

// A work-group takes one block of one roi. Neighbouring items read neighbouring channels of a cell, and then
// trade values through local memory, to write whatever is adjacent in y.
kernel void ROI_KERNEL(TENSOR(y), TENSOR(x), int block_stride, TENSOR(rois), RoiParams params) {
    local float tile[BLOCK * RUN];
    const int count = y.size[BATCH], bins = y.size[ROW] * y.size[COLUMN], team = BLOCK / WIDTH;
    const int jobs = count * ((y.size[CHANNEL] + BLOCK - 1) / BLOCK);
    for (int job = get_group_id(0); job < jobs; job += get_num_groups(0)) {
        const int block = (uint)job / count, number = job - block * count;
        const int channels = MIN(BLOCK, y.size[CHANNEL] - block * BLOCK);
        const int at = number * y.stride[BATCH] + block * BLOCK * y.stride[CHANNEL];
        Roi whole = {0};
        const bool usable = read_roi(&whole, PASS(rois), number, params, x, y);
        int first = 0;
        do {  // a loop that might not run would put the barriers under a condition, on which PoCL 7.2 crashes
            const int length = MIN(RUN, bins - first);
            for (uint i = get_local_id(0); i < length * team; i += get_local_size(0)) {
                const int lane = i % team * WIDTH, bin = first + i / team, row = (uint)bin / y.size[COLUMN];
                Roi roi = whole;
                roi.origin += block * block_stride + lane * x.stride[CHANNEL], roi.channels = channels - lane;
                Lanes values = {(vec)0};
                if (usable && lane < channels)
                    values.all = bin_values(PASS(x), params, roi, row, bin - row * y.size[COLUMN]);
                UNROLL for (int k = 0; k < WIDTH; k++) tile[(lane + k) * RUN + i / team] = values.lane[k];
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            const bool by_bins = y.stride[COLUMN] < y.stride[CHANNEL];
            for (uint i = get_local_id(0); i < BLOCK * RUN; i += get_local_size(0)) {
                const int channel = by_bins ? i / RUN : i % BLOCK, bin = by_bins ? i % RUN : i / BLOCK;
                if (channel < channels && bin < length)
                    STORE(y, at + channel * y.stride[CHANNEL] + (first + bin) * y.stride[COLUMN],
                          tile[channel * RUN + bin]);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        } while ((first += RUN) < bins);
    }
}

#endif
