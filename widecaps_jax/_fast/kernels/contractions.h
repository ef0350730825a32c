// The two sums that iterative routing repeats, over v[n, children, parents, dim]. With a
// centre[n, parents, dim] that is not empty, (v - centre)^2 takes the place of v.
#pragma once

#include "pairs.h"
#include "runtime.h"
#include "simd.h"

template <class T>
inline T Term(const float* vote, const float* centre, int64_t at) {
  if (!centre) return Load<T>(vote);
  const T difference = Load<T>(vote) - Load<T>(centre + at);
  return difference * difference;
}

// sums[n, j, :] = sum over i of w[n, i, j] v[n, i, j, :]
inline ffi::Error WeightedSum(ffi::ThreadPool pool, Input weights, Input votes, Input centre_in,
                              Output sums_out) {
  const int dim = votes.dimensions()[3], width = votes.dimensions()[2] * dim;
  const float *w = weights.typed_data(), *v = votes.typed_data(), *centre = DataOrNull(centre_in);
  float* sums = sums_out->typed_data();
  ForVoteRows(pool, votes, [&](int64_t n) {
    std::fill_n(sums + n * width, width, 0.0f);
    ForPairs(votes, n, [=](int64_t pair, int64_t parent) {
      ForChannels(dim, [=](auto zero, int d) {
        Add(sums + parent + d, w[pair] * Term<decltype(zero)>(v + pair * dim + d, centre, parent + d));
      });
    });
  });
  return ffi::Error::Success();
}

// dots[n, i, j] = v[n, i, j, :] . p[n, j, :]
inline ffi::Error Agreement(ffi::ThreadPool pool, Input poses, Input votes, Input centre_in,
                            Output dots_out) {
  const int dim = votes.dimensions()[3];
  const float *p = poses.typed_data(), *v = votes.typed_data(), *centre = DataOrNull(centre_in);
  float* dots = Fresh(dots_out);
  ForVoteRows(pool, votes, [&](int64_t n) {
    ForPairs(votes, n, [=](int64_t pair, int64_t parent) {
      dots[pair] = SumOver(dim, [=](auto zero, int d) {
        using T = decltype(zero);
        return Load<T>(p + parent + d) * Term<T>(v + pair * dim + d, centre, parent + d);
      });
    });
  });
  return ffi::Error::Success();
}
