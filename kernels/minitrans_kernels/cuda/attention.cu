// Packed attention in linear memory. A warp owns one head of one token, and its lanes take the
// tokens on the other side, 32 at a time. Weights are computed again wherever they are needed.
//
// Each row of `spans` is (a token's own row, its first partner's row, its number of partners).

struct Span { Int own, first, count; };

// Of one query's softmax: the top score, the sum of powers, and <dweights, weights>.
struct Softmax { float top, total, mean; };

__device__ inline float dot(const float* a, const float* b, Int width) {
    float sum = 0.f;
    for (Int j = 0; j < width; j++) sum += a[j] * b[j];
    return sum;
}

// `dy` may be null.
KERNEL attention_softmax(const float* q, const float* k, const float* v, const float* dy,
                         const Span* spans, Softmax* softmaxes, float scale, Int heads, Int width,
                         Int cells) {
    EACH_ROW(cell, cells) {
        Span span = spans[cell / heads];
        float top = NEVER, total = 0.f, mean = 0.f;
        EACH_COLUMN(n, span.count) {
            Int key = (span.first + n) * heads + cell % heads;
            float score = scale * dot(q + cell * width, k + key * width, width);
            float dweight = dy ? dot(dy + cell * width, v + key * width, width) : 0.f;
            float higher = fmaxf(top, score);
            float old = expf(top - higher), power = expf(score - higher);
            top = higher, total = total * old + power, mean = mean * old + power * dweight;
        }
        float highest = warp_max(top), rescale = LANE < span.count ? expf(top - highest) : 0.f;
        total = warp_sum(total * rescale), mean = warp_sum(mean * rescale);
        if (LANE == 0) softmaxes[cell] = {highest, total, span.count ? mean / total : 0.f};
    }
}

// out = the sum over a token's partners of a coefficient times the partner's row of `rows`.
//
//                      by query    by key
//   weight             y from v    dv from dy
//   score's gradient   dq from k   dk from q
KERNEL attention_sum(const float* q, const float* k, const float* v, const float* dy,
                     const Span* spans, const Softmax* softmaxes, const float* rows, float* out,
                     Int by_key, Int of_scores, float scale, Int heads, Int width, Int cells) {
    EACH_ROW(cell, cells) {
        Span span = spans[cell / heads];
        Int head = cell % heads, own = span.own * heads + head;
        EACH_COLUMN(j, width) out[cell * width + j] = 0.f;
        for (Int done = 0; done < span.count; done += 32) {
            Int batch = span.count - done < 32 ? span.count - done : 32;
            float coefficient = 0.f;
            if (LANE < batch) {
                Int partner = (span.first + done + LANE) * heads + head;
                Int query = by_key ? partner : own, key = by_key ? own : partner;
                Softmax s = softmaxes[query];
                float score = scale * dot(q + query * width, k + key * width, width);
                coefficient = expf(score - s.top) / s.total;
                if (of_scores)
                    coefficient *= scale * (dot(dy + query * width, v + key * width, width) - s.mean);
            }
            for (Int j = LANE; j - LANE < width; j += 32) {  // every lane joins every shuffle
                float sum = 0.f;
                for (int n = 0; n < batch; n++) {
                    float c = __shfl_sync(~0u, coefficient, n);
                    if (j < width) sum += c * rows[((span.first + done + n) * heads + head) * width + j];
                }
                if (j < width) out[cell * width + j] += sum;
            }
        }
    }
}
