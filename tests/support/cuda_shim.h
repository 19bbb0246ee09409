// Runs CUDA kernels on the CPU. The 32 lanes of a warp are fibres, which take turns at each shuffle.
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <functional>
#include <utility>

#define __global__
#define __device__

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
static jmp_buf scheduler, lanes[32];
static std::function<void()> job;
static bool finished[32];
static unsigned shuffles[32];
static float offered[2][32];  // two rounds, as a lane may be one shuffle ahead of another

static void yield() {
    if (!_setjmp(lanes[threadIdx.x % 32])) _longjmp(scheduler, 1);
}

static float __shfl_sync(unsigned, float x, int from) {
    unsigned lane = threadIdx.x % 32, round = shuffles[lane]++;
    offered[round % 2][lane] = x;
    yield();
    if (shuffles[from] <= round) abort();  // that lane never came to this shuffle
    return offered[round % 2][from];
}

static float __shfl_xor_sync(unsigned mask, float x, int distance) {
    return __shfl_sync(mask, x, (threadIdx.x % 32) ^ distance);
}

static float __int_as_float(int bits) {
    float x;
    memcpy(&x, &bits, 4);
    return x;
}

static void fibre() {
    for (;;) {
        yield();
        job();
        finished[threadIdx.x % 32] = true;
    }
}

static void start_fibres() {
    static char stacks[32][1 << 16];
    for (threadIdx.x = 0; threadIdx.x < 32; threadIdx.x++) {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = {stacks[threadIdx.x], 0, sizeof stacks[0]};
        makecontext(&context, fibre, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
}

__attribute__((noinline)) static void resume(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(lanes[thread % 32], 1);
}

static void run_grid(unsigned blocks, unsigned threads) {
    if (!gridDim.x) start_fibres();
    gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (unsigned warp = 0; warp < threads; warp += 32) {
            memset(finished, 0, sizeof finished), memset(shuffles, 0, sizeof shuffles);
            for (bool busy = true; busy;) {
                busy = false;
                for (unsigned lane = 0; lane < 32; lane++)
                    if (!finished[lane]) resume(warp + lane), busy = true;
            }
        }
}

// As CUDA does, it reads each argument's bytes as the parameter's type.
template <class... Types, size_t... i>
static void prepare(void (*kernel)(Types...), void** arguments, std::index_sequence<i...>) {
    job = [=] { kernel(*(Types*)arguments[i]...); };
}

template <class... Types>
static void run(void (*kernel)(Types...), unsigned blocks, unsigned threads, void** arguments) {
    prepare(kernel, arguments, std::index_sequence_for<Types...>());
    run_grid(blocks, threads);
}
