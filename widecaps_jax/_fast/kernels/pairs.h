// The loop over the child-parent pairs of votes[n, children, parents, dim].
#pragma once

#include "runtime.h"
#include "simd.h"

// Calls body(index among all votes, its parent's offset) for the votes of image n.
template <class Body>
inline void ForPairs(const Input& votes, int64_t n, Body body) {
  const int64_t children = votes.dimensions()[1], parents = votes.dimensions()[2];
  const int64_t dim = votes.dimensions()[3];
  const float* ahead = votes.typed_data() + 64 * kLine;
  for (int64_t i = 0, pair = n * children * parents; i < children; ++i) {
    for (int64_t j = 0; j < parents; ++j, ++pair) {
      __builtin_prefetch(ahead + pair * dim);
      body(pair, (n * parents + j) * dim);
    }
  }
}

// Calls body(n) for every n. A pixel's few votes are too little work for a task of their own.
template <class Body>
inline void ForVoteRows(ffi::ThreadPool& pool, const Input& votes, Body body) {
  const int64_t rows = votes.dimensions()[0];
  ParallelRows(pool, rows, CeilDiv(32768 * rows + 1, votes.element_count() + 1), body);
}
