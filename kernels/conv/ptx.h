// The NVIDIA instructions that nvidia.cl needs, all from compute capability 8.0 on.
#include "common/tensor.h"

// Local memory, known by its 32-bit address.
#define DECLARE_SHARED(address, bytes)                                       \
    local uint4 address##_memory[(bytes) / 16] __attribute__((aligned(128))); \
    const uint address = (uint)(size_t)address##_memory

// Starts to copy `count` bytes to local memory, and fills the rest of `size` with zeros.
#define COPY_CACHED(address, source, size, count) \
    __asm__ volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(source), "n"(size), "r"(count))
#define COPY_STREAMED(address, source) \
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(source))
#define CLOSE_COPIES() __asm__ volatile("cp.async.commit_group;")
#define AWAIT_COPIES(unfinished) __asm__ volatile("cp.async.wait_group %0;" ::"n"(unfinished) : "memory")

// Four 8×8 matrices of halves. Each lane names one row, and gets two neighbouring values of each matrix.
#define LOAD_MATRICES(address) load_matrices(address)
INLINE uint4 load_matrices(uint address) {
    uint a, b, c, d;
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(address));
    return (uint4)(a, b, c, d);
}

// A warp adds (16×16) × (16×8) to its sums. Lane 4r + c holds columns 2c and 2c + 1 of rows r and r + 8.
#define MULTIPLY_MATRICES(sums, a, b) multiply_matrices(sums, a, b)
INLINE float4 multiply_matrices(float4 sums, uint4 a, uint2 b) {
    float x = sums.x, y = sums.y, z = sums.z, w = sums.w;
    __asm__("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(x), "+f"(y), "+f"(z), "+f"(w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return (float4)(x, y, z, w);
}

// Orders this item's memory accesses for the whole device.
#define FENCE_DEVICE() __asm__ volatile("fence.acq_rel.gpu;" ::: "memory")

// What work-groups hand to each other. Stores go straight through a work-group's own cache; loads must pass it by.
INLINE void store_fresh(global float4 *target, float4 value) { *target = value; }

INLINE float4 load_fresh(global const float4 *source) {
    float x, y, z, w;
    __asm__ volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(x), "=f"(y), "=f"(z), "=f"(w) : "l"(source));
    return (float4)(x, y, z, w);
}
