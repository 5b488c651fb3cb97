// Activations, for any kernel to end with. See detect/graph/elementwise.py for their meaning.
#include "tensor.h"

enum { RAMP, SIGMOID, SILU, MISH, TANH, EXP, HARD_SIGMOID, HARD_SWISH };

typedef struct {
    int curve;
    float slope, low, high;
} Activation;

// e^x to 2e-7, for x clamped to where the result is a normal float.
// Drivers' own exp is several times slower on a CPU, and native_exp promises no accuracy.
INLINE vec exp_vec(vec x) {
    const float shifter = 12582912.0f;  // adding 1.5 * 2^23 leaves the nearest integer in the low bits
    x = x < -87.0f ? (vec)-87.0f : x;
    x = x > 87.0f ? (vec)87.0f : x;
    const vec shifted = x * 1.442695041f + shifter, power = shifted - shifter;
    const vec r = (x - power * 0.693145752f) - power * 1.42860677e-6f;
    const vec rest = 0.49999148f + r * (0.16667651f + r * (0.041897930f + r * 0.0082892906f));
    return as_vec(as_ivec(1.0f + r * (0.99999970f + r * rest)) + (as_ivec(shifted) << 23));
}

// Programs are built with exact division, which takes a GPU ten instructions.
INLINE vec divide(vec a, vec b) { return CPU ? a / b : native_divide(a, b); }

INLINE vec sigmoid(vec x) { return divide(1.0f, 1.0f + exp_vec(-x)); }

INLINE vec ramp(Activation a, vec x) {
    x = x < 0.0f ? x * a.slope : x;
    x = MAX((vec)a.low, x);
    return MIN((vec)a.high, x);
}

INLINE vec activate(Activation a, vec x) {
    if (a.curve == RAMP) return ramp(a, x);
    if (a.curve >= HARD_SIGMOID) {
        const vec line = x * a.slope + 0.5f, above = MAX((vec)0.0f, line), gate = MIN((vec)1.0f, above);
        return a.curve == HARD_SWISH ? x * gate : gate;
    }
    const vec e = exp_vec(x * (a.curve == EXP ? 1.0f : a.curve == TANH ? -2.0f : -1.0f));
    if (a.curve == SILU) return divide(x, 1.0f + e);
    if (a.curve == EXP) return e;
    // Mish is x tanh(ln(1 + 1/e)), which comes to x (1 + 2e) / (1 + 2e + 2e²).
    const vec top = a.curve == MISH ? 1.0f + 2.0f * e : a.curve == TANH ? 1.0f - e : (vec)1.0f;
    const vec ratio = divide(top, a.curve == MISH ? top + 2.0f * e * e : 1.0f + e);
    return a.curve == MISH ? x * ratio : ratio;
}
