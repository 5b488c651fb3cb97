// What NMS kept, by its indices: (batch, slots, 2), each a box and a class. See detect/graph/nms.py.
#include "boxes/box.h"

kernel void gather_detections(TENSOR(kept_boxes), TENSOR(kept_scores), TENSOR(kept), TENSOR(boxes), TENSOR(scores),
                              int centred) {
    FOR_OUTER(image, kept.size[0]) {
        FOR_INNER(slot, kept.size[1]) {
            const int at = image * kept.stride[0] + slot * kept.stride[1];
            const int number = INTEGER(kept, at), label = INTEGER(kept, at + kept.stride[2]);
            float4 box = 0;
            float score = 0;
            if (number >= 0) {
                box = load_corners(PASS(boxes), centred, image, number, label);
                score = LOAD(scores, image * scores.stride[0] + number * scores.stride[1] + label * scores.stride[2]);
            }
            STORE_BOX(kept_boxes, image * kept_boxes.stride[0] + slot * kept_boxes.stride[1], box);
            STORE(kept_scores, image * kept_scores.stride[0] + slot * kept_scores.stride[1], score);
        }
    }
}

// x is (batch, boxes, values), and y (batch, slots, values).
kernel void gather_kept(TENSOR(y), TENSOR(kept), TENSOR(x)) {
    FOR_OUTER(index, y.size[0] * y.size[1]) {
        const int image = (uint)index / y.size[1], slot = index - image * y.size[1];
        const int number = INTEGER(kept, image * kept.stride[0] + slot * kept.stride[1]);
        const int from = image * x.stride[0] + number * x.stride[1], to = image * y.stride[0] + slot * y.stride[1];
        FOR_INNER(i, y.size[2]) STORE(y, to + i, number < 0 ? 0 : LOAD(x, from + i * x.stride[2]));
    }
}
