// What all convolution kernels share: their arguments and their epilogue. See Conv in detect/graph/spatial.py.
#include "common/activation.h"

// All three are channels-last. The residual's data is null unless conv.has_residual.
#define CONV_ARGUMENTS TENSOR(y), TENSOR(x), TENSOR(residual), const Conv conv, global int *overflow
#define PASS_CONV PASS(y), PASS(x), PASS(residual), conv, overflow

// Activates sums that have their bias, adds the residual, and stores the first `count` channels.
INLINE void epilogue(CONV_ARGUMENTS, vec sums, int at, int at_residual, int count) {
    sums = activate(conv.activation, sums);
    if (conv.has_residual) sums = piecewise_linear(conv.final_activation, sums + LOAD_CHANNELS(residual, at_residual));
    CHECK_RANGE(y, sums, count, overflow);
    STORE_SOME(y, at, sums, count);
}

#if CPU
// The usual epilogues are short enough to write out for every sum in registers: a piecewise-linear activation, and a whole or half vec.
INLINE bool has_simple_epilogue(const Conv conv, int count) {
    return is_piecewise_linear(conv.activation) && (count >= WIDTH || count == WIDTH / 2);
}

INLINE void store_whole_or_half(global float *target, vec value, int count) {
#if WIDTH == 16
    typedef unaligned_float8 half_vec;
#elif WIDTH == 8
    typedef unaligned_float4 half_vec;
#else
    typedef float2 __attribute__((aligned(4))) half_vec;
#endif
    if (count >= WIDTH)
        *(global unaligned_vec *)target = value;
    else
        *(global half_vec *)target = value.lo;
}
#endif
