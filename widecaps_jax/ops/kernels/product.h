// One matrix product serves a convolution and both of its gradients:
//
//   c[out[m] + n] = sum over k of a[rows[m] + depth[k]] * b[k][n]
//
// The left operand is read in place through two tables of offsets, so patches are never copied.
#pragma once

#include "runtime.h"
#include "simd.h"

using Offsets = std::vector<int32_t>;
constexpr int kPanel = 2 * kLanes;

inline Offsets Multiples(int count, int step) {
  Offsets table(count);
  for (int i = 0; i < count; ++i) table[i] = i * step;
  return table;
}

inline size_t PackedSize(int depth, int columns) {
  return size_t(depth) * CeilDiv(columns, kPanel) * kPanel;
}

// Lays b out as panels of kPanel columns, padded with zeros. Row k starts at b[row_start(k)].
template <class RowStart>
void Pack(const float* b, int depth, int columns, RowStart row_start, float* packed) {
  for (int n = 0; n < columns; n += kPanel) {
    const int width = std::min(kPanel, columns - n);
    for (int k = 0; k < depth; ++k, packed += kPanel) {
      const float* row = b + row_start(k) + n;
      if (width == kPanel) {
        std::memcpy(packed, row, 4 * kPanel);
      } else {
        std::memset(packed, 0, 4 * kPanel);
        if (width == kLanes) Store(packed, Load<Vec>(row));
        else std::memcpy(packed, row, 4 * width);
      }
    }
  }
}

// Memory that the next piece of work needs. Products ask for it bit by bit between their
// multiplications, so that waiting for memory and computing overlap.
class Lookahead {
 public:
  struct Range {
    const float* begin;  // Null for none.
    int64_t size;
  };

  // Spreads the ranges over `multiplications`. Too much for the cache is not asked for.
  Lookahead(std::initializer_list<Range> ranges, int64_t multiplications) {
    int64_t total = 0;
    for (const Range& range : ranges) {
      if (range.begin && range.size) ranges_[count_++] = range, total += range.size;
    }
    if (total > (1 << 20)) count_ = 0;
    step_ = std::clamp<int64_t>(CeilDiv(total * kRows * kPanel, multiplications), 1, kLine);
  }

  // Where to start, and the step for each of `turns`.
  std::pair<const float*, int> Take(int turns, const float* otherwise) {
    if (!count_) return {otherwise, 0};
    Range& range = ranges_[count_ - 1];
    const float* begin = range.begin;
    range.begin += turns * step_;
    if ((range.size -= turns * step_) <= 0) --count_;
    return {begin, step_};
  }

 private:
  Range ranges_[4];
  int count_ = 0, step_;
};

struct Product {
  const float* a;
  const int32_t* rows;
  int row_count;
  const int32_t* depth;
  int depth_count;
  const float* packed_b;
  int columns;
  float* c;
  const int32_t* out;
  bool accumulate = false;      // Add to c instead of replacing it.
  const float* bias = nullptr;  // Packed like one row of b.
  bool relu = false;

  void Run(Lookahead* lookahead = nullptr) const {
    constexpr int kBlock = 4 * kRows;  // Rows that share a panel while it is in the first cache.
    for (int block = 0; block < row_count; block += kBlock) {
      for (int n = 0; n < columns; n += kPanel) {
        for (int m = block; m < std::min(block + kBlock, row_count); m += kRows) {
          const auto [ahead, step] = lookahead ? lookahead->Take(depth_count, a) : std::pair{a, 0};
          if (columns - n > kLanes) Tile<2>(m, n, ahead, step);
          else Tile<1>(m, n, ahead, step);
        }
      }
    }
  }

 private:
  template <int kVectors>
  __attribute__((noinline)) void Tile(int m, int n, const float* ahead, int64_t step) const {
    const int height = std::min(kRows, row_count - m);
    const float* row[kRows];
    Vec sum[kRows][kVectors];
#pragma GCC unroll 12
    for (int i = 0; i < kRows; ++i) {
      const int r = m + std::min(i, height - 1);
      row[i] = a + rows[r];
      for (int v = 0; v < kVectors; ++v) {
        sum[i][v] = bias ? Load<Vec>(bias + n + v * kLanes) : Vec{};
        __builtin_prefetch(c + out[r] + n + v * kLanes, 1);
      }
    }
    const float* b = packed_b + size_t(n) * depth_count;
    for (const int32_t *k = depth, *end = depth + depth_count; k < end; ++k, b += kPanel) {
      const int64_t offset = *k;
      __builtin_prefetch(ahead, 0, 2);
      ahead += step;
#pragma GCC unroll 12
      for (int i = 0; i < kRows; ++i) {
        for (int v = 0; v < kVectors; ++v) sum[i][v] += row[i][offset] * Load<Vec>(b + v * kLanes);
      }
    }
    const int width = std::min(kVectors * kLanes, columns - n);
    if (height == kRows && width == kVectors * kLanes) {
      const bool add = accumulate, clamp = relu;
#pragma GCC unroll 12
      for (int i = 0; i < kRows; ++i) {
        float* to = c + out[m + i] + n;
        for (int v = 0; v < kVectors; ++v, to += kLanes) {
          const Vec value = add ? sum[i][v] + Load<Vec>(to) : sum[i][v];
          Store(to, clamp ? Relu(value) : value);
        }
      }
      return;
    }
    float edge[kRows][kPanel];
#pragma GCC unroll 12
    for (int i = 0; i < kRows; ++i) {
      for (int v = 0; v < kVectors; ++v) Store(edge[i] + v * kLanes, sum[i][v]);
    }
    StoreEdge(edge, m, n, height, width);
  }

  __attribute__((noinline)) void StoreEdge(float (*edge)[kPanel], int m, int n, int height,
                                           int width) const {
    for (int i = 0; i < height; ++i) {
      float* to = c + out[m + i] + n;
      for (int j = 0; j < width; ++j) {
        const float value = accumulate ? edge[i][j] + to[j] : edge[i][j];
        to[j] = relu ? Relu(value) : value;
      }
    }
  }
};
