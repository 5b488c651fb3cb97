// The decoders that dense heads share. See detect/graph/grid.py.
#include "boxes/box.h"
#include "common/softmax.h"

constant float BIN_NUMBERS[16] __attribute__((aligned(64))) = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// The mean position under a softmax of adjacent values.
INLINE float mean_bin(TENSOR(x), int start, int bins) {
    vec largest = -INFINITY, total = 0, moment = 0;
    NO_UNROLL for (int i = 0; i < bins; i += WIDTH) {
        const vec values = load_run(PASS(x), start + i, 1, bins - i);
        largest = MAX(values, largest);
    }
    const float top = REDUCE(MAX, largest);
    NO_UNROLL for (int i = 0; i < bins; i += WIDTH) {
        const vec powers = exp_vec(load_run(PASS(x), start + i, 1, bins - i) - top);
        total += powers;
        moment += powers * (*(constant const vec *)BIN_NUMBERS + (float)i);
    }
    return REDUCE(SUM, moment) / REDUCE(SUM, total);
}

typedef struct {
    float2 cell, anchor;
    float stride;
} GridPlace;

// Rows run over maps, cells and anchors.
INLINE GridPlace place_of_row(int row, global const Level *levels, global const float2 *anchors, int anchor_count) {
    const int cell = (uint)row / anchor_count;
    int level = 0;
    while (cell >= levels[level].end) level++;
    const int within = cell - (level ? levels[level - 1].end : 0), line = (uint)within / levels[level].columns;
    const GridPlace place = {(float2)(within - line * levels[level].columns, line),
                             anchors[level * anchor_count + row - cell * anchor_count], levels[level].stride};
    return place;
}

// x is (batch, rows, 4 * bins), with its last axis adjacent; y is (batch, rows, 4).
kernel void decode_distances(TENSOR(y), TENSOR(x), global const Level *levels, global const float2 *anchors,
                             int anchor_count, float offset) {
    const int bins = x.size[2] / 4;
    FOR_OUTER(index, y.size[0] * y.size[1]) {
        const int n = (uint)index / y.size[1], row = index - n * y.size[1];
        const GridPlace place = place_of_row(row, levels, anchors, anchor_count);
        FOR_INNER(side, 4) {
            const int from = n * x.stride[0] + row * x.stride[1] + side * bins;
            const float distance = bins == 1 ? LOAD(x, from) : mean_bin(PASS(x), from, bins);
            const float edge = (side % 2 ? place.cell.y : place.cell.x) + offset + (side < 2 ? -distance : distance);
            STORE(y, n * y.stride[0] + row * y.stride[1] + side, edge * place.stride);
        }
    }
}

// The same for the codings that give a centre and a size.
kernel void decode_centres(TENSOR(y), TENSOR(x), global const Level *levels, global const float2 *anchors,
                           int anchor_count, float offset, int coding) {
    FOR_OUTER(index, y.size[0] * y.size[1]) {
        const int n = (uint)index / y.size[1], row = index - n * y.size[1];
        const GridPlace place = place_of_row(row, levels, anchors, anchor_count);
        FOR_INNER(once, 1) {
            float4 t = LOAD_BOX(x, n * x.stride[0] + row * x.stride[1], 1);
            if (coding == GRID_LOG_SIZES) {
                t.zw = exp_vec(to_vec(t)).s23;
            } else {
                const float rate = coding == GRID_SIGMOID_SIZES ? 2.0f : 1.0f;  // tanh(t) is 2 sigmoid(2t) - 1
                const float4 s = sigmoid(to_vec((float4)(rate * t.xy, t.zw))).s0123;
                t = (float4)(2.0f * s.xy - 1.0f, coding == GRID_SIGMOID_SIZES ? s.zw : 4.0f * s.zw * s.zw);
            }
            const float2 centre = (place.cell + offset + t.xy) * place.stride, reach = 0.5f * t.zw * place.anchor;
            STORE_BOX(y, n * y.stride[0] + row * y.stride[1], (float4)(centre - reach, centre + reach));
        }
    }
}

// `kept` is from NMS, x is (batch, rows, points * values), and y (batch, slots, points * 3).
kernel void decode_keypoints(TENSOR(y), TENSOR(kept), TENSOR(x), global const Level *levels,
                             global const float2 *anchors, int anchor_count, int values, float offset, float gain,
                             int in_anchors) {
    FOR_OUTER(index, y.size[0] * y.size[1]) {
        const int n = (uint)index / y.size[1], slot = index - n * y.size[1];
        const int row = INTEGER(kept, n * kept.stride[0] + slot * kept.stride[1]);
        const GridPlace place = place_of_row(max(row, 0), levels, anchors, anchor_count);
        const float2 unit = in_anchors ? place.anchor : (float2)place.stride;
        FOR_INNER(point, y.size[2] / 3) {
            float4 decoded = 0;
            if (row >= 0) {
                const int from = n * x.stride[0] + row * x.stride[1] + point * values * x.stride[2];
                const float2 t = (float2)(LOAD(x, from), LOAD(x, from + x.stride[2]));
                decoded.xy = (place.cell + offset) * place.stride + gain * t * unit;
                decoded.z = values == 3 ? sigmoid((vec)LOAD(x, from + 2 * x.stride[2])).s0 : 1.0f;
            }
            STORE_SOME(y, n * y.stride[0] + slot * y.stride[1] + 3 * point, to_vec(decoded), 3);
        }
    }
}

INLINE vec raised(vec x, float power) {
    if (power == 1.0f) return x;
    x = MAX(x, (vec)FLT_MIN);
    return power == 0.5f ? sqrt(x) : exp_vec(power * log(x));
}

// x and y are (batch, rows, classes), with their last axes adjacent; `objectness` is (batch, rows, 1).
kernel void class_scores(TENSOR(y), TENSOR(x), TENSOR(objectness), int has_objectness, int activation,
                         float objectness_power, float class_power, global const Thresholds *thresholds) {
    const int classes = y.size[2];
    // Most rows fail on their objectness before any exponential. The margin covers rounding.
    const float least = 0.999f * powr(thresholds->confidence, 1.0f / objectness_power);
    const float cut = activation == CLASSES_LINEAR ? least : log(least / (1.0f - least));
    FOR_OUTER(index, y.size[0] * y.size[1]) {
        const int n = (uint)index / y.size[1], row = index - n * y.size[1];
        const int from = n * x.stride[0] + row * x.stride[1];
        float weight = 1.0f;
        if (has_objectness) {
            weight = LOAD(objectness, n * objectness.stride[0] + row * objectness.stride[1]);
            if (weight < cut)
                weight = 0.0f;
            else
                weight = raised(activation == CLASSES_LINEAR ? (vec)weight : sigmoid((vec)weight), objectness_power).s0;
        }
        Normaliser normaliser = {0, 0};
        if (weight > 0 && activation == CLASSES_SOFTMAX) normaliser = softmax_normaliser(PASS(x), from, 1, classes);
        FOR_VECTORS(c, classes) {
            vec scores = 0;
            if (weight > 0) {
                scores = load_run(PASS(x), from + c, 1, classes - c);
                if (activation != CLASSES_LINEAR)
                    scores = activation == CLASSES_SOFTMAX ? normalised(normaliser, scores) : sigmoid(scores);
                scores = weight * raised(scores, class_power);
            }
            STORE_SOME(y, n * y.stride[0] + row * y.stride[1] + c, scores, classes - c);
        }
    }
}
