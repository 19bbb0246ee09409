// The optimisers. `scale` is the clipping factor, which is 0 if the gradient is not finite.

KERNEL clip_scale(const float* norm, float* scale, float limit) {
    *scale = !(*norm < 3e38f) ? 0.f : limit > 0.f ? limit / fmaxf(*norm, limit) : 1.f;
}

// A bias is 1 - beta^step.
KERNEL adamw(float* __restrict__ weights, const float* __restrict__ grads, float* __restrict__ mean,
             float* __restrict__ square, const float* scale, const float* lr, const float* bias1,
             const float* bias2, float decay, float new1, float new2, float eps, int count) {
    float factor = *scale, rate = *lr, first = *bias1, second = *bias2;
    if (factor > 0.f) EACH_ELEMENT(i, count) {
        float g = grads[i] * factor, w = weights[i];
        float m = mean[i] += new1 * (g - mean[i]);
        float v = square[i] += new2 * (g * g - square[i]);
        weights[i] = w - rate * (m / first / (sqrtf(v / second) + eps) + decay * w);
    }
}

// The other three take many runs of `size` numbers, such as Muon's matrices of one shape. The grid is
// (blocks, runs), and `starts` says where each run lies, or is null for one run at 0.

// If `squares` is not null, it gets each block's share of the direction's squared norm.
KERNEL nesterov(const float* __restrict__ grads, float* __restrict__ velocity, const int* starts,
                float* __restrict__ stack, float* squares, const float* scale, float momentum, int size) {
    float factor = *scale, sum = 0.f;
    int start = starts ? starts[blockIdx.y] : 0;
#pragma unroll 4
    for (int i = THREAD; i < size; i += gridDim.x * blockDim.x) {
        float g = factor > 0.f ? grads[start + i] * factor : 0.f;
        float v = velocity[start + i] = momentum * velocity[start + i] + g;
        float d = stack[size_t(blockIdx.y) * size + i] = g + momentum * v;
        sum += d * d;
    }
    if (!squares) return;
    sum = block_reduce(sum);
    if (threadIdx.x == 0) squares[blockIdx.y * gridDim.x + blockIdx.x] = sum;
}

// At most 32 blocks a run.
KERNEL unit_norm(float* stack, const float* squares, int size) {
    float total = warp_sum(LANE < gridDim.x ? squares[blockIdx.y * gridDim.x + LANE] : 0.f);
    float scale = 1.f / (sqrtf(total) + 1e-7f);
#pragma unroll 4
    for (int i = THREAD; i < size; i += gridDim.x * blockDim.x) stack[size_t(blockIdx.y) * size + i] *= scale;
}

KERNEL descend(float* __restrict__ weights, const int* starts, const float* __restrict__ stack,
               const float* scale, const float* lr, float factor, float decay, int size) {
    if (!(*scale > 0.f)) return;
    int start = starts ? starts[blockIdx.y] : 0;
#pragma unroll 4
    for (int i = THREAD; i < size; i += gridDim.x * blockDim.x) {
        float& w = weights[start + i];
        w -= *lr * (factor * stack[size_t(blockIdx.y) * size + i] + decay * w);
    }
}
