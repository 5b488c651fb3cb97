// A photo's bytes become one image of a network's input: half-pixel bilinear resizing, margins, channel
// order, mean and scale. See detect/graph/preprocessing.py.
#include "tensor.h"

#define FRACTION_BITS 32  // positions are fixed-point, so that a wide photo's are as exact as a small one's

typedef struct {
    long row_start, row_step, column_start, column_step;
    int rows, columns, pitch;
    int row_pairs;  // the photo holds only the two rows that each output row needs
    int top, left, height, width;
    int reversed, gray;
    float fill, mean[4], scale[4];
} Resize;

// Where a sample falls between two pixels. The second is never outside, unless there is only one.
typedef struct {
    int first;
    float weight;
} Sample;

INLINE Sample sample_at(long position, int size) {
    position = MAX(position, 0L);
    Sample sample = {position >> FRACTION_BITS, (int)((uint)position >> 8) * 0x1p-24f};
    if (sample.first >= size - 1) sample.first = MAX(size - 2, 0), sample.weight = size > 1;
    return sample;
}

#if CPU
typedef uchar4 __attribute__((aligned(1))) loose_uchar4;
INLINE float4 widen(uchar4 bytes) { return __builtin_convertvector(bytes, float4); }
#endif

// The blend of a pixel and the next. Lane w holds nothing of use.
INLINE float4 blend_pair(global const uchar *pixel, float weight, int columns) {
    float4 a, b;
#if CPU
    if (columns > 1) {
        a = widen(*(global const loose_uchar4 *)pixel);
        b = widen(*(global const loose_uchar4 *)(pixel + 2)).yzww;
        return a + weight * (b - a);
    }
#endif
    global const uchar *next = pixel + (columns > 1 ? 3 : 0);
    a = (float4)(pixel[0], pixel[1], pixel[2], 0), b = (float4)(next[0], next[1], next[2], 0);
    return a + weight * (b - a);
}

kernel void resize(global const uchar *photo, Resize r, TENSOR(y), global int *overflow) {
    const float4 mean = (float4)(r.mean[0], r.mean[1], r.mean[2], 0);
    const float4 scale = (float4)(r.scale[0], r.scale[1], r.scale[2], 0);
    FOR_OUTER(row, y.size[ROW]) {
        const int inner_row = row - r.top;
        const bool in_photo = inner_row >= 0 && inner_row < r.height;
        const Sample vertical = sample_at(r.row_start + inner_row * r.row_step, r.rows);
        global const uchar *upper = photo + (long)(r.row_pairs ? 2 * inner_row : vertical.first) * r.pitch;
        global const uchar *lower = upper + (r.rows > 1 ? r.pitch : 0);
        FOR_INNER(column, y.size[COLUMN]) {
            const int inner_column = column - r.left;
            float4 colour = r.fill;
            if (in_photo && (uint)inner_column < r.width) {
                const Sample across = sample_at(r.column_start + inner_column * r.column_step, r.columns);
                const float4 a = blend_pair(upper + 3 * across.first, across.weight, r.columns);
                const float4 b = blend_pair(lower + 3 * across.first, across.weight, r.columns);
                colour = a + vertical.weight * (b - a);
            }
            if (r.reversed) colour = colour.zyxw;
            if (r.gray) colour = 0.299f * colour.x + 0.587f * colour.y + 0.114f * colour.z;
            vec value = 0;
            value.s0123 = (colour - mean) * scale;
            CHECK_RANGE(y, value, 3, overflow);
            const int at = PIXEL(y, 0, row, column);
            if (r.gray)
                STORE(y, at, value.x);
            else if (y.stride[COLUMN] == 4 || (CPU && column + 1 < y.size[COLUMN]))
                STORE_SOME(y, at, value, 4);  // the fourth is a zero of padding, or the next pixel's to overwrite
            else
                UNROLL for (int c = 0; c < 3; c++) STORE(y, at + c, c == 0 ? value.x : c == 1 ? value.y : value.z);
        }
    }
}
