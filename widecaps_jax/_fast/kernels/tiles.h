// Convolutions of 4x4 images, a tile of kTile images at a time. A tile is stored as
// [channels, pixels, kTile], so the images fill the vector lanes, and it stays in the first cache.
#pragma once

#include <algorithm>
#include <utility>

#include "simd.h"

#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

constexpr int kTile = 16, kParts = kTile / kLanes;
constexpr int kSide = 4, kPixels = kSide * kSide, kPlane = kPixels * kTile;  // The last is a channel's size.

// Loads once. GCC would rather load anew for every product, and run out of loads first.
INLINE Vec Held(const float* p) {
  Vec value = Load<Vec>(p);
#ifdef __AVX__
  asm("" : "+v"(value));
#endif
  return value;
}

// Calls body(count, first) across `size`, in blocks of kBlock and then of one.
template <int kBlock, class Body>
INLINE void ForBlocks(int size, Body body) {
  int first = 0;
  for (; first + kBlock <= size; first += kBlock) body(std::integral_constant<int, kBlock>{}, first);
  for (; first < size; ++first) body(std::integral_constant<int, 1>{}, first);
}

// Weights whose rows and columns lie these many floats apart.
struct Matrix {
  const float* data;
  int inputs, outputs, input_step, output_step;

  Matrix(const float* data, int inputs, int outputs)
      : data(data), inputs(inputs), outputs(outputs), input_step(outputs), output_step(1) {}

  Matrix Transposed() const {
    Matrix other = *this;
    std::swap(other.inputs, other.outputs);
    std::swap(other.input_step, other.output_step);
    return other;
  }
};

// One pixel of kCount output channels, in registers.
template <int kCount>
struct Pixel {
  Vec sum[kCount][kParts];

  INLINE explicit Pixel(const float* bias) {
    UNROLLED for (int o = 0; o < kCount; ++o) {
      UNROLLED for (int part = 0; part < kParts; ++part) sum[o][part] = (bias ? bias[o] : 0) - Vec{};
    }
  }

  INLINE void Take(const float* x, const float* w, const Matrix& m) {
#pragma GCC unroll 4
    for (int i = 0; i < m.inputs; ++i, x += kPlane, w += m.input_step) {
      UNROLLED for (int part = 0; part < kParts; ++part) {
        const Vec value = Held(x + part * kLanes);
        UNROLLED for (int o = 0; o < kCount; ++o) sum[o][part] += value * w[o * m.output_step];
      }
    }
  }

  template <class Finish>
  INLINE void Give(int at, Finish finish) const {
    UNROLLED for (int o = 0; o < kCount; ++o) {
      UNROLLED for (int part = 0; part < kParts; ++part) finish(at + o * kPlane + part * kLanes, sum[o][part]);
    }
  }
};

// A 1x1 convolution. Calls finish(place in the output tile, value).
template <class Finish>
INLINE void Pointwise(const float* x, const Matrix m, const float* bias, Finish finish) {
  ForBlocks<4>(m.outputs, [=](auto count, int o) {
    for (int at = 0; at < kPlane; at += kTile) {
      Pixel<count> pixel(bias ? bias + o : nullptr);
      pixel.Take(x + at, m.data + o * m.output_step, m);
      pixel.Give(o * kPlane + at, finish);
    }
  });
}

// A zero-padded 3x3 convolution, whose taps' matrices follow m's. A direction of -1 flips them.
template <class Finish>
INLINE void ThreeByThree(const float* x, const Matrix m, int direction, Finish finish) {
  const int tap = direction * m.inputs * m.outputs;
  ForBlocks<4>(m.outputs, [=](auto count, int o) {
    const float* centre = m.data + 4 * m.inputs * m.outputs + o * m.output_step;
    for (int row = 0; row < kSide; ++row) {
      for (int column = 0; column < kSide; ++column) {
        Pixel<count> pixel(nullptr);
        for (int r = std::max(row - 1, 0); r < std::min(row + 2, kSide); ++r) {
          for (int c = std::max(column - 1, 0); c < std::min(column + 2, kSide); ++c) {
            pixel.Take(x + (r * kSide + c) * kTile, centre + ((r - row) * 3 + c - column) * tap, m);
          }
        }
        pixel.Give(o * kPlane + (row * kSide + column) * kTile, finish);
      }
    }
  });
}

// Which pixels a sum runs over: `count` runs of `length` floats, `step` apart.
struct Runs {
  int length, count = 1, step = 0;
};

// out[i, o] += the sum of x[i] y[o]. The sums stay vectors, for the caller to total at its end.
INLINE void AddProducts(const float* x, int inputs, const float* y, int outputs, Runs runs, Vec* out) {
  ForBlocks<4>(inputs, [=](auto rows, int i) {
    const auto block = [=](auto columns, int o) {
      constexpr int kHigh = decltype(rows)::value, kWide = decltype(columns)::value;
      Vec sum[kHigh * kWide];
      UNROLLED for (int k = 0; k < kHigh * kWide; ++k) sum[k] = out[(i + k / kWide) * outputs + o + k % kWide];
      for (int run = 0; run < runs.count; ++run) {
        const float *left = x + i * kPlane + run * runs.step, *right = y + o * kPlane + run * runs.step;
        for (const float* end = left + runs.length; left < end; left += kLanes, right += kLanes) {
          Vec held[kWide];
          UNROLLED for (int b = 0; b < kWide; ++b) held[b] = Held(right + b * kPlane);
          UNROLLED for (int a = 0; a < kHigh; ++a) {
            const Vec value = Held(left + a * kPlane);
            UNROLLED for (int b = 0; b < kWide; ++b) sum[a * kWide + b] += value * held[b];
          }
        }
      }
      UNROLLED for (int k = 0; k < kHigh * kWide; ++k) out[(i + k / kWide) * outputs + o + k % kWide] = sum[k];
    };
    outputs % 3 ? ForBlocks<2>(outputs, block) : ForBlocks<3>(outputs, block);
  });
}

