// Packed attention on tensor cores, compiled once for each WIDTH (of a head), EXACT and WARPS.
//
// A block owns 16 consecutive rows and one head, whatever sequences those rows belong to, so the
// grid depends on the number of tokens alone. spans[row] is (first, stop) of the rows on the other
// side that it sees. The block's warps share those partners, 8 at a time, and add up in order. Rows between
// the first partner and the last are read even where they are masked, so they must be finite.
//
// In a warp, g = lane / 4 and t = lane % 4. A 16 x 8 tile c holds (row g, column 2t), (g, 2t + 1),
// (g + 8, 2t) and (g + 8, 2t + 1). Sums do not care about order, so the inner index of each product
// is permuted to let every lane read neighbouring numbers, and no shuffle is needed between them.

#include "mma.cuh"

constexpr int TILES = (WIDTH + 7) / 8;
constexpr float LOG2E = 1.4426950408889634f;

template <int N> struct Slice { float x[N]; };
typedef Slice<2 * TILES> Quarter;  // features from 2 TILES t on, of row g
typedef Slice<TILES> Eighth;       // features from TILES g on, of row 2t or 2t + 1
struct Rows { float x[TILES][4]; };  // 16 rows of WIDTH

__device__ inline size_t cell(int row) { return size_t(row) * gridDim.y + blockIdx.y; }

template <int N> __device__ inline Slice<N> load(const float* x, int row, int part) {
    Slice<N> s;
    x += cell(row) * WIDTH + part * N;
    if constexpr (WIDTH % 8 == 0 && N % 4 == 0) {
        EACH(i, N / 4) {
            float4 v = __ldg((const float4*)x + i);
            s.x[4 * i] = v.x, s.x[4 * i + 1] = v.y, s.x[4 * i + 2] = v.z, s.x[4 * i + 3] = v.w;
        }
    } else {
        EACH(i, N) s.x[i] = part * N + i < WIDTH ? __ldg(x + i) : 0.f;
    }
    return s;
}
__device__ inline Quarter quarter(const float* x, int row) { return load<2 * TILES>(x, row, T); }
__device__ inline Eighth eighth(const float* x, int row) { return load<TILES>(x, row, G); }

// c = 16 own rows times 8 partners, transposed
__device__ inline void dots(float (&c)[4], const Quarter (&a)[2], const Quarter& b) {
    EACH(e, 4) c[e] = 0.f;
    EACH(j, TILES)
        product(c, a[0].x[2 * j], a[1].x[2 * j], a[0].x[2 * j + 1], a[1].x[2 * j + 1], b.x[2 * j], b.x[2 * j + 1]);
}

// sum += c times the 8 partners' rows
__device__ inline void mix(Rows& sum, const float (&c)[4], const Eighth& even, const Eighth& odd) {
    EACH(j, TILES) product(sum.x[j], c[0], c[2], c[1], c[3], even.x[j], odd.x[j]);
}

__device__ inline float quad_sum(float x) {
    x += __shfl_xor_sync(~0u, x, 1);
    return x + __shfl_xor_sync(~0u, x, 2);
}
__device__ inline float quad_max(float x) {
    x = fmaxf(x, __shfl_xor_sync(~0u, x, 1));
    return fmaxf(x, __shfl_xor_sync(~0u, x, 2));
}
__device__ inline float dot(const Quarter& a, const Quarter& b) {
    float sum = 0.f;
    EACH(i, 2 * TILES) sum += a.x[i] * b.x[i];
    return quad_sum(sum);
}

struct Tile {
    int row[2], rows, first, stop;
    int2 span[2];

    __device__ Tile(const int2* spans, int count) : rows(count) {
        EACH(h, 2) row[h] = min(int(blockIdx.x) * 16 + G + 8 * h, rows - 1), span[h] = spans[row[h]];
        first = __reduce_min_sync(~0u, min(span[0].x, span[1].x));
        stop = __reduce_max_sync(~0u, max(span[0].y, span[1].y));
    }
    __device__ int clamp(int partner) const { return min(partner, stop - 1); }
    __device__ bool sees(int e, int base) const {
        int partner = base + 2 * T + e % 2;
        return span[e / 2].x <= partner && partner < span[e / 2].y;
    }
    __device__ bool owns(int h) const { return blockIdx.x * 16 + G + 8 * h < rows; }

    // out = the warps' sums, added in order
    __device__ void store(float* out, const Rows& sum) const {
        __shared__ float parts[WARPS][16][8 * TILES + 1];
        __syncthreads();
        EACH(j, TILES) EACH(e, 4) parts[WARP][G + 8 * (e / 2)][(2 * T + e % 2) * TILES + j] = sum.x[j][e];
        __syncthreads();
        for (int i = threadIdx.x; i < 16 * WIDTH; i += 32 * WARPS) {
            int r = i / WIDTH, j = i % WIDTH;
            float total = 0.f;
            EACH(w, WARPS) total += parts[w][r][j];
            if (blockIdx.x * 16 + r < rows) out[cell(blockIdx.x * 16 + r) * WIDTH + j] = total;
        }
    }
};

