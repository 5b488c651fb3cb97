// Non-maximum suppression that may keep thousands of boxes, which is too much comparing for one work-group.
//
// Each chunk takes three launches: nms_select sets it out, nms_compare has the whole device find its overlaps,
// and nms_resolve goes through them in order. nms_suppress then finishes whatever is left.
#include "boxes/nms.h"

#define WAVES (CHUNK / WAVE)
#define KEPT_TEAMS (CPU ? 1 : 32)  // items that share out the kept boxes for one candidate
#define WORDS (WAVES + KEPT_TEAMS)

typedef struct {
    Boxes side_by_side[CHUNK / WIDTH];
    float4 boxes[CHUNK];
    ulong keys[CHUNK];
    // A candidate's suppressors in each wave, as bits; then whether each team found a kept box that suppresses it.
    uint suppressors[CHUNK][WORDS];
} Round;

kernel void nms_select(NMS_ARGUMENTS, global Round *rounds) {
    local Chunk chunk;
    const int image = get_group_id(0);
    global Round *round = rounds + image;
    Progress now = progress[image];
    now.waiting = 0;
    if (now.done < now.listed && now.kept < y.size[1])
        now.waiting = next_chunk(&chunk, &now, all_keys + (size_t)image * list_length, CHUNK * 7 / 8, PASS(boxes), params, image);
    FOR_GROUP(i, now.waiting) {
        const float4 box = chunk.boxes[i];
        round->boxes[i] = box, round->keys[i] = chunk.keys[i];
        PUT_BOX((global float *)round->side_by_side, i, box, (uint)chunk.keys[i] % boxes.size[2]);
    }
    SYNC();
    if (IS_LEADER) progress[image] = now;
}

// Neighbouring items take neighbouring candidates, so that they read the same suppressors.
kernel void nms_compare(NMS_ARGUMENTS, global Round *rounds) {
    const float iou = thresholds->iou;
    FOR_OUTER(job, y.size[0] * WORDS * WAVES) {
        const int image = job / (WORDS * WAVES), wave = job / WORDS % WAVES, word = job % WORDS;
        global Round *round = rounds + image;
        FOR_INNER(lane, MIN(WAVE, progress[image].waiting - wave * WAVE)) {
            const int i = wave * WAVE + lane;
            const float4 box = round->boxes[i];
            const float label = (uint)round->keys[i] % boxes.size[2];
            uint bits = 0;
            if (word >= WAVES)
                bits = is_suppressed(params, box, label, iou, kept_boxes(all_kept, y, image), word - WAVES,
                                     KEPT_TEAMS, progress[image].kept);
            NO_UNROLL for (int j = word * WAVE; j < MIN(i, (word + 1) * WAVE); j += WIDTH) {
                const ivec hits = suppresses(params, box, label, iou, round->side_by_side[j / WIDTH]);
                const ivec lanes = hits & (LANE_IDS < i - j) & (ivec)1 << LANE_IDS;
                bits |= (uint)REDUCE(BIT_OR, lanes) << j % WAVE;
            }
            round->suppressors[i][word] = bits;
        }
    }
}

kernel void nms_resolve(NMS_ARGUMENTS, global Round *rounds) {
    local uint survivors[WORDS], own_suppressors[WAVE], suppressed;
    local int slots[WAVES + 1];
    const int image = get_group_id(0), waiting = progress[image].waiting, room = y.size[1];
    const int waves = (waiting + WAVE - 1) / WAVE;
    global const Round *round = rounds + image;
    FOR_GROUP(word, WORDS) survivors[word] = word >= WAVES;
    if (IS_LEADER) suppressed = 0, slots[0] = progress[image].kept;
    SYNC();
    for (int wave = 0; wave < waves; wave++) {
        const int length = MIN(WAVE, waiting - wave * WAVE);
        UNROLL_LOADS FOR_GROUP(job, length * WORDS) {
            const int i = job / WORDS, word = job % WORDS;
            const uint suppressors = round->suppressors[wave * WAVE + i][word];
            if (word == wave) own_suppressors[i] = suppressors;
            if (suppressors & survivors[word]) LOCAL_OR(&suppressed, 1u << i);
        }
        SYNC();
        if (IS_LEADER) {
            survivors[wave] = survivors_among(~suppressed & ~0u >> (WAVE - length), own_suppressors);
            slots[wave + 1] = slots[wave] + popcount(survivors[wave]);
            suppressed = 0;
        }
        SYNC();
    }
    FOR_GROUP(i, waiting) {
        const uint bits = survivors[i / WAVE], own = 1u << i % WAVE;
        const int slot = slots[i / WAVE] + popcount(bits & (own - 1));
        if (bits & own && slot < room)
            keep_box(PASS(y), kept_boxes(all_kept, y, image), image, slot, round->boxes[i], round->keys[i], boxes.size[2]);
    }
    if (IS_LEADER) progress[image].kept = MIN(slots[waves], room);
}
