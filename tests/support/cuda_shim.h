// Runs CUDA kernels on the CPU. A block's threads are fibres, which take turns at each shuffle,
// barrier and tensor-core product. It leaves out the C++ library, which is slow to compile.
#include <setjmp.h>
#include <stddef.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
#define __ldg(pointer) (*(pointer))
#define __expf __builtin_expf
#define expf __builtin_expf
#define erfcf __builtin_erfcf
#define exp2f __builtin_exp2f
#define logf __builtin_logf
#define log2f __builtin_log2f
#define sqrtf __builtin_sqrtf
#define rsqrtf(x) (1 / sqrtf(x))
#define fmaxf __builtin_fmaxf
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, x)

struct int2 { int x, y; };
struct float2 { float x, y; };
struct float4 { float x, y, z, w; };
static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }

constexpr int MOST = 512;  // threads in a block
static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;
static jmp_buf scheduler, fibres[MOST];
static void (*job)(void**);
static void** job_arguments;
static bool moved;  // in this turn of the whole block

// Meetings have two sets of places, as a thread may be one meeting ahead of another.
static struct {
    bool finished[MOST];
    unsigned exchanges[MOST], barriers[MOST], at_exchange[MOST / 32], at_barrier;
} block;
union Offer { float numbers[6]; int whole; };
static Offer offers[2][MOST];

static void yield() {
    if (!_setjmp(fibres[threadIdx.x])) _longjmp(scheduler, 1);
}

static void meet(unsigned& arrived, unsigned wanted) {
    arrived++, moved = true;
    while (arrived < wanted) yield();
}

// What each lane of this warp offers.
__attribute__((noinline)) static const Offer* exchange(Offer own) {
    unsigned thread = threadIdx.x, round = block.exchanges[thread]++;
    offers[round % 2][thread] = own;
    meet(block.at_exchange[thread / 32], 32 * (round + 1));
    return offers[round % 2] + thread / 32 * 32;
}

__attribute__((noinline)) static void __syncthreads() {
    meet(block.at_barrier, blockDim.x * ++block.barriers[threadIdx.x]);
}

static float __shfl_sync(unsigned, float x, int from) { return exchange({x})[from].numbers[0]; }
static float __shfl_xor_sync(unsigned mask, float x, int distance) {
    return __shfl_sync(mask, x, (threadIdx.x % 32) ^ distance);
}

static int __reduce_min_sync(unsigned, int x) {
    const Offer* all = exchange({.whole = x});
    for (int lane = 0; lane < 32; lane++) x = min(x, all[lane].whole);
    return x;
}
static int __reduce_max_sync(unsigned mask, int x) { return -__reduce_min_sync(mask, -x); }

// mma.sync.m16n8k8, which reads only the 19 bits of a TF32
__attribute__((noinline)) static void
host_mma(float (&c)[4], float a0, float a1, float a2, float a3, float b0, float b1) {
    Offer own = {a0, a1, a2, a3, b0, b1};
    for (float& x : own.numbers) x = __uint_as_float(__float_as_uint(x) & ~0x1fffu);
    const Offer* all = exchange(own);
    int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    for (int k = 0; k < 4; k++)
        for (int e = 0; e < 4; e++) {
            const float *a = all[4 * g + k].numbers, *b = all[4 * (2 * t + e % 2) + k].numbers;
            c[e] += a[e / 2] * b[4] + a[e / 2 + 2] * b[5];
        }
}

static void fibre() {
    for (;;) {
        yield();
        job(job_arguments);
        block.finished[threadIdx.x] = moved = true;
    }
}

static void start_fibres() {
    static char stacks[MOST][(1 << 16) + 192];  // an odd size spreads them over the cache
    for (threadIdx.x = 0; threadIdx.x < MOST; threadIdx.x++) {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = {stacks[threadIdx.x], 0, sizeof stacks[0]};
        makecontext(&context, fibre, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
}

__attribute__((noinline)) static void resume(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibres[thread], 1);
}

// False if some threads wait for others that never come.
static bool run_block() {
    block = {};
    for (bool busy = true; busy;) {
        busy = moved = false;
        for (unsigned thread = 0; thread < blockDim.x; thread++)
            if (!block.finished[thread]) resume(thread), busy = true;
        if (busy && !moved) return false;
    }
    return true;
}

extern "C" int run_grid(void (*kernel)(void**), void** arguments, const unsigned* grid, unsigned threads) {
    if (!job) start_fibres();
    job = kernel, job_arguments = arguments;
    gridDim = {grid[0], grid[1], grid[2]}, blockDim = {threads, 1, 1};
    for (blockIdx.z = 0; blockIdx.z < grid[2]; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < grid[1]; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < grid[0]; blockIdx.x++)
                if (!run_block()) return job = nullptr, 0;
    return 1;
}
