// Attention among a map's cells. See detect/graph/algebra.py.
//
// A vec's lanes are WIDTH queries, so a softmax never crosses lanes. Keys come in blocks, and the sums so far
// shrink whenever a block raises the largest logit: no table of cells × cells is ever stored.
#include "common/activation.h"

#define MAX_HEAD_DEPTH 256

// The axes of all four tensors. Depths are adjacent.
enum { AT_BATCH, AT_HEAD, AT_DEPTH, AT_AREA, AT_CELL };

typedef struct {
    int n, head, area, first, count;
} Queries;

INLINE Queries locate_queries(const Tensor y, int task) {
    const int cells = y.size[AT_CELL], tiles = (cells + WIDTH - 1) / WIDTH;
    const int group = task / tiles, first = task % tiles * WIDTH;
    const Pixel p = locate(group, y.size[AT_HEAD], y.size[AT_AREA]);
    const Queries queries = {p.n, p.row, p.column, first, MIN(cells - first, WIDTH)};
    return queries;
}

#define HEAD_CELL(t, at, cell) \
    (at.n * t.stride[AT_BATCH] + at.head * t.stride[AT_HEAD] + at.area * t.stride[AT_AREA] + (cell) * t.stride[AT_CELL])

#if CPU
#define KEY_BLOCK 80
#define KEY_TILE 8  // sums in registers: of keys, and then of depths

kernel void attention(TENSOR(y), TENSOR(q), TENSOR(k), TENSOR(v), float scale, int task_count) {
    const int cells = k.size[AT_CELL], key_depth = k.size[AT_DEPTH], depth = y.size[AT_DEPTH];
    vec query[MAX_HEAD_DEPTH], sums[MAX_HEAD_DEPTH], weights[KEY_BLOCK], tile[KEY_TILE];
    FOR_OUTER(task, task_count) {
        const Queries at = locate_queries(y, task);
        NO_UNROLL for (int d = 0; d < key_depth; d++)
            query[d] = scale * LOAD_SPACED(q, HEAD_CELL(q, at, at.first) + d, q.stride[AT_CELL], at.count);
        vec largest = -MAXFLOAT, total = 0;
        NO_UNROLL for (int start = 0; start < cells; start += KEY_BLOCK) {
            const int count = MIN(cells - start, KEY_BLOCK);
            const vec before = largest;
            NO_UNROLL for (int j = 0; j < count; j += KEY_TILE) {
                long key[KEY_TILE];
                UNROLL for (int i = 0; i < KEY_TILE; i++) {
                    key[i] = k.offset + HEAD_CELL(k, at, MIN(start + j + i, cells - 1));
                    tile[i] = 0;
                }
                NO_UNROLL for (long d = 0; d < key_depth; d++)
                    UNROLL for (int i = 0; i < KEY_TILE; i++)
                        tile[i] += query[d] * ((global const float *)k_data)[key[i] + d];
                UNROLL for (int i = 0; i < KEY_TILE; i++) {
                    weights[j + i] = tile[i];
                    largest = MAX(tile[i], largest);
                }
            }
            const vec shrink = exp_vec(before - largest);
            total *= shrink;
            NO_UNROLL for (int j = 0; j < count; j++) total += weights[j] = exp_vec(weights[j] - largest);
            NO_UNROLL for (int d = 0; d < depth; d += KEY_TILE) {
                global const float *value = (global const float *)v_data + v.offset + HEAD_CELL(v, at, start) + d;
                UNROLL for (int i = 0; i < KEY_TILE; i++) tile[i] = start ? sums[d + i] * shrink : (vec)0;
                NO_UNROLL for (int j = 0; j < count; j++, value += v.stride[AT_CELL])
                    UNROLL for (int i = 0; i < KEY_TILE; i++) tile[i] += weights[j] * value[i];
                UNROLL for (int i = 0; i < KEY_TILE; i++) sums[d + i] = tile[i];
            }
        }
        const vec share = 1.0f / total;
        NO_UNROLL for (int d = 0; d < depth; d++)
            STORE_SPACED(y, HEAD_CELL(y, at, at.first) + d, y.stride[AT_CELL], sums[d] * share, at.count);
    }
}

#else
#define ATTENTION_GROUP 128  // the most items in a work-group
#define KEY_BLOCK (ATTENTION_GROUP * WIDTH)

// One work-group for each task. Its items take a key each; then a vec of depths, and a share of the keys.
kernel void attention(TENSOR(y), TENSOR(q), TENSOR(k), TENSOR(v), float scale, int task_count) {
    local vec query[MAX_HEAD_DEPTH], weights[KEY_BLOCK], partial[ATTENTION_GROUP];
    const int cells = k.size[AT_CELL], key_depth = k.size[AT_DEPTH], depth = y.size[AT_DEPTH];
    const int item = get_local_id(0), items = get_local_size(0);
    const int columns = MIN((depth + WIDTH - 1) / WIDTH, items), parts = items / columns;
    const int column = item % columns, part = item / columns;
    const Queries at = locate_queries(y, get_group_id(0));
    const int first_depth = get_group_id(1) * columns * WIDTH, own_depth = first_depth + column * WIDTH;

    for (int d = item; d < key_depth; d += items)
        query[d] = scale * LOAD_SPACED(q, HEAD_CELL(q, at, at.first) + d, q.stride[AT_CELL], at.count);
    vec largest = -MAXFLOAT, total = 0, sums[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; i++) sums[i] = 0;
    for (int start = 0; start < cells; start += KEY_BLOCK) {
        const int count = MIN(cells - start, KEY_BLOCK);
        const vec before = largest;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int j = item; j < count; j += items) {
            vec logit = 0;
            for (int d = 0; d < key_depth; d += WIDTH) {
                const Lanes key = {LOAD_VEC(k, HEAD_CELL(k, at, start + j) + d)};
                FOR_UP_TO(i, key_depth - d, WIDTH) logit += query[d + i] * key.lane[i];
            }
            weights[j] = logit;
            largest = MAX(logit, largest);
        }
        partial[item] = largest;
        for (int half_way = items / 2; half_way; half_way /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (item < half_way) partial[item] = MAX(partial[item], partial[item + half_way]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        largest = partial[0];
        for (int j = item; j < count; j += items) weights[j] = exp_vec(weights[j] - largest);
        barrier(CLK_LOCAL_MEM_FENCE);

        const vec shrink = exp_vec(before - largest);
        total *= shrink;
        UNROLL for (int i = 0; i < WIDTH; i++) sums[i] *= shrink;
        for (int j = part < parts && own_depth < depth ? part : count; j < count; j += parts) {
            const Lanes value = {LOAD_VEC(v, HEAD_CELL(v, at, start + j) + own_depth)};
            total += weights[j];
            UNROLL for (int i = 0; i < WIDTH; i++) sums[i] += weights[j] * value.lane[i];
        }
    }

    barrier(CLK_LOCAL_MEM_FENCE);
    partial[item] = total;
    UNROLL for (int i = 0; i < WIDTH; i++) weights[item * WIDTH + i] = sums[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int d = item; d < MIN(columns * WIDTH, depth - first_depth); d += items) {
        vec sum = 0;
        total = 0;
        for (int p = 0; p < parts; p++) {
            sum += weights[p * columns * WIDTH + d];
            total += partial[p * columns];
        }
        STORE_SPACED(y, HEAD_CELL(y, at, at.first) + first_depth + d, y.stride[AT_CELL], sum / total, at.count);
    }
}
#endif
