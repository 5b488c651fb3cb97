// Several convolutions in one launch, on a CPU. PoCL's workers go to sleep between launches, and waking them
// takes as long as a small layer does. Here they wait for each other awake, and each keeps to its own part of
// the maps, which is then still in its own cache.
//
// No worker needs another to be running: it takes whatever shares are left, and waits only for those under way.
#include "conv_depthwise.cl"
#include "conv_direct.cl"
#include "conv_winograd.cl"
#if SEQUENCES

#define PATIENCE 2000000 // looks, about half a millisecond. Longer means that the other worker has lost its core.

enum { DEPTHWISE_LAYER, DIRECT_LAYER, WINOGRAD_LAYER };

// A kernel's argument, whatever its type.
typedef union {
    global void *pointer;
    int number;
    Tensor tensor;
    Conv conv;
    char room[96];
} Argument;

typedef struct {
    int kind, shares;
    Argument arguments[16];
} Layer;

// Alone in its cache line.
typedef struct {
    int value, unused[15];
} Counter;

static __attribute__((noinline)) void run_share(global const Layer *layer, int index) {
    global const Argument *a = layer->arguments;
    const Share share = {index, layer->shares};
#define USUAL_ARGUMENTS                                                                                      \
    share, a[0].pointer, a[1].tensor, a[2].pointer, a[3].tensor, a[4].pointer, a[5].tensor, a[6].conv, \
        a[7].pointer, a[8].pointer, a[9].pointer
    if (layer->kind == DEPTHWISE_LAYER)
        depthwise_share(USUAL_ARGUMENTS);
    else if (layer->kind == DIRECT_LAYER)
        direct_share(USUAL_ARGUMENTS, a[10].pointer, a[11].number, a[12].number);
    else
        winograd_share(USUAL_ARGUMENTS, a[10].pointer, a[11].pointer, a[12].number, a[13].number, a[14].number,
                       a[15].number);
}

// Each layer has a counter of its finished shares, then one per worker of those taken from that worker's range.
// The one after them all counts the workers that have left. All are zero between launches.
kernel void conv_sequence(global const Layer *layers, int layer_count, volatile global Counter *counters) {
    const int workers = get_global_size(1), worker = get_global_id(1);
    for (int number = 0; number < layer_count; number++) {
        volatile global Counter *finished = counters + number * (1 + workers);
        const int shares = layers[number].shares;
        for (int turn = 0; turn < workers && finished->value < shares; turn++) {
            const int owner = (worker + turn) % workers;
            const int first = shares * owner / workers, length = shares * (owner + 1) / workers - first;
            volatile global int *taken = &finished[1 + owner].value;
            int done = 0;
            for (int next; *taken < length && (next = atomic_inc(taken)) < length; done++)
                run_share(layers + number, first + next);
            if (done) atomic_add(&finished->value, done);
        }
        // A worker with shares under way goes on through every layer, so one that tires of waiting may leave.
        int looks = 0;
        while (finished->value < shares && looks < PATIENCE) looks++;
        if (looks == PATIENCE && number + 1 < layer_count) break;
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
    }
    volatile global Counter *left = counters + layer_count * (1 + workers);
    if (atomic_inc(&left->value) == workers - 1)
        for (volatile global Counter *counter = counters; counter <= left; counter++) counter->value = 0;
}

#endif
