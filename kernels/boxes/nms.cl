// Non-maximum suppression. See detect/graph/nms.py.
//
// nms_collect lists every candidate. nms_suppress, one work-group per image, then takes the best in chunks, and
// stops as soon as it has kept enough. So no candidate is dropped for lack of room, and a low threshold costs
// little more than the listing.
#include "boxes/nms.h"

kernel void nms_collect(global ulong *keys, global Progress *progress, TENSOR(scores),
                        global const Thresholds *thresholds, int best_class_only) {
    const float confidence = thresholds->confidence;
    global const int *wanted = (global const int *)(thresholds + 1);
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
            UNROLL_LOADS for (int c = 0; c < classes; c += WIDTH) {
                const vec values = SCORES(c);
                largest = MAX(values, largest);
            }
            const float best = REDUCE(MAX, largest);
            if (!(best > confidence)) continue;
            if (best_class_only) least = best;
        }
        bool is_done = false;
        FOR_VECTORS(c, classes) {
            const vec values = SCORES(c);
            const ivec passes = (values > confidence) & (values >= least) & (ivec)1 << LANE_IDS;
            for (uint bits = REDUCE(BIT_OR, passes); bits && !is_done; bits &= bits - 1) {
                const int label = c + popcount((bits & -bits) - 1);
                const ulong key = make_key(LOAD(scores, row + label * step), box * classes + label);
                if (wanted[label]) list[atomic_inc(&progress[image].listed)] = key;
                is_done = best_class_only;
            }
        }
    }
}

typedef struct {
    float threshold;
    int seen;
} ClassState;

typedef struct {
    Boxes side_by_side[WAVE / WIDTH];
    int label[WAVE];
    float threshold[WAVE];
    uint suppressors[WAVE];  // earlier candidates of the wave that would suppress each one
    uint suppressed, kept;
} Wave;

kernel void nms_suppress(NMS_ARGUMENTS, TENSOR(count), global ClassState *all_states) {
    local Chunk chunk;
    local Wave wave;
    const int image = get_group_id(0), classes = boxes.size[2], room = y.size[1];
    global const ulong *keys = all_keys + (size_t)image * list_length;
    global Boxes *kept = kept_boxes(all_kept, y, image);
    global ClassState *states = all_states + image * classes;
    const float iou = thresholds->iou;
    Progress now = progress[image];
    // A threshold that changes with each kept box leaves nothing to do side by side.
    const int wave_length = params.eta == 1 ? WAVE : 1;
    const bool has_states = params.eta != 1 || params.top_k < now.listed;

    FOR_GROUP(c, has_states ? classes : 0) states[c].threshold = iou, states[c].seen = 0;
    while (now.done < now.listed && now.kept < room) {
        const int taken = next_chunk(&chunk, &now, keys, CHUNK / 2, PASS(boxes), params, image);
        for (int start = 0; start < taken && now.kept < room; start += wave_length) {
            const int length = MIN(wave_length, taken - start);
            FOR_GROUP(i, length) {
                const float4 box = chunk.boxes[start + i];
                const int label = (uint)chunk.keys[start + i] % classes;
                wave.label[i] = label, wave.suppressors[i] = 0;
                wave.threshold[i] = params.eta == 1 ? iou : states[label].threshold;
                PUT_BOX((local float *)wave.side_by_side, i, box, label);
            }
            if (IS_LEADER) wave.suppressed = length < WAVE ? ~0u << length : 0;
            SYNC();

            // Each candidate meets the boxes kept so far, then the earlier ones of its own wave.
            const int teams = MAX((int)get_local_size(0) / WAVE, 1);
            FOR_GROUP(job, iou < 1 ? WAVE * teams : 0) {
                const int i = job % WAVE, team = job / WAVE;
                if (i >= length) continue;
                const float4 box = chunk.boxes[start + i];
                const float label = wave.label[i], threshold = wave.threshold[i];
                if (is_suppressed(params, box, label, threshold, kept, team, teams, now.kept)) {
                    LOCAL_OR(&wave.suppressed, 1u << i);
                    continue;
                }
                NO_UNROLL for (int v = teams - 1 - team; v * WIDTH < i; v += teams) {
                    const ivec hits = suppresses(params, box, label, threshold, wave.side_by_side[v]);
                    const ivec bits = hits & (LANE_IDS < i - v * WIDTH) & (ivec)1 << LANE_IDS;
                    if (any_lane(bits)) LOCAL_OR(wave.suppressors + i, (uint)REDUCE(BIT_OR, bits) << v * WIDTH);
                }
            }
            SYNC();

            if (IS_LEADER) {
                uint suppressed = wave.suppressed;
                NO_UNROLL for (int i = 0; i < (has_states ? length : 0); i++)
                    if (states[wave.label[i]].seen++ >= params.top_k) suppressed |= 1u << i;
                const uint survivors = survivors_among(~suppressed, wave.suppressors);
                if (params.eta != 1 && survivors && wave.threshold[0] > 0.5f) states[wave.label[0]].threshold *= params.eta;
                wave.kept = survivors;
            }
            SYNC();

            const uint survivors = wave.kept;
            FOR_GROUP(i, length) {
                const int slot = now.kept + popcount(survivors & ((1u << i) - 1));
                if (survivors >> i & 1 && slot < room)
                    keep_box(PASS(y), kept, image, slot, chunk.boxes[start + i], chunk.keys[start + i], classes);
            }
            now.kept = min(now.kept + (int)popcount(survivors), room);
            SYNC();
        }
    }
    FOR_GROUP(i, room - now.kept) store_index(PASS(y), image, now.kept + i, -1, -1);
    SYNC();
    const Progress none = {0};
    if (IS_LEADER) progress[image] = none, INTEGER(count, image * count.stride[0]) = now.kept;
}
