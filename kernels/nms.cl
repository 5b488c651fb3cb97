// Non-maximum suppression. See detect/graph/nms.py.
//
// nms_collect lists every candidate as a key that sorts best first. nms_suppress, one work-group per image,
// then takes the best keys in chunks, and stops as soon as it has kept enough. So no candidate is dropped for
// lack of room, and a low threshold costs little more than the listing. Where thousands of boxes may be kept,
// each chunk gets a launch, and between them nms_cull puts the whole device to striking out later candidates.
#include "softmax.h"

#define CHUNK 1024      // keys sorted at a time
#define BUCKET_BITS 8   // of a key, per step of the search for a chunk's end
#define WAVE 32         // candidates judged at a time: one bit each in a uint
#define STRUCK ULONG_MAX

typedef struct {
    float iou, eta, diou_beta, inclusive;
    int centred, top_k;
} NmsRule;

// How far an image has got. All zeros between runs.
typedef struct {
    ulong first;       // the least key that is still to be judged
    int listed, done;  // keys; those struck out are done
    int kept, culled;  // boxes kept, and how many of them were kept before the last launch
} Progress;

// The top half is the score, with bits that order as an integer; then the index, so that ties go by it.
INLINE ulong make_key(float score, uint index) {
    const uint bits = as_uint(score + 0.0f);  // -0 becomes 0
    return (ulong)(bits >> 31 ? bits : bits ^ 0x7fffffff) << 32 | index;
}

INLINE float score_of(ulong key) {
    const uint bits = key >> 32;
    return as_float(bits >> 31 ? bits : bits ^ 0x7fffffff);
}

#define EITHER(a, b) ((a) | (b))
INLINE bool any_lane(ivec mask) { return FOLD(EITHER, mask); }

kernel void nms_collect(global ulong *keys, global Progress *progress, TENSOR(scores), global const int *wanted,
                        float confidence, int best_class_only) {
    const int boxes = scores.size[1], classes = scores.size[2], step = scores.stride[2];
    FOR_OUTER(index, scores.size[0] * boxes) {
        const int image = (uint)index / boxes, box = index - image * boxes;
        const int row = image * scores.stride[0] + box * scores.stride[1];
        global ulong *list = keys + (size_t)image * boxes * (best_class_only ? 1 : classes);
#define SCORES(c) load_run(PASS(scores), row + (c) * step, step, classes - (c))
        // One item per box finds its best score. Without that need, a GPU has one item per vec of classes.
        float least = confidence;
        if (CPU || best_class_only) {
            vec largest = -INFINITY;
            OVERLAPPED for (int c = 0; c < classes; c += WIDTH) {
                const vec values = SCORES(c);
                largest = MAX(values, largest);
            }
            const float best = FOLD(MAX, largest);
            if (!(best > confidence)) continue;
            if (best_class_only) least = best;
        }
        bool is_done = false;
        FOR_VECTORS(c, classes) {
            const vec values = SCORES(c);
            const ivec passes = (values > confidence) & (values >= least) & (ivec)1 << LANES;
            for (uint bits = FOLD(EITHER, passes); bits && !is_done; bits &= bits - 1) {
                const int label = c + popcount((bits & -bits) - 1);
                const ulong key = make_key(LOAD(scores, row + label * step), box * classes + label);
                if (wanted[label]) list[atomic_inc(&progress[image].listed)] = key;
                is_done = best_class_only;
            }
        }
    }
}

