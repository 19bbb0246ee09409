// Cross-entropy with label smoothing, and its gradient, a block for each row. All are multiplied by
// the row's share. Without targets, the loss is the log of the sum of the powers. `shares`, `losses`
// and `dlogits` may be null too.
KERNEL cross_entropy(const float* __restrict__ logits, const int* targets, const float* shares,
                     float* losses, float* __restrict__ dlogits, float smoothing, int size) {
    size_t start = size_t(blockIdx.x) * size;
    const float* row = logits + start;
    int target = targets ? targets[blockIdx.x] : -1;
    float picked = targets ? row[target] : 0.f, share = shares ? shares[blockIdx.x] : 1.f;
    float top = -3e38f, sum = 0.f, total = 0.f;
#pragma unroll 8
    for (int j = threadIdx.x; j < size; j += blockDim.x) top = fmaxf(top, row[j]), sum += row[j];
    top = block_reduce<true>(top), sum = block_reduce(sum);
#pragma unroll 8
    for (int j = threadIdx.x; j < size; j += blockDim.x) total += __expf(row[j] - top);
    total = block_reduce(total);
    if (dlogits) {
#pragma unroll 8
        for (int j = threadIdx.x; j < size; j += blockDim.x) {
            float wanted = smoothing / size + (j == target) * (1.f - smoothing);
            dlogits[start + j] = share * (__expf(row[j] - top) / total - wanted);
        }
    }
    float smoothed = smoothing > 0.f ? smoothing * (picked - sum / size) : 0.f;
    if (losses && threadIdx.x == 0) losses[blockIdx.x] = share * (top - picked + logf(total) + smoothed);
}
