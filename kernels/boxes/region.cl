// YOLO's region and yolo layers. See detect/graph/yolo.py.
#include "common/softmax.h"

// x is channels-last; y is (batch, cells * anchors, 5 + classes). Anchors are fractions of the image.
kernel void region(TENSOR(y), TENSOR(x), global const float2 *anchors, int anchor_count, int class_activation,
                   float scale_xy, global const Thresholds *thresholds, float min_objectness) {
    const float threshold = thresholds->confidence;
    const int entries = y.size[2], classes = entries - 5;
    const float2 cells = (float2)(x.size[COLUMN], x.size[ROW]);
    FOR_OUTER(index, PIXEL_COUNT(x) * anchor_count) {
        const int anchor = (uint)index % anchor_count;
        const Pixel p = locate((uint)index / anchor_count, x.size[ROW], x.size[COLUMN]);
        const int from = PIXEL(x, p.n, p.row, p.column) + anchor * entries;
        const int to = p.n * y.stride[0] + (index - p.n * y.size[1]) * y.stride[1];

        // The box's four entries go through one exponential, and objectness through another.
        const vec raw = LOAD_VEC(x, from), powers = exp_vec(LANE_IDS < 2 ? -raw : raw);
        const vec logit = LOAD(x, from + 4);
        const float objectness = (class_activation == CLASSES_LINEAR ? logit : sigmoid(logit)).s0;
        const float2 shift = class_activation == CLASSES_LINEAR ? raw.s01 : 1.0f / (1.0f + powers.s01);
        const float2 growth = class_activation == CLASSES_LINEAR ? 4.0f * raw.s23 * raw.s23 : powers.s23;
        const float2 centre = ((float2)(p.column, p.row) + scale_xy * shift - 0.5f * (scale_xy - 1)) / cells;
        FOR_INNER(once, 1) {
            vec box = 0;
            box.s0123 = (float4)(centre, growth * anchors[anchor]);
            STORE_SOME(y, to, box, 4);
            STORE(y, to + 4, objectness);
        }

        // Nearly every box fails here, and its classes are never looked at.
        const bool alive = (objectness > threshold || class_activation == CLASSES_LINEAR) && objectness >= min_objectness;
        Normaliser normaliser = {0, 0};
        if (alive && class_activation == CLASSES_SOFTMAX) normaliser = softmax_normaliser(PASS(x), from + 5, 1, classes);
        FOR_VECTORS(c, classes) {
            vec scores = 0;
            if (alive) {
                scores = load_run(PASS(x), from + 5 + c, 1, classes - c);
                if (class_activation != CLASSES_LINEAR)
                    scores = class_activation == CLASSES_SOFTMAX ? normalised(normaliser, scores) : sigmoid(scores);
                scores *= objectness;
                scores = scores > threshold ? scores : (vec)0;
            }
            STORE_SOME(y, to + 5 + c, scores, classes - c);
        }
    }
}
