// Activations, for any kernel's epilogue. See detect/graph/elementwise.py for their meaning.
#include "common/tensor.h"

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
INLINE vec divide(vec a, vec b) { return FAST_DIVIDE ? native_divide(a, b) : a / b; }

INLINE vec sigmoid(vec x) { return divide(1.0f, 1.0f + exp_vec(-x)); }

// Linear, ReLU, leaky ReLU and clip differ only in their parameters.
INLINE bool is_piecewise_linear(Activation a) { return a.name <= ACTIVATION_CLIP; }

INLINE vec piecewise_linear(Activation a, vec x) {
    x = x < 0.0f ? x * a.slope : x;
    x = MAX((vec)a.low, x);
    return MIN((vec)a.high, x);
}

INLINE vec hard_sigmoid(vec x, float slope) {
    const vec line = x * slope + 0.5f, positive = MAX((vec)0.0f, line);
    return MIN((vec)1.0f, positive);
}

// GELU is x sigmoid(rate x). The rate is a fit in x² that errs by 1e-6 at most, or else the usual approximation's.
INLINE vec gelu_rate(vec x, bool is_exact) {
    const vec s = MIN(x * x, (vec)30.0f);
    if (!is_exact) return 1.5957691f + 0.071354816f * s;
    const vec rest = -1.1020723e-4f + s * (-9.5868455e-5f + s * (5.7290900e-6f - s * 1.1764326e-7f));
    return 1.5957491f + s * (0.072722553f + s * rest);
}

INLINE vec activate(Activation a, vec x) {
    if (is_piecewise_linear(a)) return piecewise_linear(a, x);
    if (a.name == ACTIVATION_HARD_SIGMOID) return hard_sigmoid(x, a.slope);
    if (a.name == ACTIVATION_HARD_SWISH) return x * hard_sigmoid(x, a.slope);

    // The rest share one exponential, which keeps the inlined code small.
    float rate = -1.0f;
    if (a.name == ACTIVATION_EXP) rate = 1.0f;
    if (a.name == ACTIVATION_TANH) rate = -2.0f;
    const bool is_gelu = a.name >= ACTIVATION_GELU;
    vec power = x * rate;
    if (is_gelu) power *= gelu_rate(x, a.name == ACTIVATION_GELU);
    const vec e = exp_vec(power);
    if (a.name == ACTIVATION_SILU || is_gelu) return divide(x, 1.0f + e);
    if (a.name == ACTIVATION_EXP) return e;
    if (a.name == ACTIVATION_MISH) {  // x tanh(ln(1 + 1/e)) comes to x (1 + 2e) / (1 + 2e + 2e²)
        const vec top = 1.0f + 2.0f * e;
        return x * divide(top, top + 2.0f * e * e);
    }
    return divide(a.name == ACTIVATION_TANH ? 1.0f - e : (vec)1.0f, 1.0f + e);
}
