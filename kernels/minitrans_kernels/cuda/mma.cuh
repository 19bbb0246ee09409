// Tensor-core products, for attention.cu and product.cu. They need compute capability 8.0.

#define G (int(threadIdx.x) % 32 / 4)
#define T (int(threadIdx.x) % 4)

__device__ inline float tf32(float x) { return __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1fffu); }

// c += a b. a is (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4)
// of a 16 x 8 matrix, and b is (t, g), (t + 4, g) of an 8 x 8 one.
__device__ inline void mma(float (&c)[4], float a0, float a1, float a2, float a3, float b0, float b1) {
#define BITS(x) "r"(__float_as_uint(x))
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : BITS(a0), BITS(a1), BITS(a2), BITS(a3), BITS(b0), BITS(b1));
}

// With EXACT, each number is a TF32 plus a remainder, and three products give float32's accuracy.
__device__ inline void product(float (&c)[4], float a0, float a1, float a2, float a3, float b0, float b1) {
    float h0 = tf32(a0), h1 = tf32(a1), h2 = tf32(a2), h3 = tf32(a3), k0 = tf32(b0), k1 = tf32(b1);
    if (EXACT) {
        mma(c, a0 - h0, a1 - h1, a2 - h2, a3 - h3, k0, k1);
        mma(c, h0, h1, h2, h3, b0 - k0, b1 - k1);
    }
    mma(c, h0, h1, h2, h3, k0, k1);
}
