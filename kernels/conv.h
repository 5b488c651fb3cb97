// What all convolution kernels share: their arguments and their ending. See Conv in detect/graph/spatial.py.
#include "activation.h"
#include "window.h"

typedef struct {
    Window window;
    int rows, columns;  // of the output, before pooling
    int groups, has_residual, pooled;
    Activation activation, final_activation;
} Conv;

// All three are channels-last. The residual's data is null unless conv.has_residual.
#define CONV_ARGUMENTS TENSOR(y), TENSOR(x), TENSOR(residual), const Conv conv, global int *overflow
#define PASS_CONV PASS(y), PASS(x), PASS(residual), conv, overflow

// Activates sums that have their bias, adds the residual, and stores the first `count` channels.
INLINE void finish(CONV_ARGUMENTS, vec sums, int at, int at_residual, int count) {
    sums = activate(conv.activation, sums);
    if (conv.has_residual) sums = ramp(conv.final_activation, sums + LOAD_CHANNELS(residual, at_residual));
    CHECK_RANGE(y, sums, count, overflow);
    STORE_SOME(y, at, sums, count);
}

#if CPU
// The usual endings are short enough to write out for every sum in registers: a ramp, and a whole or half vec.
INLINE bool finish_plainly(const Conv conv, int count) {
    return conv.activation.curve == RAMP && (count >= WIDTH || count == WIDTH / 2);
}

INLINE void store_plainly(global float *target, vec value, int count) {
#if WIDTH == 16
    typedef loose_float8 half_vec;
#elif WIDTH == 8
    typedef loose_float4 half_vec;
#else
    typedef float2 __attribute__((aligned(4))) half_vec;
#endif
    if (count >= WIDTH)
        *(global loose_vec *)target = value;
    else
        *(global half_vec *)target = value.lo;
}
#endif
