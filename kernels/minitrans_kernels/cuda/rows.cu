// Row lookups: embeddings, and the gather and scatter of a convolution.

KERNEL gather_rows(const float* x, const int* index, float* y, int width, int count) {
    unsigned i = THREAD;
    if (i >= count) return;
    int row = index[i / width];
    y[i] = row < 0 ? 0.f : x[size_t(row) * width + i % width];
}

// dx[index[i]] += dy[i]. The first token with an id sums for all of them, so the host sorts nothing.
// The grid is (tokens, width / 128), and a block has 8 warps.
KERNEL collect_rows(const float* dy, const int* index, float* dx, int width, int rows) {
    __shared__ float parts[8][128];
    int own = blockIdx.x, id = index[own], first = blockIdx.y * 128;
    if (id < 0) return;
    for (int base = 0; base < own; base += 256)
        if (__syncthreads_or(base + threadIdx.x < own && index[base + threadIdx.x] == id)) return;
    float sums[4] = {};
    for (int base = own + 32 * WARP; base < rows; base += 256)
        for (unsigned m = __ballot_sync(~0u, base + LANE < rows && index[base + LANE] == id); m; m &= m - 1)
            EACH(i, 4) if (int j = first + 32 * i + LANE; j < width)
                sums[i] += dy[size_t(base + __ffs(m) - 1) * width + j];
    EACH(i, 4) parts[WARP][32 * i + LANE] = sums[i];
    __syncthreads();
    if (int j = first + threadIdx.x; threadIdx.x < 128 && j < width) {
        float total = 0.f;
        EACH(w, 8) total += parts[w][threadIdx.x];
        dx[size_t(id) * width + j] += total;
    }
}

// A convolution's dx, at a stride of 1: row t collects tap j of output t - (left + j dilation).
KERNEL collect_taps(const float* dtaps, const int* taps, float* dx, int kernel, int dilation, int left,
                    int width, int rows) {
    unsigned i = THREAD;
    int t = i / width;
    if (t >= rows) return;
    float sum = 0.f;
    for (int j = 0; j < kernel; j++) {
        int out = t - left - j * dilation;
        if (0 <= out && out < rows && taps[out * kernel + j] == t)
            sum += dtaps[(size_t(out) * kernel + j) * width + i % width];
    }
    dx[i] = sum;
}