// The same for each tap of a 3x3 convolution from x to y: the gradient of its weights.
INLINE void AddTapProducts(const float* x, int inputs, const float* y, int outputs, Vec* out) {
  for (int r = -1; r < 2; ++r) {
    for (int c = -1; c < 2; ++c, out += inputs * outputs) {
      const int first = (std::max(-r, 0) * kSide + std::max(-c, 0)) * kTile;
      const Runs runs{(kSide - c * c) * kTile, kSide - r * r, kSide * kTile};
      AddProducts(x + first + (r * kSide + c) * kTile, inputs, y + first, outputs, runs, out);
    }
  }
}

// out[c] += the sum of x[c].
inline void AddSums(const float* x, int channels, Vec* out) {
  for (int c = 0; c < channels; ++c) {
    Vec sum[kParts] = {};
    for (int at = c * kPlane; at < (c + 1) * kPlane; at += kTile) {
      UNROLLED for (int part = 0; part < kParts; ++part) sum[part] += Load<Vec>(x + at + part * kLanes);
    }
    UNROLLED for (int part = 0; part < kParts; ++part) out[c] += sum[part];
  }
}

// The lanes of a and of b in turn, from lane kFirst on.
template <int kFirst, class V, int... kLane>
INLINE V Interleaved(V a, V b, std::integer_sequence<int, kLane...>) {
  return V{(kLane % 2 ? b : a)[kFirst + kLane / 2]...};
}

// Transposes a square whose rows are vectors V. A perfect shuffle for each bit of its side does that.
template <class V>
INLINE void TransposeSquare(const float* from, int64_t from_step, float* to, int64_t to_step) {
  constexpr int kSize = sizeof(V) / sizeof(float), kHalf = kSize / 2;
  constexpr auto lanes = std::make_integer_sequence<int, kSize>{};
  V rows[kSize], next[kSize];
  UNROLLED for (int i = 0; i < kSize; ++i) rows[i] = Load<V>(from + i * from_step);
  UNROLLED for (int round = 0; round < __builtin_ctz(kSize); ++round) {
    UNROLLED for (int i = 0; i < kHalf; ++i) {
      next[2 * i] = Interleaved<0>(rows[i], rows[kHalf + i], lanes);
      next[2 * i + 1] = Interleaved<kHalf>(rows[i], rows[kHalf + i], lanes);
    }
    UNROLLED for (int i = 0; i < kSize; ++i) rows[i] = next[i];
  }
  UNROLLED for (int i = 0; i < kSize; ++i) Store(to + i * to_step, rows[i]);
}

// to[c, r] = from[r, c], for rows that lie these many floats apart.
inline void Transpose(const float* from, int64_t from_step, int rows, int columns, float* to, int64_t to_step) {
  typedef float Quad __attribute__((vector_size(16)));
  if constexpr (kLanes == kTile) {  // Whole cache lines, each touched once.
    if (rows == kLanes && columns == kLanes) return TransposeSquare<Vec>(from, from_step, to, to_step);
  }
  ForBlocks<4>(rows, [=](auto high, int r) {
    ForBlocks<4>(columns, [=](auto wide, int c) {
      constexpr int kHigh = decltype(high)::value, kWide = decltype(wide)::value;
      const float* in = from + r * from_step + c;
      float* out = to + c * to_step + r;
      if constexpr (kHigh * kWide == 16) return TransposeSquare<Quad>(in, from_step, out, to_step);
      UNROLLED for (int i = 0; i < kHigh * kWide; ++i) out[i % kWide * to_step + i / kWide] = in[i / kWide * from_step + i % kWide];
    });
  });
}

// In place, within 3e-7 of 1 / (1 + exp(-x)), and NaN for NaN. Several vectors go step by step
// together, since each step waits for the one before.
inline void Sigmoid(float* x, int channels) {
  typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
  constexpr int kTogether = 4;
  constexpr float kRound = 12582912.f + 127;  // A sum with it ends in a rounded, biased exponent.
  constexpr float kPowerOfTwo[] = {1.32764672e-3f, 9.67554133e-3f, 5.55071333e-2f, 2.40221197e-1f, 6.93146967e-1f, 1.00000007f};
  const Vec most = 100 - Vec{};
  for (const float* end = x + channels * kPlane; x < end; x += kTogether * kLanes) {
    Vec whole[kTogether], fraction[kTogether], power[kTogether];
    UNROLLED for (int k = 0; k < kTogether; ++k) {
      Vec t = Load<Vec>(x + k * kLanes) * -1.44269504f;
      t = most < t ? most : t;
      t = -most > t ? -most : t;
      whole[k] = t + kRound, fraction[k] = t - (whole[k] - kRound), power[k] = kPowerOfTwo[0] - Vec{};
    }
    UNROLLED for (int term = 1; term < 6; ++term) {
      UNROLLED for (int k = 0; k < kTogether; ++k) power[k] = power[k] * fraction[k] + kPowerOfTwo[term];
    }
    UNROLLED for (int k = 0; k < kTogether; ++k) Store(x + k * kLanes, 1 / (1 + power[k] * (Vec)((Bits)whole[k] << 23)));
  }
}
