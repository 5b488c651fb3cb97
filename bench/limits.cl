// The most arithmetic, and the most memory traffic, that a device gives. VEC is its vector of floats.

kernel void multiply_add(global VEC *out, float factor, int steps) {
    VEC sums[CHAINS];
#pragma unroll
    for (int i = 0; i < CHAINS; i++) sums[i] = (VEC)(get_global_id(0) + i);
    for (int step = 0; step < steps; step++) {
#pragma unroll
        for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + 1;
    }
#pragma unroll
    for (int i = 1; i < CHAINS; i++) sums[0] += sums[i];
    out[get_global_id(0)] = sums[0];
}

kernel void copy(global const VEC *in, global VEC *out, int run) {
    size_t first = get_global_id(0) * run;
    for (int i = 0; i < run; i++) out[first + i] = in[first + i];
}
