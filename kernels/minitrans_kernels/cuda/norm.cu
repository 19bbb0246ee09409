// LayerNorm and RMSNorm, which is the case with no centring and no bias. A warp keeps one row in
// registers: HELD numbers in each lane.

#define EACH_HELD(i, j) EACH(i, HELD) if (int j = 32 * i + LANE; j < width)

// Fills z, and returns the row's mean and scale.
__device__ inline float2 normalise(const float* x, float (&z)[HELD], bool centre, float eps, int width) {
    float sum = 0.f, squares = 0.f;
    EACH_HELD(i, j) sum += z[i] = x[j];
    float mean = centre ? warp_sum(sum) / width : 0.f;
    EACH_HELD(i, j) z[i] -= mean, squares += z[i] * z[i];
    float scale = rsqrtf(warp_sum(squares) / width + eps);
    EACH_HELD(i, j) z[i] *= scale;
    return {mean, scale};
}

KERNEL norm_forward(const float* __restrict__ x, const float* __restrict__ gain,
                    const float* __restrict__ bias, float* __restrict__ y, float eps, int relu,
                    int width, int rows) {
    size_t row = THREAD / 32;
    if (row >= rows) return;
    float z[HELD], g[HELD], b[HELD];
    EACH_HELD(i, j) g[i] = gain[j], b[i] = bias ? bias[j] : 0.f;
    normalise(x + row * width, z, bias != nullptr, eps, width);
    EACH_HELD(i, j) {
        float value = g[i] * z[i] + b[i];
        y[row * width + j] = relu && value < 0.f ? 0.f : value;
    }
}

// `skip` may be null. With a ReLU's output `y`, the masked dy goes to `passed`. Each row's mean and
// scale are saved for `column_sums`.
KERNEL norm_backward(const float* __restrict__ dy, const float* __restrict__ x,
                     const float* __restrict__ gain, const float* __restrict__ skip,
                     const float* __restrict__ y, float* __restrict__ passed, float* __restrict__ dx,
                     float2* __restrict__ saved, float eps, int centre, int width, int rows) {
    size_t row = THREAD / 32;
    if (row >= rows) return;
    float z[HELD], g[HELD], other[HELD], sum_g = 0.f, sum_gz = 0.f;
    EACH_HELD(i, j) {
        float d = dy[row * width + j];
        if (y) passed[row * width + j] = d = y[row * width + j] > 0.f ? d : 0.f;
        g[i] = d * gain[j], other[i] = skip ? skip[row * width + j] : 0.f;
    }
    float2 s = normalise(x + row * width, z, centre, eps, width);
    EACH_HELD(i, j) sum_g += g[i], sum_gz += g[i] * z[i];
    float mean_g = centre ? warp_sum(sum_g) / width : 0.f, mean_gz = warp_sum(sum_gz) / width;
    EACH_HELD(i, j) dx[row * width + j] = other[i] + (g[i] - mean_g - z[i] * mean_gz) * s.y;
    if (LANE == 0) saved[row] = s;
}
