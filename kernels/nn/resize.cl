// A photo's bytes become one image of a network's input: half-pixel bilinear resizing, margins, channel
// order, mean and scale. See detect/graph/preprocessing.py.
#include "common/tensor.h"

#define FRACTION_BITS 32  // positions are fixed-point, so that a wide photo's are as exact as a small one's
#define GRAY_WEIGHTS ((float4)(0.299f, 0.587f, 0.114f, 0))

// Where a sample falls between two pixels. The second is never outside, unless there is only one.
typedef struct {
    int first;
    float weight;
} Sample;

INLINE float fraction_of(long position) { return (int)((uint)position >> 8) * 0x1p-24f; }

INLINE Sample sample_at(long position, int size) {
    position = MAX(position, 0L);
    Sample sample = {position >> FRACTION_BITS, fraction_of(position)};
    if (sample.first >= size - 1) sample.first = MAX(size - 2, 0), sample.weight = size > 1;
    return sample;
}

INLINE float4 pixel_at(global const uchar *line, int column) {
    return (float4)(line[3 * column], line[3 * column + 1], line[3 * column + 2], 0);
}

INLINE float4 normalised_colour(const Resize r, float4 colour) {
    const float4 mean = (float4)(r.mean[0], r.mean[1], r.mean[2], 0);
    const float4 scale = (float4)(r.scale[0], r.scale[1], r.scale[2], 0);
    return ((r.swaps_red_and_blue ? colour.zyxw : colour) - mean) * scale;
}

#if CPU
typedef uchar8 __attribute__((aligned(1))) unaligned_uchar8;
#if NATIVE
#define LOAD_PAIR(address) __builtin_convertvector(*(global const unaligned_uchar8 *)(address), float8)
#else
#define LOAD_PAIR(address) convert_float8(vload8(0, address))
#endif

// A run of colour pixels away from every edge: each takes one load per row, and spills a value into the next.
INLINE void resize_run(global float *target, int count, global const uchar *upper, global const uchar *lower,
                       float down, long position, const Resize r) {
    _Pragma("unroll 2") for (int i = 0; i < count; i++, position += r.column_step, target += 3) {
        const long at = 3 * (position >> FRACTION_BITS);
        const float8 above = LOAD_PAIR(upper + at), pair = above + down * (LOAD_PAIR(lower + at) - above);
        const float4 colour = pair.lo + fraction_of(position) * (pair.s3456 - pair.lo);
        *(global unaligned_float4 *)target = normalised_colour(r, colour);
    }
}
#endif

kernel void resize(global const uchar *photo, const Resize r, TENSOR(y), global int *overflow) {
    FOR_OUTER(row, y.size[ROW]) {
        const int inner_row = row - r.top;
        const bool in_photo = inner_row >= 0 && inner_row < r.height;
        const Sample vertical = sample_at(r.row_start + inner_row * r.row_step, r.rows);
        global const uchar *upper = photo + r.offset + (r.row_pairs ? 2 * inner_row : vertical.first) * r.pitch;
        global const uchar *lower = upper + (r.rows > 1 ? r.pitch : 0);
        FOR_INNER(column, y.size[COLUMN]) {
            const int at = PIXEL(y, 0, row, column), inner_column = column - r.left;
            float4 colour = r.fill;
            if (in_photo && (uint)inner_column < r.width) {
                const long position = r.column_start + inner_column * r.column_step;
#if CPU
                const long room = ((long)(r.columns - 2) << FRACTION_BITS) - position;
                const long steps = position < 0 || r.gray ? 0 : room / r.column_step;
                const int run = MIN(steps, r.width - 1 - inner_column);
                if (run > 0) {
                    resize_run((global float *)y_data + y.offset + at, run, upper, lower, vertical.weight, position, r);
                    column += run - 1;
                    continue;
                }
#endif
                const Sample across = sample_at(position, r.columns);
                const int next = across.first + (r.columns > 1);
                colour = mix(mix(pixel_at(upper, across.first), pixel_at(upper, next), across.weight),
                             mix(pixel_at(lower, across.first), pixel_at(lower, next), across.weight), vertical.weight);
            }
            if (r.gray) colour = dot(colour, r.swaps_red_and_blue ? GRAY_WEIGHTS.zyxw : GRAY_WEIGHTS);
            vec value = 0;
            value.s0123 = normalised_colour(r, colour);
            CHECK_RANGE(y, value, 3, overflow);
            if (CPU) {
                STORE(y, at, value.x);
                if (!r.gray) STORE(y, at + 1, value.y), STORE(y, at + 2, value.z);
            } else {
                STORE_SOME(y, at, value, 4);  // pixels are padded to four values
            }
        }
    }
}
