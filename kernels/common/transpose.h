// Transposing a square of WIDTH vectors, in registers.
#include "common/tensor.h"

// Swaps rows and lanes. Each round moves one bit of the lane's number into the row's.
INLINE void transpose(vec *rows) {
    UNROLL for (int span = 1; span < WIDTH; span *= 2) {
        vec dealt[WIDTH];
        UNROLL for (int i = 0; i < WIDTH / 2; i++) {
            dealt[i] = (vec)(rows[2 * i].even, rows[2 * i + 1].even);
            dealt[i + WIDTH / 2] = (vec)(rows[2 * i].odd, rows[2 * i + 1].odd);
        }
        UNROLL for (int i = 0; i < WIDTH; i++) rows[i] = dealt[i];
    }
}