// Also leaves the log of each softmax's denominator for the backward pass.
KERNEL __launch_bounds__(32 * WARPS)
attention(const float* q, const float* k, const float* v, const int2* spans, float* y, float* logs,
          float scale, int rows) {
    Tile tile(spans, rows);
    Quarter own[2] = {quarter(q, tile.row[0]), quarter(q, tile.row[1])};
    float top[2] = {-1e30f, -1e30f}, total[2] = {};
    Rows sum = {};
#pragma unroll 2
    for (int base = tile.first + 8 * WARP; base < tile.stop; base += 8 * WARPS) {
        Eighth even = eighth(v, tile.clamp(base + 2 * T)), odd = eighth(v, tile.clamp(base + 2 * T + 1));
        float p[4];
        dots(p, own, quarter(k, tile.clamp(base + G)));
        EACH(e, 4) p[e] = tile.sees(e, base) ? p[e] * scale * LOG2E : -2e30f;
        EACH(h, 2) {
            float higher = fmaxf(top[h], quad_max(fmaxf(p[2 * h], p[2 * h + 1])));
            float old = exp2f(top[h] - higher);
            top[h] = higher, total[h] *= old;
            EACH(i, 2) {
                total[h] += p[2 * h + i] = exp2f(p[2 * h + i] - higher);
                EACH(j, TILES) sum.x[j][2 * h + i] *= old;
            }
        }
        mix(sum, p, even, odd);
    }
    __shared__ float tops[WARPS][16], totals[WARPS][16];
    EACH(h, 2) {
        total[h] = quad_sum(total[h]);
        if (T == 0) tops[WARP][G + 8 * h] = top[h], totals[WARP][G + 8 * h] = total[h];
    }
    __syncthreads();
    EACH(h, 2) {
        float highest = -1e30f, all = 0.f;
        EACH(w, WARPS) highest = fmaxf(highest, tops[w][G + 8 * h]);
        EACH(w, WARPS) all += totals[w][G + 8 * h] * exp2f(tops[w][G + 8 * h] - highest);
        float share = all == 0.f ? 0.f : exp2f(top[h] - highest) / all;
        EACH(j, TILES) EACH(i, 2) sum.x[j][2 * h + i] *= share;
        if (WARP == 0 && T == 0 && tile.owns(h)) logs[cell(tile.row[h])] =
            all == 0.f ? 0.f : (highest + log2f(all)) / LOG2E;
    }
    tile.store(y, sum);
}

// A = softmax(S), dS = A (dA - <dy, y>) scale. By query: dq = dS k. By key: dk = dS^T q, dv = A^T dy.
template <bool BY_KEY> __device__ inline void
backward(const float* q, const float* k, const float* v, const float* y, const float* dy, const float* logs,
         const int2* spans, float* dscored, float* dv, float scale, int rows) {
    if (blockIdx.x * 16 >= rows) return;
    Tile tile(spans, rows);
    const float* partners = BY_KEY ? q : k;
    Quarter scored[2], mixed[2];
    float log[2], mean[2];
    EACH(h, 2) {
        scored[h] = quarter(BY_KEY ? k : q, tile.row[h]), mixed[h] = quarter(BY_KEY ? v : dy, tile.row[h]);
        if (!BY_KEY) log[h] = logs[cell(tile.row[h])], mean[h] = dot(mixed[h], quarter(y, tile.row[h]));
    }
    Rows first = {}, second = {};
    for (int base = tile.first + 8 * WARP; base < tile.stop; base += 8 * WARPS) {
        int partner = tile.clamp(base + G), even = tile.clamp(base + 2 * T), odd = tile.clamp(base + 2 * T + 1);
        Quarter other = quarter(BY_KEY ? dy : v, partner);
        if (BY_KEY) {
            float m = dot(other, quarter(y, partner));
            EACH(i, 2) log[i] = logs[cell(i ? odd : even)], mean[i] = __shfl_sync(~0u, m, 8 * T + 4 * i);
        }
        float a[4], ds[4];
        dots(a, scored, quarter(partners, partner));
        dots(ds, mixed, other);
        EACH(e, 4) {
            int query = BY_KEY ? e % 2 : e / 2;
            a[e] = tile.sees(e, base) ? exp2f((a[e] * scale - log[query]) * LOG2E) : 0.f;
            ds[e] = a[e] * (ds[e] - mean[query]) * scale;
        }
        mix(first, ds, eighth(partners, even), eighth(partners, odd));
        if (BY_KEY) mix(second, a, eighth(dy, even), eighth(dy, odd));
    }
    tile.store(dscored, first);
    if (BY_KEY) tile.store(dv, second);
}

KERNEL __launch_bounds__(32 * WARPS)
attention_backward(const float* q, const float* k, const float* v, const float* y, const float* dy,
                   const float* logs, const int2* by_query, const int2* by_key, float* dq, float* dk,
                   float* dv, float scale, int queries, int keys) {
    if (blockIdx.z) backward<false>(q, k, v, y, dy, logs, by_query, dq, nullptr, scale, queries);
    else backward<true>(q, k, v, y, dy, logs, by_key, dk, dv, scale, keys);
}
