// The two stages of Faster R-CNN. See detect/graph/rcnn.py.
#include "boxes/box.h"

enum { INFO_HEIGHT, INFO_WIDTH, INFO_ZOOM, INFO_UNZOOMED_HEIGHT, INFO_UNZOOMED_WIDTH };
#define INFO(image, field) LOAD(info, (image) * info.stride[0] + (field) * info.stride[1])

INLINE float4 clip_box(float4 box, float width, float height) {
    const float4 above = MAX(box, (float4)0), last = (float4)(width, height, width, height) - 1;
    return MIN(above, last);
}

// y is (batch, cells * anchors, 5).
kernel void decode_anchors(TENSOR(y), TENSOR(scores), TENSOR(offsets), TENSOR(info), global const float2 *sides,
                           float centre, float stride, float min_size, float no_score) {
    const int count = scores.size[CHANNEL] / 2, step = offsets.stride[CHANNEL];
    FOR_OUTER(index, PIXEL_COUNT(scores)) {
        const Pixel p = locate(index, scores.size[ROW], scores.size[COLUMN]);
        const int first_row = (p.row * scores.size[COLUMN] + p.column) * count;
        FOR_INNER(anchor, count) {
            const float2 size = sides[anchor];
            const float2 corner = (float2)(p.column, p.row) * stride + centre - 0.5f * (size - 1);
            const float4 deltas = LOAD_BOX(offsets, PIXEL(offsets, p.n, p.row, p.column) + 4 * anchor * step, step);
            const float4 box =
                clip_box(apply_deltas(corner, size, deltas), INFO(p.n, INFO_WIDTH), INFO(p.n, INFO_HEIGHT));
            const bool is_large = MIN(box.z - box.x, box.w - box.y) + 1 >= min_size * INFO(p.n, INFO_ZOOM);
            const int score = PIXEL(scores, p.n, p.row, p.column) + (count + anchor) * scores.stride[CHANNEL];
            const int at = p.n * y.stride[0] + (first_row + anchor) * y.stride[1];
            STORE_BOX(y, at, box);
            STORE(y, at + 4, is_large ? LOAD(scores, score) : no_score);
        }
    }
}

// `kept` is the indices that Nms chose among `boxes`, which is (batch, boxes, 1, 4).
kernel void list_rois(TENSOR(y), TENSOR(kept), TENSOR(boxes)) {
    FOR_OUTER(index, y.size[0]) {
        const int image = (uint)index / kept.size[1], slot = index - image * kept.size[1];
        const int number = INTEGER(kept, image * kept.stride[0] + slot * kept.stride[1]);
        STORE(y, index * y.stride[0], number < 0 ? -1 : image);
        STORE_BOX(y, index * y.stride[0] + 1, number < 0 ? (float4)0 : load_corners(PASS(boxes), false, image, number, 0));
    }
}

kernel void rois_on_map(TENSOR(y), TENSOR(boxes), TENSOR(count), TENSOR(info), float across, float down) {
    FOR_OUTER(index, y.size[0]) {
        const int image = (uint)index / boxes.size[1], slot = index - image * boxes.size[1];
        const float4 box = LOAD_BOX(boxes, image * boxes.stride[0] + slot * boxes.stride[1], boxes.stride[2]);
        STORE(y, index * y.stride[0], slot < INTEGER(count, image * count.stride[0]) ? image : -1);
        STORE_BOX(y, index * y.stride[0] + 1, box * INFO(image, INFO_ZOOM) * (float4)(across, down, across, down));
    }
}

// y is (batch, rois per image, classes without the background, 5).
kernel void decode_rois(TENSOR(y), TENSOR(rois), TENSOR(offsets), TENSOR(scores), TENSOR(info), float no_score) {
    FOR_OUTER(index, rois.size[0]) {
        const int image = (uint)index / y.size[1], row = index * rois.stride[0], step = offsets.stride[1];
        const float4 roi = LOAD_BOX(rois, row + rois.stride[1], rois.stride[1]) / INFO(image, INFO_ZOOM);
        const float width = INFO(image, INFO_UNZOOMED_WIDTH), height = INFO(image, INFO_UNZOOMED_HEIGHT);
        FOR_INNER(label, y.size[2]) {
            const float4 deltas = LOAD_BOX(offsets, index * offsets.stride[0] + 4 * (label + 1) * step, step);
            const float score = LOAD(scores, index * scores.stride[0] + (label + 1) * scores.stride[1]);
            const int at = image * y.stride[0] + (index - image * y.size[1]) * y.stride[1] + label * y.stride[2];
            STORE_BOX(y, at, clip_box(apply_deltas(roi.xy, roi.zw - roi.xy + 1, deltas), width, height));
            STORE(y, at + 4, LOAD(rois, row) < 0 ? no_score : score);
        }
    }
}
