// What the NMS kernels share: candidates as keys that sort best first, taking them in chunks, and overlaps.
#include "boxes/box.h"
#include "common/softmax.h"

#define CHUNK 1024      // keys sorted at a time
#define BUCKET_BITS 8   // of a key, per step of the search for a chunk's end
#define WAVE 32         // candidates judged at a time: one bit each in a uint

// How far an image has got. All zeros between runs.
typedef struct {
    ulong first;       // the least key that is still to be judged
    int listed, done;  // keys
    int kept;          // boxes
    int waiting;       // keys that nms_select has set out
} Progress;

// The top half is the score, with bits that order as an integer; then the index, so that ties go by it.
INLINE ulong make_key(float score, uint index) {
    const uint bits = as_uint(score + 0.0f);  // -0 becomes 0
    return (ulong)(bits >> 31 ? bits : bits ^ 0x7fffffff) << 32 | index;
}

#define BIT_OR(a, b) ((a) | (b))
#if NATIVE && __clang_major__ >= 14
INLINE bool any_lane(ivec mask) { return __builtin_reduce_or(mask); }  // one test of a comparison's mask
#else
INLINE bool any_lane(ivec mask) { return REDUCE(BIT_OR, mask); }
#endif

INLINE float4 candidate_box(TENSOR(boxes), NmsParams params, int image, ulong key) {
    const uint number = (uint)key / boxes.size[2], label = (uint)key - number * boxes.size[2];
    return load_corners(PASS(boxes), params.centred, image, number, label);
}

// Boxes side by side, one in each lane.
typedef struct {
    vec x1, y1, x2, y2, label;
} Boxes;

INLINE vec positive(vec x) { return MAX(x, (vec)0); }

// Which lanes of `others` compete with the class `label`, and overlap `box` by more than the threshold.
INLINE ivec suppresses(NmsParams params, float4 box, float label, float threshold, Boxes others) {
    const vec x1 = box.x, y1 = box.y, x2 = box.z, y2 = box.w;
    const vec shared = positive(MIN(x2, others.x2) - MAX(x1, others.x1) + params.inclusive) *
                       positive(MIN(y2, others.y2) - MAX(y1, others.y1) + params.inclusive);
    const vec areas = positive(x2 - x1 + params.inclusive) * positive(y2 - y1 + params.inclusive) +
                      positive(others.x2 - others.x1 + params.inclusive) *
                          positive(others.y2 - others.y1 + params.inclusive);
    // Most pairs are far below the threshold, and are spared the division.
    const ivec competes = (others.label == label) | (ivec)-params.agnostic;
    const ivec near = competes & (shared > 0.99f * threshold * (areas - shared));
    if (!any_lane(near)) return 0;
    vec overlap = shared / (areas - shared);
    if (params.diou_beta > 0) {
        const vec dx = 0.5f * (x1 + x2 - others.x1 - others.x2), dy = 0.5f * (y1 + y2 - others.y1 - others.y2);
        const vec wide = MAX(x2, others.x2) - MIN(x1, others.x1), high = MAX(y2, others.y2) - MIN(y1, others.y1);
        overlap -= exp_vec(params.diou_beta * log((dx * dx + dy * dy) / (wide * wide + high * high)));
    }
    return near & (overlap > threshold);
}

// Whether one of the first `count` kept boxes suppresses this one. Looks at every `step`th vec from `first`.
INLINE bool is_suppressed(NmsParams params, float4 box, float label, float threshold, global const Boxes *kept,
                          int first, int step, int count) {
    NO_UNROLL for (int v = first; v * WIDTH < count; v += step)
        if (any_lane(suppresses(params, box, label, threshold, kept[v]) & (LANE_IDS < count - v * WIDTH))) return true;
    return false;
}

INLINE void store_index(TENSOR(y), int image, int slot, int number, int label) {
    const int at = image * y.stride[0] + slot * y.stride[1];
    INTEGER(y, at) = number, INTEGER(y, at + 1) = label;
}

// `boxes` is an array of Boxes, seen as floats.
#define PUT_BOX(boxes, slot, box, class_number)                             \
    {                                                                       \
        const int at = (slot) / WIDTH * 5 * WIDTH + (slot) % WIDTH;         \
        (boxes)[at] = (box).x, (boxes)[at + WIDTH] = (box).y;               \
        (boxes)[at + 2 * WIDTH] = (box).z, (boxes)[at + 3 * WIDTH] = (box).w; \
        (boxes)[at + 4 * WIDTH] = (class_number);                           \
    }

#define FOR_GROUP(i, count) for (int i = get_local_id(0); i < (count); i += get_local_size(0))
#define IS_LEADER (get_local_id(0) == 0)
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#if CPU  // a work-group is one item, and locked instructions are slow
#define LOCAL_INC(address) ((*(address))++)
#define LOCAL_OR(address, bits) (*(address) |= (bits))
#undef SYNC
#define SYNC()
#else
#define LOCAL_INC atomic_inc
#define LOCAL_OR atomic_or
#endif

