// Several convolutions in one launch, on a CPU. PoCL's workers go to sleep between launches, and waking them
// takes as long as a small layer does. Here they wait for each other awake, and each keeps to its own part of
// the maps, which is then still in its own cache.
//
// No worker needs another to be running: it takes whatever shares are left, and waits only for those under way.
#include "conv/depthwise.cl"
#include "conv/direct.cl"
#include "conv/winograd.cl"
#if NATIVE

#define MAX_SPINS 2000000  // about half a millisecond. Longer means that the other worker has lost its core.

// Alone in its cache line.
typedef struct {
    int value, unused[15];
} Counter;

static __attribute__((noinline)) void run_share(global const SequenceLayer *layer, int index) {
    const Share share = {index, layer->shares};
#define BUFFER(field) ((global void *)layer->field)
#define COMMON_ARGUMENTS                                                                                  \
    share, BUFFER(y_data), layer->y, BUFFER(x_data), layer->x, BUFFER(residual_data), layer->residual, \
        layer->conv, BUFFER(overflow), BUFFER(weights), BUFFER(bias)
    if (layer->kernel_id == CONV_DEPTHWISE)
        depthwise_share(COMMON_ARGUMENTS);
    else if (layer->kernel_id == CONV_DIRECT)
        direct_share(COMMON_ARGUMENTS, BUFFER(zeros), layer->block_tiles, layer->panels_outside);
    else
        winograd_share(COMMON_ARGUMENTS, BUFFER(zeros), BUFFER(scratch), layer->scratch_stride, layer->m,
                       layer->blocks, layer->pitch);
}

// Each layer has a counter of its finished shares, then one per worker of those taken from that worker's range.
// The one after them all counts the workers that have left. All are zero between launches.
static __attribute__((noinline)) void run_layers(global const SequenceLayer *layers, int layer_count,
                                                 volatile global Counter *counters, int worker, int workers) {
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
        int spins = 0;
        while (finished->value < shares && spins < MAX_SPINS) spins++;
        if (spins == MAX_SPINS && number + 1 < layer_count) break;
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
    }
    volatile global Counter *left = counters + layer_count * (1 + workers);
    if (atomic_inc(&left->value) == workers - 1)
        for (volatile global Counter *counter = counters; counter <= left; counter++) counter->value = 0;
}

// PoCL 7.2 rearranges the loops in a kernel's own body, and would count a worker that leaves early twice.
kernel void conv_sequence(global const SequenceLayer *layers, int layer_count, volatile global Counter *counters) {
    run_layers(layers, layer_count, counters, get_global_id(1), get_global_size(1));
}

#endif
