// Matrix products. Each tensor's axes are its columns, its rows, and then the same batch axes.
#include "common/tensor.h"

#define MATMUL_ROWS 8

// The columns of `y` and `right` are adjacent. A tile of MATMUL_ROWS × WIDTH stays in registers.
kernel void matmul(TENSOR(y), TENSOR(left), TENSOR(right), int matrix_count) {
    const int columns = y.size[0], rows = y.size[1], bands = (rows + MATMUL_ROWS - 1) / MATMUL_ROWS;
    FOR_OUTER(band, matrix_count * bands) {
        const int matrix = (uint)band / bands, top = (band - matrix * bands) * MATMUL_ROWS;
        const int from = line_start(right, 2, matrix), to = line_start(y, 2, matrix) + top * y.stride[1];
        int row_start[MATMUL_ROWS];
        UNROLL for (int r = 0; r < MATMUL_ROWS; r++)
            row_start[r] = line_start(left, 2, matrix) + MIN(top + r, rows - 1) * left.stride[1];
        FOR_VECTORS(column, columns) {
            vec totals[MATMUL_ROWS];
            UNROLL for (int r = 0; r < MATMUL_ROWS; r++) totals[r] = 0;
            NO_UNROLL for (int k = 0; k < left.size[0]; k++) {
                const vec values = LOAD_VEC(right, from + k * right.stride[1] + column);
                UNROLL for (int r = 0; r < MATMUL_ROWS; r++)
                    totals[r] += LOAD(left, row_start[r] + k * left.stride[0]) * values;
            }
            FOR_UP_TO(r, rows - top, MATMUL_ROWS)
                STORE_SOME(y, to + r * y.stride[1] + column, totals[r], columns - column);
        }
    }
}
