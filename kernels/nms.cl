// Non-maximum suppression. See detect/graph/nms.py.
//
// nms_collect lists every candidate as a key that sorts best first. nms_suppress, one work-group per image,
// then takes the best keys in chunks, and stops as soon as it has kept enough. So no candidate is dropped for
// lack of room, and a low threshold costs little more than the listing.
#include "softmax.h"

#define CHUNK 1024      // keys sorted at a time
#define BUCKET_BITS 8   // of a key, per step of the search for a chunk's end
#define WAVE 32         // candidates judged at a time: one bit each in a uint

typedef struct {
    float iou, eta, diou_beta, inclusive;
    int centred, top_k;
} NmsRule;

// The top half is the score, with bits that order as an integer; then the index, so that ties go by it.
INLINE ulong make_key(float score, uint index) {
    const uint bits = as_uint(score + 0.0f);  // -0 becomes 0
    return (ulong)(bits >> 31 ? bits : bits ^ 0x7fffffff) << 32 | index;
}

INLINE bool any_lane(ivec mask) {
#define EITHER(a, b) ((a) | (b))
    return FOLD(EITHER, mask);
}

kernel void nms_collect(global ulong *keys, global int *counts, TENSOR(scores), global const int *wanted,
                        float confidence, int best_class_only) {
    const int boxes = scores.size[1], classes = scores.size[2], step = scores.stride[2];
    FOR_OUTER(index, scores.size[0] * boxes) {
        const int image = (uint)index / boxes, box = index - image * boxes;
        const int row = image * scores.stride[0] + box * scores.stride[1];
        global ulong *list = keys + (size_t)image * boxes * (best_class_only ? 1 : classes);
        vec largest = -INFINITY;
        ROLLED for (int c = 0; c < classes; c += WIDTH) {
            const vec values = load_run(PASS(scores), row + c * step, step, classes - c);
            largest = MAX(values, largest);
        }
        const float best = FOLD(MAX, largest);
        if (!(best > confidence)) continue;
        ROLLED for (int c = 0; c < classes; c++) {
            const float score = LOAD(scores, row + c * step);
            if (best_class_only ? score != best : !(score > confidence)) continue;
            if (wanted[c]) list[atomic_inc(counts + image)] = make_key(score, box * classes + c);
            if (best_class_only) break;
        }
    }
}

// Boxes side by side, one in each lane.
typedef struct {
    vec x1, y1, x2, y2, label;
} Boxes;

INLINE vec positive(vec x) { return MAX(x, (vec)0); }

// Which lanes of `others` have the class `label`, and overlap `box` by more than the threshold.
INLINE ivec overlapping(NmsRule rule, float4 box, float label, float threshold, Boxes others) {
    const vec x1 = box.x, y1 = box.y, x2 = box.z, y2 = box.w;
    const vec shared = positive(MIN(x2, others.x2) - MAX(x1, others.x1) + rule.inclusive) *
                       positive(MIN(y2, others.y2) - MAX(y1, others.y1) + rule.inclusive);
    const vec areas = positive(x2 - x1 + rule.inclusive) * positive(y2 - y1 + rule.inclusive) +
                      positive(others.x2 - others.x1 + rule.inclusive) *
                          positive(others.y2 - others.y1 + rule.inclusive);
    // Most pairs are far below the threshold, and are spared the division.
    const ivec near = (others.label == label) & (shared > 0.99f * threshold * (areas - shared));
    if (!any_lane(near)) return 0;
    vec overlap = shared / (areas - shared);
    if (rule.diou_beta > 0) {
        const vec dx = 0.5f * (x1 + x2 - others.x1 - others.x2), dy = 0.5f * (y1 + y2 - others.y1 - others.y2);
        const vec wide = MAX(x2, others.x2) - MIN(x1, others.x1), high = MAX(y2, others.y2) - MIN(y1, others.y1);
        overlap -= exp_vec(rule.diou_beta * log((dx * dx + dy * dy) / (wide * wide + high * high)));
    }
    return near & (overlap > threshold);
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
    ulong keys[CHUNK];
    int buckets[1 << BUCKET_BITS];
    int count, bucket, taken;
} Chunk;

