// Boxes as (x1, y1, x2, y2) in a float4.
#include "activation.h"

#define LOAD_BOX(t, index, step)                                                              \
    (float4)(LOAD(t, index), LOAD(t, (index) + (step)), LOAD(t, (index) + 2 * (step)), \
             LOAD(t, (index) + 3 * (step)))
#define STORE_BOX(t, index, box) STORE_SOME(t, index, widened(box), 4)

INLINE vec widened(float4 box) {
    vec wide = 0;
    wide.s0123 = box;
    return wide;
}

// The box at `corner`, with its centre moved by offsets.xy of its size, and its size grown by e^offsets.zw.
INLINE float4 moved_box(float2 corner, float2 size, float4 offsets) {
    const float2 centre = corner + (0.5f + offsets.xy) * size;
    const float2 reach = 0.5f * size * exp_vec(widened(offsets)).s23;
    return (float4)(centre - reach, centre + reach);
}
