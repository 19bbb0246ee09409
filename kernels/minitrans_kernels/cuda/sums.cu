// Sums over tokens, and over whole arrays.

// dbias += the sum of dy over tokens, and dgain += the sum of dy z. Either may be null, and x and
// `saved` serve dgain alone. A block of 512 threads takes 8 columns, and `most` rows: each
// later run of that many adds to the next row of the results.
KERNEL column_sums(const float* __restrict__ dy, const float* __restrict__ x, const float2* __restrict__ saved,
                   float* dbias, float* dgain, int width, int rows, int most) {
    __shared__ float parts[2][16][8];
    int j = blockIdx.x * 8 + threadIdx.x % 8;
    int first = blockIdx.y * most, stop = first + most < rows ? first + most : rows;
    float sums[2] = {};
    if (j < width) {
#pragma unroll 8
        for (size_t i = first + threadIdx.x / 8; i < stop; i += 64) {
            float d = dy[i * width + j];
            sums[0] += d;
            if (dgain) sums[1] += d * (x[i * width + j] - saved[i].x) * saved[i].y;
        }
    }
    EACH(k, 2) {
        EACH(i, 2) sums[k] += __shfl_xor_sync(~0u, sums[k], 8 << i);
        if (LANE < 8) parts[k][WARP][LANE] = sums[k];
    }
    __syncthreads();
    if (int k = threadIdx.x / 8; k < 2 && (k ? dgain : dbias) && j < width) {
        float total = 0.f;
        EACH(w, 16) total += parts[k][w][LANE % 8];
        (k ? dgain : dbias)[blockIdx.y * width + j] += total;
    }
}

// out[block] = this block's share of the sum of x, or of its squares
KERNEL partial_sums(const float* __restrict__ x, float* out, int squared, int count) {
    float sum = 0.f;
#pragma unroll 8
    for (unsigned i = THREAD; i < count; i += gridDim.x * blockDim.x) sum += squared ? x[i] * x[i] : x[i];
    sum = block_reduce(sum);
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
}
