// How every kernel finds its work, and loads and stores its values.
//
// Build options: CPU (work-groups of one item), WIDTH (floats in a vec), HALF (tensors may hold float16),
// FAST_DIVIDE (native_divide errs by a few units in the last place, not by 1e-4 as on a CPU),
// NATIVE (the compiler is Clang and makes the CPU's own code, so its builtins and the host's addresses work).
#include "structs.h"  // made by detect/compiler/structs.py

#pragma OPENCL FP_CONTRACT ON

#define INLINE static __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#if CPU && !NATIVE
#define NO_UNROLL  // Mesa 22 aborts on some of the CPU's loops if they carry a hint
#else
#define NO_UNROLL _Pragma("unroll 1")
#endif
// Unrolls a loop whose count becomes a constant only when its function is inlined. By then the compiler has
// given up on a plain UNROLL, and left the loop's arrays in memory.
#define FOR_UP_TO(i, count, most) UNROLL for (int i = 0; i < (most); i++) if (i < (count))
#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)

typedef JOIN(float, WIDTH) vec;
typedef JOIN(int, WIDTH) ivec;
#define as_vec JOIN(as_float, WIDTH)
#define as_ivec JOIN(as_int, WIDTH)

// A vec whose lanes can be picked by a variable.
typedef union {
    vec all;
    float lane[WIDTH];
} Lanes;

// Operators, since a CPU driver's fmax and fmin are several instructions. NaN in `a` gives `b`.
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

// PoCL ignores the standard prefetch().
#if NATIVE
#define PREFETCH(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
#else
#define PREFETCH(address)
#endif

#if CPU
#define UNROLL_LOADS NO_UNROLL
#else
// For a loop of loads: a GPU has several under way only if they are written out.
#define UNROLL_LOADS _Pragma("unroll 5")
#endif

// ---- Work. Emitter.grid() sizes the launch for these loops.

// Which of how many stretches of the outer range an item has. sequence.cl hands them out itself.
typedef struct {
    int index, count;
} Share;
#define OWN_SHARE ((Share){get_global_id(1), get_global_size(1)})
#define FOR_OUTER(i, total) FOR_SHARE(i, total, OWN_SHARE)