// The bound below which lie the next keys from `first` on: at most CHUNK of them, and at least one.
INLINE ulong chunk_end(local Chunk *chunk, global const ulong *keys, int count, ulong first) {
    ulong prefix = 0;
    int taken = 0;
    for (int shift = 64 - BUCKET_BITS; shift >= 0 && taken < CHUNK / 2; shift -= BUCKET_BITS) {
        FOR_GROUP(i, 1 << BUCKET_BITS) chunk->buckets[i] = 0;
        SYNC();
        FOR_GROUP(i, count) {
            const ulong key = keys[i], bucket = (key - prefix) >> shift;
            if (key >= first && key >= prefix && bucket < 1 << BUCKET_BITS) LOCAL_INC(chunk->buckets + bucket);
        }
        SYNC();
        if (IS_LEADER) {
            int bucket = 0, total = taken;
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
    FOR_GROUP(i, count) {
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

typedef struct {
    float threshold;
    int seen;
} ClassState;

typedef struct {
    Boxes side_by_side[WAVE / WIDTH];
    float4 box[WAVE];
    int label[WAVE];
    float threshold[WAVE];
    uint rivals[WAVE];  // earlier candidates of the wave that would suppress each one
    uint beaten, kept;
} Wave;

// boxes is (batch, boxes, classes, 4), where the stride for classes may be 0.
kernel void nms_suppress(TENSOR(y), TENSOR(boxes), TENSOR(scores), global const ulong *all_keys,
                         global int *counts, int list_length, global Boxes *all_kept,
                         global ClassState *all_states, NmsRule rule) {
    local Chunk chunk;
    local Wave wave;
    const int image = get_group_id(0), classes = scores.size[2], room = y.size[1];
    global const ulong *keys = all_keys + (size_t)image * list_length;
    global Boxes *kept = all_kept + image * ((room + WIDTH - 1) / WIDTH);
    global ClassState *states = all_states + image * classes;
    const int count = counts[image];
    // A threshold that changes with each kept box leaves nothing to do side by side.
    const int wave_length = rule.eta == 1 ? WAVE : 1;
    const bool has_states = rule.eta != 1 || rule.top_k < count;

    FOR_GROUP(c, has_states ? classes : 0) states[c].threshold = rule.iou, states[c].seen = 0;
    int kept_count = 0;
    ulong first = 0;
    for (int done = 0; done < count && kept_count < room;) {
        const ulong end = count - done <= CHUNK ? ULONG_MAX : chunk_end(&chunk, keys, count, first);
        const int taken = fill_chunk(&chunk, keys, count, first, end);
        for (int start = 0; start < taken && kept_count < room; start += wave_length) {
            const int length = MIN(wave_length, taken - start);
            FOR_GROUP(i, length) {
                const uint index = (uint)chunk.keys[start + i], number = index / classes, label = index % classes;
                const int at = image * boxes.stride[0] + number * boxes.stride[1] + label * boxes.stride[2];
                float4 box = LOAD_SPACED(boxes, at, boxes.stride[3], 4).s0123;
                if (rule.centred) box = (float4)(box.xy - 0.5f * box.zw, box.xy + 0.5f * box.zw);
                wave.box[i] = box, wave.label[i] = label, wave.rivals[i] = 0;
                wave.threshold[i] = rule.eta == 1 ? rule.iou : states[label].threshold;
                PUT_BOX((local float *)wave.side_by_side, i, box, label);
            }
            if (IS_LEADER) wave.beaten = 0;
            SYNC();

            // Each candidate meets the boxes kept so far, then the earlier ones of its own wave.
            const int teams = MAX((int)get_local_size(0) / WAVE, 1);
            FOR_GROUP(job, rule.iou < 1 ? WAVE * teams : 0) {
                const int i = job % WAVE, team = job / WAVE;
                if (i >= length) continue;
                const float4 box = wave.box[i];
                const float label = wave.label[i], threshold = wave.threshold[i];
                const int kept_vectors = (kept_count + WIDTH - 1) / WIDTH;
                ROLLED for (int v = team; v < kept_vectors + (i + WIDTH - 1) / WIDTH; v += teams) {
                    const int own = v - kept_vectors;
                    const ivec present = LANES < (own < 0 ? kept_count - v * WIDTH : i - own * WIDTH);
                    const Boxes others = own < 0 ? kept[v] : wave.side_by_side[own];
                    const ivec hits = present & overlapping(rule, box, label, threshold, others);
                    if (!any_lane(hits)) continue;
                    if (own < 0) {
                        LOCAL_OR(&wave.beaten, 1u << i);
                        break;
                    }
                    const ivec bits = hits & (ivec)1 << LANES;
                    LOCAL_OR(wave.rivals + i, (uint)FOLD(EITHER, bits) << own * WIDTH);
                }
            }
            SYNC();

            if (IS_LEADER) {
                uint winners = 0, beaten = wave.beaten;
                ROLLED for (int i = 0; i < (has_states ? length : 0); i++)
                    if (states[wave.label[i]].seen++ >= rule.top_k) beaten |= 1u << i;
                for (int i = 0; i < length; i++)
                    if (!((beaten >> i & 1) | (wave.rivals[i] & winners))) winners |= 1u << i;
                if (rule.eta != 1 && winners && wave.threshold[0] > 0.5f) states[wave.label[0]].threshold *= rule.eta;
                wave.kept = winners;
            }
            SYNC();

            const uint winners = wave.kept;
            FOR_GROUP(i, length) {
                const int slot = kept_count + popcount(winners & ((1u << i) - 1));
                if (!(winners >> i & 1) || slot >= room) continue;
                const float4 box = wave.box[i];
                const int label = wave.label[i], number = (uint)chunk.keys[start + i] / classes;
                PUT_BOX((global float *)kept, slot, box, label);
                const int at = image * scores.stride[0] + number * scores.stride[1] + label * scores.stride[2];
                global float *row = (global float *)y_data + y.offset + image * y.stride[0] + slot * y.stride[1];
                vstore8((float8)(box, LOAD(scores, at), label, number, 0), 0, row);
            }
            kept_count += popcount(winners);
            SYNC();
        }
        done += taken;
        first = end;
    }
    FOR_GROUP(i, room - kept_count) {
        global float *row = (global float *)y_data + y.offset + image * y.stride[0] + (kept_count + i) * y.stride[1];
        vstore8((float8)(0, 0, 0, 0, 0, -1, 0, 0), 0, row);
    }
    SYNC();
    if (IS_LEADER) counts[image] = 0;  // ready for the next run
}
