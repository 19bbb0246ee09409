// Row lookups: embeddings, and the gather and scatter of a convolution.

KERNEL gather_rows(const float* x, const Int* index, float* y, Int width, Int count) {
    EACH_ELEMENT(i, count) {
        Int row = index[i / width];
        y[i] = row < 0 ? 0.f : x[row * width + i % width];
    }
}

// Row targets[t] of dx collects rows order[bounds[t]] to order[bounds[t + 1] - 1] of dy.
// One thread makes each sum, so an embedding's gradient is the same every time.
KERNEL collect_rows(const float* dy, const Int* order, const Int* bounds, const Int* targets,
                    float* dx, Int width, Int count) {
    EACH_ELEMENT(i, count) {
        Int t = i / width, j = i % width;
        float sum = 0.f;
        for (Int k = bounds[t]; k < bounds[t + 1]; k++) sum += dy[order[k] * width + j];
        dx[targets[t] * width + j] += sum;
    }
}
