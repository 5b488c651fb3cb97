// The boxes of Ultralytics' head. See detect/graph/distances.py.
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

// x is (batch, cells, 4 * bins), with its last axis adjacent; y is (batch, cells, 4).
kernel void decode_distances(TENSOR(y), TENSOR(x), global const Level *levels) {
    const int cells = y.size[1], bins = x.size[2] / 4;
    FOR_OUTER(index, y.size[0] * cells) {
        const int n = (uint)index / cells, cell = index - n * cells;
        int level = 0;
        while (cell >= levels[level].end) level++;
        const int place = cell - (level ? levels[level - 1].end : 0);
        const int row = (uint)place / levels[level].columns, column = place - row * levels[level].columns;
        FOR_INNER(side, 4) {
            const int from = n * x.stride[0] + cell * x.stride[1] + side * bins;
            const float distance = bins == 1 ? LOAD(x, from) : mean_bin(PASS(x), from, bins);
            const float edge = (side % 2 ? row : column) + 0.5f + (side < 2 ? -distance : distance);
            STORE(y, n * y.stride[0] + cell * y.stride[1] + side, edge * levels[level].stride);
        }
    }
}