// boxes is (batch, boxes, classes, 4), where the stride for classes may be 0.
INLINE float4 corners_of(TENSOR(boxes), NmsRule rule, int image, ulong key) {
    const uint number = (uint)key / boxes.size[2], label = (uint)key - number * boxes.size[2];
    const int4 at = (int)(image * boxes.stride[0] + number * boxes.stride[1] + label * boxes.stride[2]) +
                    (int4)(0, 1, 2, 3) * boxes.stride[3];
    const float4 box = (float4)(LOAD(boxes, at.x), LOAD(boxes, at.y), LOAD(boxes, at.z), LOAD(boxes, at.w));
    return rule.centred ? (float4)(box.xy - 0.5f * box.zw, box.xy + 0.5f * box.zw) : box;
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

// Whether one of the first `count` kept boxes suppresses this one. Looks at every `step`th vec from `first`.
INLINE bool is_suppressed(NmsRule rule, float4 box, float label, float threshold, global const Boxes *kept,
                          int first, int step, int count) {
    ROLLED for (int v = first; v * WIDTH < count; v += step)
        if (any_lane(overlapping(rule, box, label, threshold, kept[v]) & (LANES < count - v * WIDTH))) return true;
    return false;
}

INLINE void store_row(TENSOR(y), int image, int slot, float8 row) {
    vstore8(row, 0, (global float *)y_data + y.offset + image * y.stride[0] + slot * y.stride[1]);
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

// The bound below which lie the next keys from `first` on: at most CHUNK of them, and at least one.
INLINE ulong chunk_end(local Chunk *chunk, global const ulong *keys, int count, ulong first) {
    ulong prefix = 0;
    int taken = 0;
    for (int shift = 64 - BUCKET_BITS; shift >= 0 && taken < CHUNK / 2; shift -= BUCKET_BITS) {
        FOR_GROUP(i, 1 << BUCKET_BITS) chunk->buckets[i] = 0;
        SYNC();
        OVERLAPPED FOR_GROUP(i, count) {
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
    OVERLAPPED FOR_GROUP(i, count) {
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
    int label[WAVE];
    float threshold[WAVE];
    uint rivals[WAVE];  // earlier candidates of the wave that would suppress each one
    uint beaten, kept;
} Wave;

// Judges one chunk, or all that are left if it `finishes`.
kernel void nms_suppress(TENSOR(y), TENSOR(boxes), global const ulong *all_keys, global Progress *progress,
                         int list_length, global Boxes *all_kept, NmsRule rule, global ClassState *all_states,
                         int finishes) {
    local Chunk chunk;
    local Wave wave;
    const int image = get_group_id(0), classes = boxes.size[2], room = y.size[1];
    global const ulong *keys = all_keys + (size_t)image * list_length;
    global Boxes *kept = all_kept + image * ((room + WIDTH - 1) / WIDTH);
    global ClassState *states = all_states + image * classes;
    Progress now = progress[image];
    now.culled = now.kept;
    // A threshold that changes with each kept box leaves nothing to do side by side.
    const int wave_length = rule.eta == 1 ? WAVE : 1;
    const bool has_states = rule.eta != 1 || rule.top_k < now.listed;

    FOR_GROUP(c, has_states ? classes : 0) states[c].threshold = rule.iou, states[c].seen = 0;
    for (bool goes_on = true; goes_on && now.done < now.listed && now.kept < room; goes_on = finishes) {
        const ulong end = now.listed - now.done <= CHUNK ? STRUCK : chunk_end(&chunk, keys, now.listed, now.first);
        const int taken = fill_chunk(&chunk, keys, now.listed, now.first, end);
        FOR_GROUP(i, taken) chunk.boxes[i] = corners_of(PASS(boxes), rule, image, chunk.keys[i]);
        SYNC();
        for (int start = 0; start < taken && now.kept < room; start += wave_length) {
            const int length = MIN(wave_length, taken - start);
            FOR_GROUP(i, length) {
                const float4 box = chunk.boxes[start + i];
                const int label = (uint)chunk.keys[start + i] % classes;
                wave.label[i] = label, wave.rivals[i] = 0;
                wave.threshold[i] = rule.eta == 1 ? rule.iou : states[label].threshold;
                PUT_BOX((local float *)wave.side_by_side, i, box, label);
            }
            if (IS_LEADER) wave.beaten = length < WAVE ? ~0u << length : 0;
            SYNC();

            // Each candidate meets the boxes kept so far, then the earlier ones of its own wave.
            const int teams = MAX((int)get_local_size(0) / WAVE, 1);
            FOR_GROUP(job, rule.iou < 1 ? WAVE * teams : 0) {
                const int i = job % WAVE, team = job / WAVE;
                if (i >= length) continue;
                const float4 box = chunk.boxes[start + i];
                const float label = wave.label[i], threshold = wave.threshold[i];
                if (is_suppressed(rule, box, label, threshold, kept, now.culled / WIDTH + team, teams, now.kept)) {
                    LOCAL_OR(&wave.beaten, 1u << i);
                    continue;
                }
                ROLLED for (int v = teams - 1 - team; v * WIDTH < i; v += teams) {
                    const ivec hits = overlapping(rule, box, label, threshold, wave.side_by_side[v]);
                    const ivec bits = hits & (LANES < i - v * WIDTH) & (ivec)1 << LANES;
                    if (any_lane(bits)) LOCAL_OR(wave.rivals + i, (uint)FOLD(EITHER, bits) << v * WIDTH);
                }
            }
            SYNC();

            if (IS_LEADER) {
                uint beaten = wave.beaten;
                ROLLED for (int i = 0; i < (has_states ? length : 0); i++)
                    if (states[wave.label[i]].seen++ >= rule.top_k) beaten |= 1u << i;
                uint winners = ~beaten;
                UNROLL for (int i = 1; i < WAVE; i++) winners &= wave.rivals[i] & winners ? ~(1u << i) : ~0u;
                if (rule.eta != 1 && winners && wave.threshold[0] > 0.5f) states[wave.label[0]].threshold *= rule.eta;
                wave.kept = winners;
            }
            SYNC();

            const uint winners = wave.kept;
            FOR_GROUP(i, length) {
                const int slot = now.kept + popcount(winners & ((1u << i) - 1));
                if (!(winners >> i & 1) || slot >= room) continue;
                const float4 box = chunk.boxes[start + i];
                const ulong key = chunk.keys[start + i];
                PUT_BOX((global float *)kept, slot, box, wave.label[i]);
                store_row(PASS(y), image, slot, (float8)(box, score_of(key), wave.label[i], (uint)key / classes, 0));
            }
            now.kept = min(now.kept + (int)popcount(winners), room);
            SYNC();
        }
        now.done += taken;
        now.first = end;
    }
    FOR_GROUP(i, finishes ? room - now.kept : 0)
        store_row(PASS(y), image, now.kept + i, (float8)(0, 0, 0, 0, 0, -1, 0, 0));
    SYNC();
    const Progress none = {0};
    if (IS_LEADER) progress[image] = finishes ? none : now;
}

// Strikes out the waiting candidates that the last chunk's kept boxes suppress.
kernel void nms_cull(TENSOR(y), TENSOR(boxes), global ulong *all_keys, global Progress *progress, int list_length,
                     global const Boxes *all_kept, NmsRule rule) {
    const int room = y.size[1];
    FOR_OUTER(index, y.size[0] * list_length) {
        const int image = (uint)index / list_length;
        global Progress *now = progress + image;
        if (index - image * list_length >= now->listed || now->kept == room) continue;
        const ulong key = all_keys[index];
        if (key < now->first || key == STRUCK) continue;
        global const Boxes *kept = all_kept + image * ((room + WIDTH - 1) / WIDTH);
        const float4 box = corners_of(PASS(boxes), rule, image, key);
        if (is_suppressed(rule, box, (uint)key % boxes.size[2], rule.iou, kept, now->culled / WIDTH, 1, now->kept)) {
            all_keys[index] = STRUCK;
            atomic_inc(&now->done);
        }
    }
}
