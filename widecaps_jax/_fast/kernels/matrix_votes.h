// Votes of 4x4 poses, x[rows, children, 16], whose norm is folded into w[children, parents, 5, 16]:
//
//   votes[n, i, j] = w[i, j, 4] + sum over k < 4 of rolled(x[n, i], k) * w[i, j, k]
//
// Rolling each row of the pose by k makes a matrix product of elementwise ones.
#pragma once

#include "runtime.h"
#include "simd.h"

constexpr int kPose = 16, kTerms = 5 * kPose;

template <int kBy>
inline Vec Rolled(Vec x) {
  Vec y = x;
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes; ++lane) y[lane] = x[lane / 4 * 4 + (lane + kBy) % 4];
  return y;
}

// Calls body(share, offsets of a pose, its votes and its weights). A task takes a few children,
// whose weights stay in the cache, through one share of the rows.
template <class Body>
void ForChildren(ffi::ThreadPool& pool, const Input& x, int64_t parents, int64_t shares, Body body) {
  const int64_t rows = x.dimensions()[0], children = x.dimensions()[1];
  const int64_t few = std::max<int64_t>(128 / parents, 1), tasks = CeilDiv(children, few);
  ParallelFor(pool, shares * tasks, [=](int64_t task) {
    const int64_t share = task / tasks, first = task % tasks * few, last = std::min(first + few, children);
    for (int64_t n = share * rows / shares; n < (share + 1) * rows / shares; ++n) {
      for (int64_t i = first; i < last; ++i) {
        body(share, (n * children + i) * kPose, (n * children + i) * parents * kPose, i * parents * kTerms);
      }
    }
  });
}

inline ffi::Error MatrixVotes(ffi::ThreadPool pool, Input x_in, Input w_in, Output votes_out) {
  const int64_t parents = w_in.dimensions()[1], row = x_in.dimensions()[1] * kPose;
  const float *x = x_in.typed_data(), *weights = w_in.typed_data();
  float* votes = Fresh(votes_out);
  ForChildren(pool, x_in, parents, CeilDiv(x_in.dimensions()[0], 128), [=](int64_t, int64_t pose, int64_t vote, int64_t at) {
    __builtin_prefetch(x + pose + row, 0, 2);
#pragma GCC unroll 4
    for (int d = 0; d < kPose; d += kLanes) {
      const Vec p = Load<Vec>(x + pose + d), p1 = Rolled<1>(p), p2 = Rolled<2>(p), p3 = Rolled<3>(p);
      for (int64_t j = 0; j < parents; ++j) {
        const auto w = [=](int k) { return Load<Vec>(weights + at + j * kTerms + k * kPose + d); };
        if (!d) __builtin_prefetch(votes + vote + row * parents + j * kPose, 1, 2);
        Store(votes + vote + j * kPose + d, w(4) + p * w(0) + p1 * w(1) + p2 * w(2) + p3 * w(3));
      }
    }
  });
  return ffi::Error::Success();
}

// dw has a leading axis of shares. If w is empty, so is dx.
inline ffi::Error MatrixVotesGradient(ffi::ThreadPool pool, Input x_in, Input w_in, Input dvotes_in, Output dx_out,
                                      Output dw_out) {
  const int64_t shares = dw_out->dimensions()[0], parents = dw_out->dimensions()[2];
  const int64_t row = x_in.dimensions()[1] * kPose, size = dw_out->element_count() / shares;
  const float *x = x_in.typed_data(), *weights = DataOrNull(w_in), *dvotes = dvotes_in.typed_data();
  float *dx = Fresh(dx_out), *dw = dw_out->typed_data();
  std::fill_n(dw, shares * size, 0.0f);
  ForChildren(pool, x_in, parents, shares, [=](int64_t share, int64_t pose, int64_t vote, int64_t at) {
    __builtin_prefetch(x + pose + row, 0, 2);
#pragma GCC unroll 4
    for (int d = 0; d < kPose; d += kLanes) {
      const Vec own = Load<Vec>(x + pose + d), p[] = {own, Rolled<1>(own), Rolled<2>(own), Rolled<3>(own)};
      Vec dp[] = {Vec{}, Vec{}, Vec{}, Vec{}};
      for (int64_t j = 0; j < parents; ++j) {
        if (!d) __builtin_prefetch(dvotes + vote + row * parents + j * kPose, 0, 2);
        const Vec g = Load<Vec>(dvotes + vote + j * kPose + d);
        const int64_t term = at + j * kTerms + d;
#pragma GCC unroll 4
        for (int k = 0; k < 4; ++k) {
          Add(dw + share * size + term + k * kPose, g * p[k]);
          if (weights) dp[k] += g * Load<Vec>(weights + term + k * kPose);
        }
        Add(dw + share * size + term + 4 * kPose, g);
      }
      if (weights) Store(dx + pose + d, dp[0] + Rolled<3>(dp[1]) + Rolled<2>(dp[2]) + Rolled<1>(dp[3]));
    }
  });
  return ffi::Error::Success();
}
