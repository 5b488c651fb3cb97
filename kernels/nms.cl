// Non-maximum suppression. See detect/graph/nms.py.
//
// nms_collect lists every candidate. nms_suppress, one work-group per image, then takes the best in chunks, and
// stops as soon as it has kept enough. So no candidate is dropped for lack of room, and a low threshold costs
// little more than the listing.
#include "nms.h"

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

kernel void nms_suppress(NMS_ARGUMENTS, global ClassState *all_states) {
    local Chunk chunk;
    local Wave wave;
    const int image = get_group_id(0), classes = boxes.size[2], room = y.size[1];
    global const ulong *keys = all_keys + (size_t)image * list_length;
    global Boxes *kept = kept_boxes(all_kept, y, image);
    global ClassState *states = all_states + image * classes;
    Progress now = progress[image];
    // A threshold that changes with each kept box leaves nothing to do side by side.
    const int wave_length = rule.eta == 1 ? WAVE : 1;
    const bool has_states = rule.eta != 1 || rule.top_k < now.listed;

    FOR_GROUP(c, has_states ? classes : 0) states[c].threshold = rule.iou, states[c].seen = 0;
    while (now.done < now.listed && now.kept < room) {
        const int taken = next_chunk(&chunk, &now, keys, CHUNK / 2, PASS(boxes), rule, image);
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
                if (is_suppressed(rule, box, label, threshold, kept, team, teams, now.kept)) {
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
                const uint winners = winners_among(~beaten, wave.rivals);
                if (rule.eta != 1 && winners && wave.threshold[0] > 0.5f) states[wave.label[0]].threshold *= rule.eta;
                wave.kept = winners;
            }
            SYNC();

            const uint winners = wave.kept;
            FOR_GROUP(i, length) {
                const int slot = now.kept + popcount(winners & ((1u << i) - 1));
                if (winners >> i & 1 && slot < room)
                    keep_box(PASS(y), kept, image, slot, chunk.boxes[start + i], chunk.keys[start + i], classes);
            }
            now.kept = min(now.kept + (int)popcount(winners), room);
            SYNC();
        }
    }
    FOR_GROUP(i, room - now.kept) store_row(PASS(y), image, now.kept + i, (float8)(0, 0, 0, 0, 0, -1, 0, 0));
    SYNC();
    const Progress none = {0};
    if (IS_LEADER) progress[image] = none;
}
