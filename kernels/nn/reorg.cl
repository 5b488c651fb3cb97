// Darknet's reorg and ONNX's SpaceToDepth, between any layouts.
//
// Both take the input's values in NCHW order, view them as (depth, rows, stride, columns, stride), and bring
// the two stride axes to the front. They differ in the view: SpaceToDepth's has the output's rows and columns,
// Darknet's the input's, so that each step in depth spans `fold` = stride² channels on both sides.
#include "common/tensor.h"

kernel void reorg(TENSOR(y), TENSOR(x), int stride, int fold) {
    const int rows = y.size[ROW], columns = y.size[COLUMN], depth = x.size[CHANNEL] / fold;
    const int view_columns = fold == 1 ? columns : x.size[COLUMN], phases = stride * stride;
    FOR_OUTER(index, PIXEL_COUNT(y) * phases * fold) {
        // Where this is at depth 0; the rest of the depth lies at even steps from there.
        const int part = index % fold, phase = index / fold % phases;
        const Pixel to = locate(index / fold / phases, rows, columns);
        const int cell = (part * rows + to.row) * columns + to.column;
        const int view_row = cell / view_columns * stride + phase / stride;
        const int view_column = cell % view_columns * stride + phase % stride;
        const Pixel from = locate(view_row * view_columns * stride + view_column, x.size[ROW], x.size[COLUMN]);
        const int source = PIXEL(x, to.n, from.row, from.column) + from.n * x.stride[CHANNEL];
        const int target = PIXEL(y, to.n, to.row, to.column) + (phase * depth * fold + part) * y.stride[CHANNEL];
        FOR_INNER(d, depth)
            STORE(y, target + d * fold * y.stride[CHANNEL], LOAD(x, source + d * fold * x.stride[CHANNEL]));
    }
}