typedef struct {
    float4 boxes[CHUNK];
    ulong keys[CHUNK];
    int buckets[1 << BUCKET_BITS];
    int count, bucket, taken;
} Chunk;

INLINE int sum_of_eight(local const int *counts) {
    int total = 0;
    UNROLL for (int i = 0; i < 8; i++) total += counts[i];
    return total;
}

// The bound below which lie the next keys from `first` on: from `least` to CHUNK of them.
INLINE ulong chunk_end(local Chunk *chunk, global const ulong *keys, int count, ulong first, int least) {
    ulong prefix = 0;
    int taken = 0;
    for (int shift = 64 - BUCKET_BITS; shift >= 0 && taken < least; shift -= BUCKET_BITS) {
        FOR_GROUP(i, 1 << BUCKET_BITS) chunk->buckets[i] = 0;
        SYNC();
        UNROLL_LOADS FOR_GROUP(i, count) {
            const ulong key = keys[i], bucket = (key - prefix) >> shift;
            if (key >= first && key >= prefix && bucket < 1 << BUCKET_BITS) LOCAL_INC(chunk->buckets + bucket);
        }
        SYNC();
        if (IS_LEADER) {
            int bucket = 0, total = taken, eight;
            for (; total + (eight = sum_of_eight(chunk->buckets + bucket)) <= CHUNK; bucket += 8) total += eight;
            while (total + chunk->buckets[bucket] <= CHUNK) total += chunk->buckets[bucket++];
            chunk->bucket = bucket, chunk->taken = total;
        }
        SYNC();
        prefix += (ulong)chunk->bucket << shift;
        taken = chunk->taken;
    }
    return prefix;
}

// Brings the keys in [first, end) into the chunk in order, and returns how many they are.
INLINE int fill_chunk(local Chunk *chunk, global const ulong *keys, int count, ulong first, ulong end) {
    SYNC();
    if (IS_LEADER) chunk->count = 0;
    SYNC();
    UNROLL_LOADS FOR_GROUP(i, count) {
        const ulong key = keys[i];
        if (key >= first && key < end) chunk->keys[LOCAL_INC(&chunk->count)] = key;
    }
    SYNC();
    const int taken = chunk->count, padded = taken < 2 ? taken : 1 << (32 - clz(taken - 1));
    FOR_GROUP(i, padded - taken) chunk->keys[taken + i] = ULONG_MAX;
    SYNC();
    for (int run = 2; run <= padded; run *= 2) {  // a bitonic sort
        for (int gap = run / 2; gap > 0; gap /= 2) {
            FOR_GROUP(pair, padded / 2) {
                const int i = 2 * pair - (pair & (gap - 1));
                const ulong a = chunk->keys[i], b = chunk->keys[i + gap];
                const bool swap = (a > b) == !(i & run);
                chunk->keys[i] = swap ? b : a;
                chunk->keys[i + gap] = swap ? a : b;
            }
            SYNC();
        }
    }
    return taken;
}

// Fills the chunk with the best candidates left, and their boxes. Returns how many they are.
INLINE int next_chunk(local Chunk *chunk, Progress *now, global const ulong *keys, int least, TENSOR(boxes),
                      NmsParams params, int image) {
    const bool is_last = now->listed - now->done <= CHUNK;
    const ulong end = is_last ? ULONG_MAX : chunk_end(chunk, keys, now->listed, now->first, least);
    const int taken = fill_chunk(chunk, keys, now->listed, now->first, end);
    FOR_GROUP(i, taken) chunk->boxes[i] = candidate_box(PASS(boxes), params, image, chunk->keys[i]);
    SYNC();
    now->done += taken, now->first = end;
    return taken;
}

// Which of a wave's candidates are kept, given those not suppressed already and each one's earlier suppressors.
INLINE uint survivors_among(uint alive, local const uint *suppressors) {
    UNROLL for (int i = 1; i < WAVE; i++) alive &= suppressors[i] & alive ? ~(1u << i) : ~0u;
    return alive;
}

INLINE global Boxes *kept_boxes(global Boxes *all_kept, const Tensor y, int image) {
    return all_kept + image * ((y.size[1] + WIDTH - 1) / WIDTH);
}

INLINE void keep_box(TENSOR(y), global Boxes *kept, int image, int slot, float4 box, ulong key, int classes) {
    const uint number = (uint)key / classes, label = (uint)key - number * classes;
    PUT_BOX((global float *)kept, slot, box, label);
    store_index(PASS(y), image, slot, number, label);
}

#define NMS_ARGUMENTS                                                                                  \
    TENSOR(y), TENSOR(boxes), global const ulong *all_keys, global Progress *progress, int list_length, \
        global Boxes *all_kept, const NmsParams params, global const Thresholds *thresholds
