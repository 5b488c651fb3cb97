// Boxes as (x1, y1, x2, y2) in a float4.
#include "common/activation.h"

#define LOAD_BOX(t, index, step)                                                              \
    (float4)(LOAD(t, index), LOAD(t, (index) + (step)), LOAD(t, (index) + 2 * (step)), \
             LOAD(t, (index) + 3 * (step)))
#define STORE_BOX(t, index, box) STORE_SOME(t, index, to_vec(box), 4)

INLINE vec to_vec(float4 box) {
    vec wide = 0;
    wide.s0123 = box;
    return wide;
}

// The box at `corner`, with its centre moved by deltas.xy of its size, and its size grown by e^deltas.zw.
INLINE float4 apply_deltas(float2 corner, float2 size, float4 deltas) {
    const float2 centre = corner + (0.5f + deltas.xy) * size;
    const float2 half_size = 0.5f * size * exp_vec(to_vec(deltas)).s23;
    return (float4)(centre - half_size, centre + half_size);
}

// `boxes` is (batch, boxes, classes, 4), where the stride for classes may be 0.
INLINE float4 load_corners(TENSOR(boxes), bool centred, int image, int number, int label) {
    const int at = image * boxes.stride[0] + number * boxes.stride[1] + label * boxes.stride[2];
    const float4 box = LOAD_BOX(boxes, at, boxes.stride[3]);
    return centred ? (float4)(box.xy - 0.5f * box.zw, box.xy + 0.5f * box.zw) : box;
}