#if CPU
// One stretch of the outer range each, with all of the inner one.
#define FOR_SHARE(i, total, share)                           \
    for (int i = (long)(total) * share.index / share.count, \
             i##_end = (long)(total) * (share.index + 1) / share.count; i < i##_end; i++)
#define FOR_INNER(i, count) NO_UNROLL for (int i = 0; i < (count); i++)
#define FOR_VECTORS(i, length) NO_UNROLL for (int i = 0; i < (length); i += WIDTH)
#else
// Neighbouring items take neighbouring lanes; the loops mostly run once.
#define FOR_SHARE(i, total, share) for (int i = share.index; i < (total); i += share.count)
#define FOR_INNER(i, count) for (int i = get_global_id(0); i < (count); i += get_global_size(0))
#define FOR_VECTORS(i, length) \
    for (int i = get_global_id(0) * WIDTH; i < (length); i += get_global_size(0) * WIDTH)
#endif

// ---- Tensors. Sizes and strides go by the graph's axes, whatever the order in memory.

enum { BATCH, CHANNEL, ROW, COLUMN };

#define TENSOR(name) global void *name##_data, const Tensor name
#define PASS(name) name##_data, name

// The index of a feature map's pixel. Macros below count from the tensor's offset.
#define PIXEL(t, n, row, column) \
    ((n) * t.stride[BATCH] + (row) * t.stride[ROW] + (column) * t.stride[COLUMN])
#define PIXEL_COUNT(t) (t.size[BATCH] * t.size[ROW] * t.size[COLUMN])

typedef struct {
    int n, row, column;
} Pixel;

INLINE Pixel locate(int index, int rows, int columns) {
    const int line = (uint)index / (uint)columns, n = (uint)line / (uint)rows;
    const Pixel pixel = {n, line - n * rows, index - line * columns};
    return pixel;
}

// For tensors whose axes are listed from the innermost:
// the index of the `line`th combination of the axes from `first` on, in three tensors of the first one's sizes.
INLINE int3 line_starts(const Tensor a, const Tensor b, const Tensor c, int first, uint line) {
    int at_a = 0, at_b = 0, at_c = 0;
    UNROLL for (int axis = 0; axis < MAX_RANK; axis++) {
        if (axis < first || !line) continue;
        const int index = line % a.size[axis];
        line /= a.size[axis];
        at_a += index * a.stride[axis], at_b += index * b.stride[axis], at_c += index * c.stride[axis];
    }
    return (int3)(at_a, at_b, at_c);
}

INLINE int line_start(const Tensor t, int first, uint line) { return line_starts(t, t, t, first, line).x; }

#define VALUES_AT(t, index) t##_data, HALF && t.is_half, t.offset + (index)
#define LOAD(t, index) load_one(VALUES_AT(t, index))
#define STORE(t, index, value) store_one(VALUES_AT(t, index), value)
// A value of an int32 tensor, to read or to assign.
#define INTEGER(t, index) ((global int *)t##_data)[t.offset + (index)]
// May read past a run of values, and so only from the engine's own buffers, which have slack.
#define LOAD_VEC(t, index) load_vec(VALUES_AT(t, index))
// The same, at a multiple of WIDTH channels in a map from Emitter.channels_last, which aligns it for a GPU.
#if CPU
#define LOAD_CHANNELS LOAD_VEC
#else
#define LOAD_CHANNELS(t, index) load_aligned(VALUES_AT(t, index))
#endif
// These touch the first `count` lanes and no more. A count above WIDTH means all.
#define LOAD_SOME(t, index, count) load_some(VALUES_AT(t, index), count)
#define LOAD_SPACED(t, index, step, count) load_spaced(VALUES_AT(t, index), step, count)
#define STORE_SOME(t, index, value, count) store_some(VALUES_AT(t, index), value, count)
#define STORE_SPACED(t, index, step, value, count) store_spaced(VALUES_AT(t, index), step, value, count)

#if CPU
// One unaligned move. PoCL's vloadn and vstoren go lane by lane.
typedef vec __attribute__((aligned(4))) unaligned_vec;
typedef float8 __attribute__((aligned(4))) unaligned_float8;
typedef float4 __attribute__((aligned(4))) unaligned_float4;
#endif

INLINE float load_one(global const void *data, bool is_half, int index) {
    return is_half ? vload_half(index, (global const half *)data) : ((global const float *)data)[index];
}

INLINE void store_one(global void *data, bool is_half, int index, float value) {
    if (is_half)
        vstore_half(value, index, (global half *)data);
    else
        ((global float *)data)[index] = value;
}

#if !CPU
// Halves are converted in private memory: drivers split vloada_half4 and vstorea_half4 into single accesses.
typedef JOIN(ushort, WIDTH) half_bits;

INLINE vec load_aligned(global const void *data, bool is_half, int index) {
    if (!is_half) return *(global const vec *)((global const float *)data + index);
    const half_bits bits = *(global const half_bits *)((global const ushort *)data + index);
    return JOIN(vload_half, WIDTH)(0, (const half *)&bits);
}

INLINE void store_aligned(global void *data, bool is_half, int index, vec value) {
    half_bits bits;
    if (is_half) {
        JOIN(vstore_half, WIDTH)(value, 0, (half *)&bits);
        *(global half_bits *)((global ushort *)data + index) = bits;
    } else {
        *(global vec *)((global float *)data + index) = value;
    }
}
#endif

INLINE vec load_vec(global const void *data, bool is_half, int index) {
    global const float *floats = (global const float *)data + index;
#if !CPU
    if (index % WIDTH == 0) return load_aligned(data, is_half, index);
#endif
    if (is_half) return JOIN(vload_half, WIDTH)(0, (global const half *)data + index);
#if CPU
    return *(global const unaligned_vec *)floats;
#else
    return JOIN(vload, WIDTH)(0, floats);
#endif
}

INLINE vec load_spaced(global const void *data, bool is_half, int index, int step, int count) {
    if (step == 1 && count >= WIDTH) return load_vec(data, is_half, index);
    if (step == 0) return (vec)load_one(data, is_half, index);
    Lanes values = {(vec)0};
#if CPU
    if (step == 2 && count >= WIDTH)
        return (vec)(load_vec(data, is_half, index).even, load_vec(data, is_half, index + WIDTH - 1).odd);
    NO_UNROLL for (int i = 0; i < MIN(count, WIDTH); i++)
#else
    UNROLL for (int i = 0; i < WIDTH; i++) if (i < count)
#endif
        values.lane[i] = load_one(data, is_half, index + i * step);
    return values.all;
}

INLINE vec load_some(global const void *data, bool is_half, int index, int count) {
    return load_spaced(data, is_half, index, 1, count);
}

INLINE void store_lanes(global void *data, bool is_half, int index, int step, vec value, int count) {
    const Lanes values = {value};
#if CPU
    NO_UNROLL for (int i = 0; i < MIN(count, WIDTH); i++)
#else
    UNROLL for (int i = 0; i < WIDTH; i++) if (i < count)
#endif
        store_one(data, is_half, index + i * step, values.lane[i]);
}

INLINE void store_some(global void *data, bool is_half, int index, vec value, int count) {
#if CPU
    global float *floats = (global float *)data + index;
    global half *halves = (global half *)data + index;
    if (count >= WIDTH) {
        if (is_half)
            JOIN(vstore_half, WIDTH)(value, 0, halves);
        else
            *(global unaligned_vec *)floats = value;
        return;
    }
    // Light networks are full of 8, 24 and 40 channels.
#if WIDTH == 16
    if (count == 8 && !is_half) {
        *(global unaligned_float8 *)floats = value.lo;
        return;
    }
#endif
    if (count == 4 && !is_half) {
        *(global unaligned_float4 *)floats = value.s0123;
        return;
    }
#else
    if (count >= WIDTH && index % WIDTH == 0) {
        store_aligned(data, is_half, index, value);
        return;
    }
#endif
    store_lanes(data, is_half, index, 1, value, count);
}

INLINE void store_spaced(global void *data, bool is_half, int index, int step, vec value, int count) {
    if (step == 1)
        store_some(data, is_half, index, value, count);
    else
        store_lanes(data, is_half, index, step, value, count);
}

// Sets *overflow if one of the first `count` lanes is about to be lost in a float16 tensor.
#define CHECK_RANGE(t, value, count, overflow) \
    if (HALF && t.is_half && !fits_half(value, count)) atomic_or(overflow, 1)

INLINE bool fits_half(vec value, int count) {
    const Lanes values = {value};
    bool fits = true;
    UNROLL for (int i = 0; i < WIDTH; i++) fits &= i >= count || fabs(values.lane[i]) <= 65504.0f;
    return fits;
}
