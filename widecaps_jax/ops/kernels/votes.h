// Capsule arithmetic: a matrix of its own for every child, and sums of unit vectors.
#pragma once

#include <cmath>

#include "affine.h"
#include "product.h"

constexpr int kRowBlock = 32;  // Keeps offsets small, and a block's rows in cache.

// y[n, g, :] = x[n, g, :] w[g]
inline ffi::Error GroupedProduct(ffi::ThreadPool pool, Input x, Input w, Output y) {
  const int64_t count = x.dimensions()[0], groups = x.dimensions()[1];
  const int inputs = w.dimensions()[1], outputs = w.dimensions()[2];
  const Offsets rows = Multiples(kRowBlock, groups * inputs), depth = Multiples(inputs, 1);
  const Offsets out = Multiples(kRowBlock, groups * outputs);
  float* result = Fresh(y);
  // A task takes neighbouring groups through a few rows at a time, so that memory streams.
  const int64_t share = std::clamp<int64_t>(groups / 4, 1, 8), size = PackedSize(inputs, outputs);
  ParallelFor(pool, CeilDiv(groups, share), [&](int64_t task) {
    static thread_local Scratch scratch;
    float* packed = scratch.Get(share * size);
    const int64_t first = task * share, last = std::min(first + share, groups);
    for (int64_t g = first; g < last; ++g) {
      Pack(w.typed_data() + g * inputs * outputs, inputs, outputs,
           [=](int k) { return k * outputs; }, packed + (g - first) * size);
    }
    for (int64_t n = 0; n < count; n += 2 * kRows) {
      for (int64_t g = first; g < last; ++g) {
        Product{x.typed_data() + (n * groups + g) * inputs, rows.data(),
                int(std::min<int64_t>(2 * kRows, count - n)), depth.data(), inputs,
                packed + (g - first) * size, outputs, result + (n * groups + g) * outputs,
                out.data()}.Run();
      }
    }
  });
  return ffi::Error::Success();
}

// dw[g] = sum over n of outer(x[n, g, :], dy[n, g, :])
inline ffi::Error GroupedOuter(ffi::ThreadPool pool, Input x, Input dy, Output dw) {
  const int64_t count = x.dimensions()[0], groups = x.dimensions()[1];
  const int inputs = x.dimensions()[2], outputs = dy.dimensions()[2];
  const Offsets rows = Multiples(inputs, 1), depth = Multiples(kRowBlock, groups * inputs);
  const Offsets out = Multiples(inputs, outputs);
  ParallelFor(pool, groups, [&](int64_t g) {
    static thread_local Scratch scratch;
    float* packed = scratch.Get(PackedSize(kRowBlock, outputs));
    for (int64_t n = 0; n < count; n += kRowBlock) {
      const int block = std::min<int64_t>(kRowBlock, count - n);
      Pack(dy.typed_data() + (n * groups + g) * outputs, block, outputs,
           [=](int k) { return k * groups * outputs; }, packed);
      Product{x.typed_data() + (n * groups + g) * inputs, rows.data(), inputs, depth.data(), block,
              packed, outputs, dw->typed_data() + g * inputs * outputs, out.data(), n > 0}.Run();
    }
  });
  return ffi::Error::Success();
}

inline float Total(float x) { return x; }

// The sum of the lanes.
inline float Total(Vec wide) {
  typedef float Quad __attribute__((vector_size(16)));
  Quad quad = -Quad{};
#pragma GCC unroll 4
  for (int i = 0; i < kLanes; i += 4) quad += Quad{wide[i], wide[i + 1], wide[i + 2], wide[i + 3]};
  quad += Quad{quad[2], quad[3], quad[0], quad[1]};
  return quad[0] + quad[1];
}

// The sum of term(zero, d) over a capsule's numbers.
template <class Term>
inline float SumOver(int dim, Term term) {
  Vec wide{};
  float sum = 0;
  int d = 0;
  for (; d + kLanes <= dim; d += kLanes) wide += term(Vec{}, d);
  for (; d < dim; ++d) sum += term(0.0f, d);
  return sum + Total(wide);
}

// Calls body(vote's offset, its parent's offset, 1 / its length) for v[n, children, parents, dim].
template <class Body>
inline void ForVotes(const Input& votes, int64_t n, float epsilon, Body body) {
  const int64_t children = votes.dimensions()[1], parents = votes.dimensions()[2];
  const int dim = votes.dimensions()[3];
  const float* v = votes.typed_data();
  for (int64_t i = 0, at = n * children * parents * dim; i < children; ++i) {
    for (int64_t j = 0; j < parents; ++j, at += dim) {
      const float squared = SumOver(dim, [=](auto zero, int d) {
        const auto value = Load<decltype(zero)>(v + at + d);
        return value * value;
      });
      body(at, (n * parents + j) * dim, 1 / std::sqrt(squared + epsilon));
    }
  }
}

// The sums over children of u and of u * u, for u = v / |v|.
inline ffi::Error UnitSums(ffi::ThreadPool pool, Input votes, float epsilon, Output sums_out,
                           Output squares_out) {
  const int dim = votes.dimensions()[3], width = votes.dimensions()[2] * dim;
  const float* v = votes.typed_data();
  float *sums = sums_out->typed_data(), *squares = squares_out->typed_data();
  ParallelFor(pool, votes.dimensions()[0], [&](int64_t n) {
    for (float* out : {sums, squares}) std::fill_n(out + n * width, width, 0.0f);
    ForVotes(votes, n, epsilon, [=](int64_t at, int64_t parent, float inverse) {
      ForChannels(dim, [=](auto zero, int d) {
        const auto u = Load<decltype(zero)>(v + at + d) * inverse;
        Add(sums + parent + d, u);
        Add(squares + parent + d, u * u);
      });
    });
  });
  return ffi::Error::Success();
}

inline ffi::Error UnitSumsGradient(ffi::ThreadPool pool, Input votes, Input dsums_in,
                                   Input dsquares_in, float epsilon, Output dvotes) {
  const int dim = votes.dimensions()[3];
  const float *v = votes.typed_data(), *dsums = dsums_in.typed_data();
  const float* dsquares = dsquares_in.typed_data();
  float* dv = Fresh(dvotes);
  ParallelFor(pool, votes.dimensions()[0], [&](int64_t n) {
    ForVotes(votes, n, epsilon, [=](int64_t at, int64_t parent, float inverse) {
      const auto u = [=](auto zero, int d) { return Load<decltype(zero)>(v + at + d) * inverse; };
      const auto du = [=](auto zero, int d) {
        using T = decltype(zero);
        return Load<T>(dsums + parent + d) + 2.0f * u(zero, d) * Load<T>(dsquares + parent + d);
      };
      const float along = SumOver(dim, [=](auto zero, int d) { return u(zero, d) * du(zero, d); });
      ForChannels(dim, [=](auto zero, int d) {
        Store(dv + at + d, (du(zero, d) - u(zero, d) * along) * inverse);
      });
    });
  });
  return ffi::Error::Success();
}
