// The SSD head. See detect/graph/ssd.py.
#include "boxes/box.h"

// y is (2, priors, 4). Each prior has an item and a slot of its own, however many sizes there are.
kernel void prior_box(TENSOR(y), global const float2 *sides, PriorGrid grid) {
    const float2 step = (float2)(grid.step_x, grid.step_y), image = (float2)(grid.width, grid.height);
    FOR_OUTER(index, y.size[1]) {
        const int cell = (uint)index / grid.boxes_per_cell;
        const float2 centre = ((float2)(cell % grid.columns, cell / grid.columns) + grid.offset) * step;
        const float2 half_size = 0.5f * sides[index - cell * grid.boxes_per_cell];
        Lanes box = {(vec)0};
        box.all.s0123 = (float4)((centre - half_size) / image, (centre + half_size) / image);
        UNROLL for (int i = 0; i < 4; i++) {
            const int at = index * y.stride[1] + i * y.stride[2];
            STORE(y, at, grid.clip ? MIN(MAX(box.lane[i], 0.0f), 1.0f) : box.lane[i]);
            STORE(y, at + y.stride[0], grid.variances[i]);
        }
    }
}

// y and offsets are (batch, priors, classes, 4), and priors is (2, priors, 4).
kernel void decode_boxes(TENSOR(y), TENSOR(offsets), TENSOR(priors), int coding, int use_variances) {
    FOR_OUTER(line, y.size[0] * y.size[1]) {
        const int image = (uint)line / y.size[1], number = line - image * y.size[1];
        const float4 prior = LOAD_BOX(priors, number * priors.stride[1], priors.stride[2]);
        float4 variances = 1;
        if (use_variances)
            variances = LOAD_BOX(priors, priors.stride[0] + number * priors.stride[1], priors.stride[2]);
        const float2 size = prior.zw - prior.xy;
        FOR_INNER(label, y.size[2]) {
            const int from = image * offsets.stride[0] + number * offsets.stride[1] + label * offsets.stride[2];
            const float4 deltas = variances * LOAD_BOX(offsets, from, offsets.stride[3]);
            float4 box = prior + (coding == CODING_CORNER ? deltas : deltas * size.xyxy);
            if (coding == CODING_CENTER_SIZE) box = apply_deltas(prior.xy, size, deltas);
            STORE_BOX(y, image * y.stride[0] + number * y.stride[1] + label * y.stride[2], box);
        }
    }
}
