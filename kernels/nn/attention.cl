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

INLINE Queries locate_queries(const Tensor y, int task, int per_task) {
    const int cells = y.size[AT_CELL], tiles = (cells + per_task - 1) / per_task;
    const int group = task / tiles, first = task % tiles * per_task;
    const Pixel p = locate(group, y.size[AT_HEAD], y.size[AT_AREA]);
    const Queries queries = {p.n, p.row, p.column, first, MIN(cells - first, per_task)};
    return queries;
}

#define HEAD_CELL(t, at, cell) \
    (at.n * t.stride[AT_BATCH] + at.head * t.stride[AT_HEAD] + at.area * t.stride[AT_AREA] + (cell) * t.stride[AT_CELL])

#if CPU
#define KEY_BLOCK 84
#define KEY_TILE 6  // sums in registers, for each vec of queries: of keys, and then of depths
#define FOR_HALVES(h) UNROLL for (int h = 0; h < 2; h++)
#define FOR_KEY_TILE(i, h) UNROLL for (int i = 0; i < KEY_TILE; i++) FOR_HALVES(h)

// A task is two vecs of queries, so that each value that is loaded serves two products.
kernel void attention(TENSOR(y), TENSOR(q), TENSOR(k), TENSOR(v), float scale, int task_count) {
    const int cells = k.size[AT_CELL], key_depth = k.size[AT_DEPTH], depth = y.size[AT_DEPTH];
    vec query[MAX_HEAD_DEPTH][2], sums[MAX_HEAD_DEPTH + KEY_TILE][2], weights[KEY_BLOCK][2], tile[KEY_TILE][2];
    FOR_OUTER(task, task_count) {
        const Queries at = locate_queries(y, task, 2 * WIDTH);
        // If the queries fill one vec only, the second repeats it.
        const int offset[2] = {0, at.count > WIDTH ? WIDTH : 0};
        NO_UNROLL for (int d = 0; d < key_depth; d++) FOR_HALVES(h) {
            const int from = HEAD_CELL(q, at, at.first + offset[h]) + d;
            query[d][h] = scale * LOAD_SPACED(q, from, q.stride[AT_CELL], at.count - offset[h]);
        }
        vec largest[2] = {-MAXFLOAT, -MAXFLOAT}, total[2] = {0, 0}, shrink[2];
        NO_UNROLL for (int start = 0; start < cells; start += KEY_BLOCK) {
            const int count = MIN(cells - start, KEY_BLOCK);
            NO_UNROLL for (int j = 0; j < count; j += KEY_TILE) {
                global const float *key[KEY_TILE];
                FOR_KEY_TILE(i, h) {
                    key[i] = (global const float *)k_data + k.offset + HEAD_CELL(k, at, MIN(start + j + i, cells - 1));
                    tile[i][h] = 0;
                }
                NO_UNROLL for (long d = 0; d < key_depth; d++) FOR_KEY_TILE(i, h) tile[i][h] += query[d][h] * key[i][d];
                FOR_KEY_TILE(i, h) weights[j + i][h] = tile[i][h];
            }
            FOR_HALVES(h) {
                const vec before = largest[h];
                NO_UNROLL for (int j = 0; j < count; j++) largest[h] = MAX(weights[j][h], largest[h]);
                shrink[h] = exp_vec(before - largest[h]);
                total[h] *= shrink[h];
                NO_UNROLL for (int j = 0; j < count; j++) total[h] += weights[j][h] = exp_vec(weights[j][h] - largest[h]);
            }
            NO_UNROLL for (int d = 0; d < depth; d += KEY_TILE) {
                global const float *value = (global const float *)v_data + v.offset + HEAD_CELL(v, at, start) + d;
                FOR_KEY_TILE(i, h) tile[i][h] = start ? sums[d + i][h] * shrink[h] : (vec)0;
                NO_UNROLL for (int j = 0; j < count; j++, value += v.stride[AT_CELL])
                    FOR_KEY_TILE(i, h) tile[i][h] += weights[j][h] * value[i];
                FOR_KEY_TILE(i, h) sums[d + i][h] = tile[i][h];
            }
        }
        FOR_HALVES(h) {
            const vec share = 1.0f / total[h];
            const int to = HEAD_CELL(y, at, at.first + offset[h]);
            NO_UNROLL for (int d = 0; d < depth; d++)
                STORE_SPACED(y, to + d, y.stride[AT_CELL], sums[d][h] * share, at.count - offset[h]);
        }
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
    const Queries at = locate_queries(y, get_group_id(0), WIDTH);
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
