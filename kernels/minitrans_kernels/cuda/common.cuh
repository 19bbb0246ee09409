// Shared by every kernel. Nothing uses atomics, so every sum has a fixed order. What changes from
// step to step is read from device memory, because a graph freezes the arguments.

#define KERNEL extern "C" __global__ void
#define LANE (int(threadIdx.x) % 32)
#define WARP (int(threadIdx.x) / 32)
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define EACH(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)

// A thread takes four numbers, a block's width apart.
#define EACH_ELEMENT(i, count) \
    EACH(turn, 4) if (unsigned i = (blockIdx.x * 4 + turn) * blockDim.x + threadIdx.x; i < (count))

// 0 or `scale` for x[i], by the same hash as the op's, whose first step gives `first` for x[0]
__device__ inline float dropout_factor(unsigned i, unsigned first, unsigned threshold, float scale) {
    unsigned h = i * 0x9E3779B1u + first;
    h = (h ^ h >> 16) * 0x85EBCA6Bu;
    h = (h ^ h >> 13) * 0xC2B2AE35u;
    return h >= threshold ? scale : 0.f;
}

__device__ inline float warp_sum(float x) {
    EACH(i, 5) x += __shfl_xor_sync(~0u, x, 1 << i);
    return x;
}

// fmaxf drops NaN, but the exponential that follows it does not.
__device__ inline float warp_max(float x) {
    EACH(i, 5) x = fmaxf(x, __shfl_xor_sync(~0u, x, 1 << i));
    return x;
}

template <bool MAX = false> __device__ inline float block_reduce(float x) {
    __shared__ float parts[32];
    x = MAX ? warp_max(x) : warp_sum(x);
    __syncthreads();
    if (LANE == 0) parts[WARP] = x;
    __syncthreads();
    bool real = LANE < blockDim.x / 32;
    return MAX ? warp_max(parts[real ? LANE : 0]) : warp_sum(real ? parts[LANE] : 0.f);
}
