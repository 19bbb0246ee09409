// Activations, dropout with the residual, and rotary positions.

enum { RELU, GELU, SILU, ERF_GELU };

// GELU and SiLU are x sigmoid(u). GELU's u is sqrt(8 / pi) (x + 0.044715 x^3), and SiLU's is x.
// The exact GELU's gate is the normal distribution.
__device__ inline float gate(float x, int kind) {
    if (kind == ERF_GELU) return 0.5f * erfcf(-0.7071067812f * x);
    return 1.f / (1.f + expf(kind == SILU ? -x : -x * (1.5957691216f + 0.0713548163f * x * x)));
}
__device__ inline float slope(float x, int kind) {
    return kind == SILU ? 1.f : 1.5957691216f + 0.2140644488f * x * x;
}

KERNEL activation(const float* __restrict__ x, float* __restrict__ y, int kind, int count) {
    EACH_ELEMENT(i, count) y[i] = kind != RELU ? x[i] * gate(x[i], kind) : x[i] < 0.f ? 0.f : x[i];
}

KERNEL activation_backward(const float* __restrict__ dy, const float* __restrict__ saved,
                           float* __restrict__ dx, int kind, int count) {
    EACH_ELEMENT(i, count) {
        float v = saved[i];
        if (kind == RELU) {
            dx[i] = v > 0.f ? dy[i] : 0.f;
        } else if (kind == ERF_GELU) {
            dx[i] = dy[i] * (gate(v, kind) + 0.3989422804f * v * expf(-0.5f * v * v));
        } else {
            float s = gate(v, kind);
            dx[i] = dy[i] * s * (1.f + v * (1.f - s) * slope(v, kind));
        }
    }
}

// `skip` may be null.
KERNEL add_dropout(const float* skip, const float* x, float* y, const unsigned* start,
                   unsigned threshold, float scale, int count) {
    unsigned first = start ? *start : 0;
    EACH_ELEMENT(i, count) y[i] = (skip ? skip[i] : 0.f) + x[i] * dropout_factor(i, first, threshold, scale);
}

KERNEL rotate(const float* x, const float* cosines, const float* sines, float* y, float sign,
              int half, int width, int count) {
    EACH_ELEMENT(i, count) {
        unsigned angle = i / width * half + i % half;
        float partner = i % (2 * half) < half ? -x[i + half] : x[i - half];
        y[i] = x[i] * cosines[angle] + partner * sign * sines[angle];
    }
}
