// Packed attention without tensor cores: for older cards, very wide heads, and keys that lie apart.
// A warp owns one head of one token, which is a cell, and its lanes take the tokens on the other
// side, 32 at a time. spans[row] is the first and the stop of those.

__device__ inline float dot(const float* a, const float* b, int width) {
    float sum = 0.f;
    for (int j = 0; j < width; j++) sum += a[j] * b[j];
    return sum;
}

KERNEL attention_logs(const float* q, const float* k, const int2* spans, float* logs, float scale,
                      int heads, int width, int cells) {
    size_t cell = size_t(blockIdx.x) * (blockDim.x / 32) + WARP;
    if (cell >= cells) return;
    int2 span = spans[cell / heads];
    float top = -1e30f, total = 0.f;
    for (size_t row = span.x + LANE; row < span.y; row += 32) {
        float score = scale * dot(q + cell * width, k + (row * heads + cell % heads) * width, width);
        float higher = fmaxf(top, score);
        total = total * expf(top - higher) + expf(score - higher), top = higher;
    }
    float highest = warp_max(top);
    total = warp_sum(total * expf(top - highest));
    if (LANE == 0) logs[cell] = total == 0.f ? 0.f : highest + logf(total);
}

// out = the sum over a token's partners of a coefficient times the partner's row of `rows`.
//
//                      by query    by key
//   weight             y from v    dv from dy     with a null dy
//   score's gradient   dq from k   dk from q
KERNEL attention_sum(const float* q, const float* k, const float* v, const float* y, const float* dy,
                     const float* logs, const int2* spans, const float* rows, float* out, int by_key,
                     float scale, int heads, int width, int cells) {
    size_t cell = size_t(blockIdx.x) * (blockDim.x / 32) + WARP, head = cell % heads;
    if (cell >= cells) return;
    int2 span = spans[cell / heads];
    for (int j = LANE; j < width; j += 32) out[cell * width + j] = 0.f;
    for (size_t base = span.x; base < span.y; base += 32) {
        int count = min(int(span.y - base), 32);
        float coefficient = 0.f;
        if (LANE < count) {
            size_t partner = (base + LANE) * heads + head;
            size_t query = by_key ? partner : cell, key = by_key ? cell : partner;
            coefficient = expf(scale * dot(q + query * width, k + key * width, width) - logs[query]);
            if (dy) {
                const float* own = dy + query * width;
                coefficient *= scale * (dot(own, v + key * width, width) - dot(own, y + query * width, width));
            }
        }
        for (int j = LANE; j - LANE < width; j += 32) {  // every lane joins every shuffle
            float sum = 0.f;
            for (int n = 0; n < count; n++) {
                float c = __shfl_sync(~0u, coefficient, n);
                if (j < width) sum += c * rows[((base + n) * heads + head) * width + j];
            }
            if (j < width) out[cell * width + j] += sum;
        }
    }
}
