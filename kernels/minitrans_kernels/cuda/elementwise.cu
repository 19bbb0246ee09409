// Bias with activation, dropout with the residual, rotary positions, and AdamW.

enum { RELU, GELU };

// sqrt(8 / pi) (x + 0.044715 x^3), and its slope
__device__ inline float gelu_gate(float x) {
    return 1.f / (1.f + expf(-x * (1.5957691216f + 0.0713548163f * x * x)));
}
__device__ inline float gelu_slope(float x) { return 1.5957691216f + 0.2140644488f * x * x; }

// x += bias, and y = activation(x). y may be x itself.
KERNEL bias_activation(float* x, const float* bias, float* y, Int kind, Int width, Int count) {
    EACH_ELEMENT(i, count) {
        float v = x[i] + bias[i % width];
        if (kind == GELU) x[i] = v;
        y[i] = kind == GELU ? v * gelu_gate(v) : v < 0.f ? 0.f : v;
    }
}

KERNEL activation_backward(const float* dy, const float* saved, float* dx, Int kind, Int count) {
    EACH_ELEMENT(i, count) {
        float v = saved[i];
        if (kind == GELU) {
            float s = gelu_gate(v);
            dx[i] = dy[i] * s * (1.f + v * (1.f - s) * gelu_slope(v));
        } else {
            dx[i] = v > 0.f ? dy[i] : 0.f;
        }
    }
}

// `skip` may be null.
KERNEL add_dropout(const float* skip, const float* x, float* y, Int threshold, float scale, Int key,
                   Int first, Int count) {
    EACH_ELEMENT(i, count) {
        unsigned h = (unsigned)(first + i) * 0x9E3779B1u + (unsigned)key;
        h = (h ^ (h >> 16)) * 0x85EBCA6Bu;
        h = (h ^ (h >> 13)) * 0xC2B2AE35u;
        y[i] = (skip ? skip[i] : 0.f) + x[i] * (h >= (unsigned)threshold ? scale : 0.f);
    }
}

KERNEL rotate(const float* x, const float* cosines, const float* sines, float* y, float sign,
              Int half, Int width, Int count) {
    EACH_ELEMENT(i, count) {
        Int angle = i / width * half + i % half;
        float partner = i % (2 * half) < half ? -x[i + half] : x[i - half];
        y[i] = x[i] * cosines[angle] + partner * sign * sines[angle];
    }
}

// A scale of 0 means that the gradient was not finite.
KERNEL adamw(float* weights, const float* grads, float* mean, float* square, const float* scale,
             float keep, float step_size, float new1, float new2, float correction, float eps,
             Int count) {
    if (!(scale[0] > 0.f)) return;
    EACH_ELEMENT(i, count) {
        float g = grads[i] * scale[0];
        float m = mean[i] += new1 * (g - mean[i]);
        float s = square[i] += new2 * (g * g - square[i]);
        weights[i] = weights[i] * keep - step_size * m / (sqrtf(s * correction) + eps);
    }
}
