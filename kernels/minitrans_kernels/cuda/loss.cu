// Cross-entropy with label smoothing.

struct Row { float top, total, mean; };

__device__ inline Row summarise(const float* logits, Int size) {
    float top = NEVER, sum = 0.f, total = 0.f;
    EACH_COLUMN(j, size) {
        top = fmaxf(top, logits[j]);
        sum += logits[j];
    }
    top = warp_max(top);
    EACH_COLUMN(j, size) total += expf(logits[j] - top);
    return {top, warp_sum(total), warp_sum(sum) / size};
}

// Without targets, this is the log of the sum of the powers.
KERNEL cross_entropy(const float* logits, const Int* targets, float* losses, float smoothing,
                     Int size, Int rows) {
    EACH_ROW(i, rows) {
        Row r = summarise(logits + i * size, size);
        float picked = targets ? logits[i * size + targets[i]] : 0.f;
        float smoothed = smoothing > 0.f ? smoothing * (picked - r.mean) : 0.f;
        if (LANE == 0) losses[i] = r.top - picked + logf(r.total) + smoothed;
    }
}

KERNEL cross_entropy_backward(const float* dlosses, const float* logits, const Int* targets,
                              float* dlogits, float smoothing, Int size, Int rows) {
    EACH_ROW(i, rows) {
        Row r = summarise(logits + i * size, size);
        EACH_COLUMN(j, size) {
            float q = smoothing / size + (j == targets[i] ? 1.f - smoothing : 0.f);
            dlogits[i * size + j] = dlosses[i] * (expf(logits[i * size + j] - r.top) / r.total - q);
        }
    }
}
