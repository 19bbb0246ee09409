// Shared by every kernel. A thread owns an element, or a warp owns a row. Nothing uses atomics,
// so every sum has a fixed order. Python passes each integer as 64 bits.

typedef long long Int;

#define KERNEL extern "C" __global__ void
#define NEVER (-__int_as_float(0x7f800000))

#define THREAD ((Int)blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS ((Int)gridDim.x * blockDim.x)
#define LANE ((int)(threadIdx.x % 32))

#define EACH_ELEMENT(i, count) for (Int i = THREAD; i < (count); i += THREADS)
#define EACH_ROW(i, count) for (Int i = THREAD / 32; i < (count); i += THREADS / 32)
#define EACH_COLUMN(j, count) for (Int j = LANE; j < (count); j += 32)

__device__ inline float warp_sum(float x) {
    for (int distance = 16; distance; distance /= 2) x += __shfl_xor_sync(~0u, x, distance);
    return x;
}

// fmaxf drops NaN, but the exponential that follows it does not.
__device__ inline float warp_max(float x) {
    for (int distance = 16; distance; distance /= 2) x = fmaxf(x, __shfl_xor_sync(~0u, x, distance));
    return x;
}
