// Winograd's F(m, 3) along one axis, for m of 4, 5 or 6: m outputs from m + 2 products.
//
// Weights are evaluated, as a polynomial, at the points below. Inputs go through the polynomials that vanish
// at all points but one, and are divided by their values there. Each larger m adds one point.
#include "common/tensor.h"

#define MAX_POINTS 8
#define AT_INFINITY 5
constant float POINTS[MAX_POINTS] = {0, 1, -1, 2, -2, 0, 0.5f, -0.5f};
constant float POINT_SCALES[3][MAX_POINTS] = {
    {1 / 4.0f, -1 / 6.0f, -1 / 6.0f, 1 / 24.0f, 1 / 24.0f, 1},
    {-1 / 2.0f, -1 / 3.0f, 1 / 9.0f, 1 / 36.0f, -1 / 60.0f, 1, 32 / 45.0f},
    {-1, -2 / 9.0f, -2 / 9.0f, 1 / 90.0f, 1 / 90.0f, 1, 32 / 45.0f, 32 / 45.0f},
};

INLINE vec vanishing(const vec *d) { return 4.0f * d[0] + (d[4] - 5.0f * d[2]); }

// Leaves out the division, so that the caller can do it once for both axes.
INLINE void transform_inputs(const int m, const vec *inputs, vec *v) {
    vec d[6];
    UNROLL for (int k = 0; k < 6; k++) {
        if (m == 4) d[k] = inputs[k];
        if (m == 5) d[k] = inputs[k + 1] - 0.5f * inputs[k];
        if (m == 6) d[k] = inputs[k + 2] - 0.25f * inputs[k];
    }
    const vec even_1 = d[4] - 4.0f * d[2], odd_1 = d[3] - 4.0f * d[1];
    const vec even_2 = d[4] - d[2], odd_2 = d[3] - d[1];
    v[0] = vanishing(d), v[AT_INFINITY] = vanishing(d + 1);
    v[1] = even_1 + odd_1, v[2] = even_1 - odd_1;
    v[3] = even_2 + 2.0f * odd_2, v[4] = even_2 - 2.0f * odd_2;
    if (m == 5) v[6] = vanishing(inputs + 1);
    if (m == 6) {
        const vec even = vanishing(inputs + 2), odd = vanishing(inputs + 1);
        v[6] = even + 0.5f * odd, v[7] = even - 0.5f * odd;
    }
}

// Output i is the sum of each product times its point to the power i.
INLINE void transform_products(const int m, const vec *p, vec *outputs) {
    const vec ones[2] = {p[1] + p[2], p[1] - p[2]}, twos[2] = {p[3] + p[4], p[3] - p[4]};
    FOR_UP_TO(i, m, MAX_POINTS) {
        outputs[i] = ones[i & 1] + (float)(1 << i) * twos[i & 1];
        if (m == 5) outputs[i] += p[6] * (1.0f / (1 << i));
        if (m == 6) outputs[i] += (i & 1 ? p[6] - p[7] : p[6] + p[7]) * (1.0f / (1 << i));
        if (i == 0) outputs[i] += p[0];
        if (i == m - 1) outputs[i] += p[AT_INFINITY];
    }
}
