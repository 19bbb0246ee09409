// LayerNorm and RMSNorm. RMSNorm is the case with no centring and no bias.

struct Statistics { float mean, scale; };

__device__ inline Statistics statistics(const float* row, Int width, bool centre, float eps) {
    float sum = 0.f, squares = 0.f;
    if (centre) EACH_COLUMN(j, width) sum += row[j];
    float mean = warp_sum(sum) / width;
    EACH_COLUMN(j, width) squares += (row[j] - mean) * (row[j] - mean);
    return {mean, 1.f / sqrtf(warp_sum(squares) / width + eps)};
}

KERNEL norm_forward(const float* x, const float* gain, const float* bias, float* y, float eps,
                    Int width, Int rows) {
    EACH_ROW(i, rows) {
        Statistics s = statistics(x + i * width, width, bias != nullptr, eps);
        EACH_COLUMN(j, width) {
            float z = (x[i * width + j] - s.mean) * s.scale;
            y[i * width + j] = gain[j] * z + (bias ? bias[j] : 0.f);
        }
    }
}

// Also leaves each row's statistics for `norm_parameters`.
KERNEL norm_backward(const float* dy, const float* x, const float* gain, float* dx,
                     Statistics* saved, Int centre, float eps, Int width, Int rows) {
    EACH_ROW(i, rows) {
        Statistics s = statistics(x + i * width, width, centre, eps);
        if (LANE == 0) saved[i] = s;
        float sum_g = 0.f, sum_gz = 0.f;
        EACH_COLUMN(j, width) {
            float g = dy[i * width + j] * gain[j];
            sum_g += g;
            sum_gz += g * (x[i * width + j] - s.mean) * s.scale;
        }
        float mean_g = centre * warp_sum(sum_g) / width, mean_gz = warp_sum(sum_gz) / width;
        EACH_COLUMN(j, width) {
            float z = (x[i * width + j] - s.mean) * s.scale;
            dx[i * width + j] = (dy[i * width + j] * gain[j] - mean_g - z * mean_gz) * s.scale;
        }
    }
}

// partial is (groups, 2, width): the sums of dy z and of dy over each group of rows.
KERNEL norm_parameters(const float* dy, const float* x, const Statistics* saved, float* partial,
                       Int group, Int rows, Int width, Int count) {
    EACH_ELEMENT(cell, count) {
        Int g = cell / width, j = cell % width;
        float dgain = 0.f, dbias = 0.f;
        for (Int i = g * group; i < (g + 1) * group && i < rows; i++) {
            dgain += dy[i * width + j] * (x[i * width + j] - saved[i].mean) * saved[i].scale;
            dbias += dy[i * width + j];
        }
        partial[2 * g * width + j] = dgain;
        partial[(2 * g + 1) * width + j] = dbias;
    }
}
