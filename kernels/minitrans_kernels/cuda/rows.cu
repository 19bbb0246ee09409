// Row lookups: embeddings, attention's partners, and the gather and scatter of a convolution.

KERNEL gather_rows(const float* x, const int* index, float* y, int width, int count) {
    unsigned i = THREAD;
    if (i >= count) return;
    int row = index[i / width];
    y[i] = row < 0 ? 0.f : x[size_t(row) * width + i % width];
}

// dx[id] += dy[token], for pairs (token, id) that are sorted by id. The first pair with an id sums
// for all of them. The grid is (tokens, width / 128), and a block has 8 warps.
KERNEL collect_rows(const float* dy, const int2* pairs, float* dx, int width, int rows) {
    __shared__ float parts[8][128];
    int own = blockIdx.x, id = pairs[own].y, first = blockIdx.y * 128;
    if (id < 0 || (own > 0 && pairs[own - 1].y == id)) return;
    float sums[4] = {};
    for (int at = own + WARP; at < rows && pairs[at].y == id; at += 8)
        EACH(i, 4) if (int j = first + 32 * i + LANE; j < width)
            sums[i] += dy[size_t(pairs[at].x) * width + j];
    EACH(i, 4) parts[WARP][32 * i + LANE] = sums[i];
    __syncthreads();
    if (int j = first + threadIdx.x; threadIdx.x < 128 && j < width) {
        float total = 0.f;
        EACH(w, 8) total += parts[w][threadIdx.x];
        dx[size_t(id) * width + j] += total;
    }
}

// spans[row] is the (first, stop) of the rows that attention pairs it with. A warp takes one sequence,
// whose (first, stop) on each side are given. If causal, the last query goes with the last key.
KERNEL partners(const int2* own, const int2* other, int2* spans, int causal, int by_key) {
    int2 rows = own[THREAD / 32], seen = other[THREAD / 32];
    for (int row = rows.x + LANE; row < rows.y; row += 32) {
        int level = row + seen.y - rows.y;
        spans[row] = {causal && by_key ? max(seen.x, level) : seen.x, causal && !by_key ? level + 1 : seen.y};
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
