// Stands in for kernels/ptx.h, so that conv_nvidia.cl runs without an NVIDIA GPU. Lanes trade values through
// local memory, by the layouts in NVIDIA's PTX manual.
#include "common/tensor.h"

#define DECLARE_SHARED(address, bytes)                \
    local uint4 address##_memory[(bytes) / 16];       \
    local uint traded[GROUP_SIZE * 6];                \
    local uchar *shared = (local uchar *)address##_memory; \
    const uint address = 0

static void copy_bytes(local uchar *target, global const void *source, int size, int count) {
    for (int i = 0; i < size / 2; i++) ((local ushort *)target)[i] = 2 * i < count ? ((global const ushort *)source)[i] : 0;
}
#define COPY_CACHED(address, source, size, count) copy_bytes(shared + (address), source, size, count)
#define COPY_STREAMED(address, source) copy_bytes(shared + (address), source, 16, 16)
#define CLOSE_COPIES()
#define AWAIT_COPIES(unfinished)
#define FENCE_DEVICE()

// Atomic, since Oclgrind knows of no fence between work-groups.
static void store_fresh(global float4 *target, float4 value) {
    for (int i = 0; i < 4; i++) atomic_xchg((global int *)target + i, ((int *)&value)[i]);
}

static float4 load_fresh(global const float4 *source) {
    int bits[4];
    for (int i = 0; i < 4; i++) bits[i] = atomic_or((global int *)source + i, 0);
    return as_float4(vload4(0, bits));
}

#define LOAD_MATRICES(address) load_matrices(shared, traded, address)
static uint4 load_matrices(local uchar *shared, local uint *traded, uint address) {
    const int item = get_local_id(0), lane = item % 32;
    traded[item] = address;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint words[4];
    for (int m = 0; m < 4; m++) words[m] = ((local uint *)(shared + traded[item - lane + 8 * m + lane / 4]))[lane % 4];
    barrier(CLK_LOCAL_MEM_FENCE);
    return vload4(0, words);
}

#define MULTIPLY_MATRICES(sums, a, b) multiply_matrices(traded, sums, a, b)
static float4 multiply_matrices(local uint *traded, float4 sums, uint4 a, uint2 b) {
    const int item = get_local_id(0), lane = item % 32;
    vstore4(a, 0, traded + 6 * item);
    vstore2(b, 0, traded + 6 * item + 4);
    barrier(CLK_LOCAL_MEM_FENCE);
    local const half *warp = (local const half *)(traded + 6 * (item - lane));
    for (int c = 0; c < 4; c++) {
        const float8 rows = vload_half8(0, warp + 12 * (lane / 4 * 4 + c));
        const float4 upper = rows.s0145, lower = rows.s2367;
        const float4 left = vload_half4(0, warp + 12 * (lane % 4 * 8 + c) + 8);
        const float4 right = vload_half4(0, warp + 12 * (lane % 4 * 8 + 4 + c) + 8);
        sums += (float4)(dot(upper, left), dot(upper, right), dot(lower, left), dot(lower, right));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return sums;
}
