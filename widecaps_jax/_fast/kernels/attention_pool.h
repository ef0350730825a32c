// The four stages of `attention_pool` and their gradients; attention_pool.py defines each plainly.
// x is [tiles, groups, channels, pixels, kTile] and y is [tiles, networks, kWidth, pixels, kTile].
// valid[tiles, kTile] is 0 for the images that fill up the last tile, which statistics leave out.
#pragma once

#include "runtime.h"
#include "tiles.h"

constexpr int kWidth = 4;
constexpr float kLeak = 0.01f, kLeastTotal = 1e-12f;

INLINE Vec Leaky(Vec x) {
  const Vec leaked = x * kLeak;
  return leaked > x ? leaked : x;
}

INLINE Vec LeakyGradient(Vec gradient, Vec output) { return output >= Vec{} ? gradient : gradient * kLeak; }

struct Sizes {
  int64_t tiles, groups, networks;
  int channels;

  Sizes(ffi::Span<const int64_t> x, ffi::Span<const int64_t> y)
      : tiles(x[0]), groups(x[1]), networks(y[1]), channels(x[2]) {}

  // As one group, so that a task reads its tiles from end to end.
  Sizes Together() const {
    Sizes other = *this;
    other.groups = 1;
    return other;
  }
};

// One network on one tile.
struct Place {
  int64_t tile, network, x, y;  // The last two are offsets.
  float* scratch;
  Vec* sums;
};

// Calls body(place) for each. `totals` is [shares, networks, sums]: a task takes one group through
// one share of the tiles, so that the order of additions does not depend on the threads.
template <class Body>
void ForPlaces(ffi::ThreadPool& pool, const Sizes& s, Output& totals, int planes, Body body) {
  const int64_t shares = totals->dimensions()[0], count = totals->dimensions()[2], each = s.networks / s.groups;
  ParallelFor(pool, shares * s.groups, [&](int64_t task) {
    static thread_local Scratch memory;
    const int64_t share = task / s.groups, group = task % s.groups;
    float* scratch = memory.Get(planes * kPlane + each * count * kLanes);
    Vec* sums = reinterpret_cast<Vec*>(scratch + planes * kPlane);
    std::memset(sums, 0, each * count * sizeof(Vec));
    for (int64_t tile = share * s.tiles / shares; tile < (share + 1) * s.tiles / shares; ++tile) {
      for (int64_t k = 0, network = group * each; k < each; ++k, ++network) {
        body(Place{tile, network, (tile * s.groups + group) * s.channels * kPlane,
                   (tile * s.networks + network) * kWidth * kPlane, scratch, sums + k * count});
      }
    }
    for (int64_t i = 0; i < each * count; ++i) totals->typed_data()[task * each * count + i] = Total(sums[i]);
  });
}

// Calls body(place in a channel, place among the tile's images) for each vector of a channel.
template <class Body>
INLINE void ForPlane(Body body) {
  for (int at = 0; at < kPlane; at += kTile) {
    UNROLLED for (int lane = 0; lane < kTile; lane += kLanes) body(at + lane, lane);
  }
}

inline void Prefetch(const float* x, int count) {
  for (int at = 0; at < count; at += kLine) __builtin_prefetch(x + at, 0, 2);
}

INLINE Matrix MatrixOf(const Input& w, int64_t network, int inputs, int outputs) {
  return {w.typed_data() + network * (w.element_count() / w.dimensions()[0]), inputs, outputs};
}

INLINE void FirstLayer(const float* x, Matrix w, const float* bias, float* h) {
  Pointwise(x, w, bias, [=](int at, Vec value) { Store(h + at, Leaky(value)); });
}

// Lays images[batch, channels, groups, pixels] out as x. The sums are those of x x^T and of x.
inline ffi::Error PoolTiles(ffi::ThreadPool pool, Input images, Output x_out, Output totals) {
  const Sizes s(x_out->dimensions(), x_out->dimensions());
  const int64_t batch = images.dimensions()[0], step = s.channels * s.groups * kPixels;
  float* result = Fresh(x_out);
  ForPlaces(pool, s.Together(), totals, 0, [&](const Place p) {
    const int count = std::min<int64_t>(kTile, batch - p.tile * kTile);
    const float* from = images.typed_data() + p.tile * kTile * step;
    float* x = result + (p.tile * s.groups + p.network) * s.channels * kPlane;
    if (count < kTile) std::fill_n(x, s.channels * kPlane, 0.0f);
    for (int c = 0; c < s.channels; ++c) {
      Prefetch(from + kTile * step + (p.network * s.channels + c) * kPlane, kPlane);
      Transpose(from + (c * s.groups + p.network) * kPixels, step, count, kPixels, x + c * kPlane, kTile);
    }
    AddProducts(x, s.channels, x, s.channels, {kPlane}, p.sums);
    AddSums(x, s.channels, p.sums + s.channels * s.channels);
  });
  return ffi::Error::Success();
}

// The images' gradient, from dx + x w + bias.
inline ffi::Error PoolTilesGradient(ffi::ThreadPool pool, Input x, Input dx_in, Input w, Input bias, Output dimages,
                                    Output none) {
  const Sizes s(x.dimensions(), x.dimensions());
  const int64_t batch = dimages->dimensions()[0], step = s.channels * s.groups * kPixels;
  float* result = Fresh(dimages);
  ForPlaces(pool, s.Together(), none, s.channels, [&](const Place p) {
    const int64_t start = (p.tile * s.groups + p.network) * s.channels * kPlane, next = s.channels * kPlane;
    const float *own = x.typed_data() + start, *dx = dx_in.typed_data() + start;
    float *sum = p.scratch, *to = result + p.tile * kTile * step;
    const float* later = to + kTile * step + p.network * next;
    Pointwise(own, MatrixOf(w, p.network, s.channels, s.channels), bias.typed_data() + p.network * s.channels,
              [=](int at, Vec value) {
                for (const float* soon : {own + next, dx + next, later}) __builtin_prefetch(soon + at, 0, 2);
                Store(sum + at, value + Load<Vec>(dx + at));
              });
    for (int c = 0; c < s.channels; ++c) {
      Transpose(sum + c * kPlane, kTile, kPixels, std::min<int64_t>(kTile, batch - p.tile * kTile),
                to + (c * s.groups + p.network) * kPixels, step);
    }
  });
  return ffi::Error::Success();
}

// The sums are those of y and of y^2.
inline ffi::Error PoolHidden(ffi::ThreadPool pool, Input x, Input first, Input bias, Input second, Input valid_in,
                             Output y_out, Output totals) {
  const Sizes s(x.dimensions(), y_out->dimensions());
  float* result = Fresh(y_out);
  ForPlaces(pool, s, totals, kWidth, [&](const Place p) {
    const float* valid = valid_in.typed_data() + p.tile * kTile;
    float *h = p.scratch, *y = result + p.y;
    FirstLayer(x.typed_data() + p.x, MatrixOf(first, p.network, s.channels, kWidth),
               bias.typed_data() + p.network * kWidth, h);
    ThreeByThree(h, MatrixOf(second, p.network, kWidth, kWidth), 1,
                 [=](int at, Vec value) {
                   __builtin_prefetch(y + kWidth * kPlane + at, 1, 2);
                   Store(y + at, value);
                 });
    for (int c = 0; c < kWidth; ++c, y += kPlane) {
      Vec sum[kParts] = {}, square[kParts] = {};
      ForPlane([&](int at, int lane) {
        const Vec value = Load<Vec>(y + at);
        sum[lane / kLanes] += value;
        square[lane / kLanes] += value * value;
      });
      UNROLLED for (int part = 0; part < kParts; ++part) {
        p.sums[c] += sum[part] * Load<Vec>(valid + part * kLanes);
        p.sums[kWidth + c] += square[part] * Load<Vec>(valid + part * kLanes);
      }
    }
  });
  return ffi::Error::Success();
}

// Adds to dx. The sums are the gradients of first, bias and second.
inline ffi::Error PoolHiddenGradient(ffi::ThreadPool pool, Input, Input x_in, Input first, Input bias, Input second,
                                     Input valid_in, Input y_in, Input dy_in, Input dsums_in, Output dx_out,
                                     Output totals) {
  const Sizes s(x_in.dimensions(), y_in.dimensions());
  ForPlaces(pool, s, totals, 3 * kWidth, [&](const Place p) {
    const float *x = x_in.typed_data() + p.x, *y = y_in.typed_data() + p.y, *given = dy_in.typed_data() + p.y;
    const float *valid = valid_in.typed_data() + p.tile * kTile, *dsums = dsums_in.typed_data() + p.network * 2 * kWidth;
    float *h = p.scratch, *dh = h + kWidth * kPlane, *dy = dh + kWidth * kPlane, *dx = dx_out->typed_data() + p.x;
    const Matrix w = MatrixOf(first, p.network, s.channels, kWidth);
    FirstLayer(x, w, bias.typed_data() + p.network * kWidth, h);
    for (int c = 0; c < kWidth; ++c) {
      const float shift = dsums[c], scale = 2 * dsums[kWidth + c];
      const int start = c * kPlane;
      ForPlane([=](int at, int lane) {
        const Vec own = shift + scale * Load<Vec>(y + start + at);
        Store(dy + start + at, Load<Vec>(given + start + at) + own * Load<Vec>(valid + lane));
      });
    }
    const int64_t next = kWidth * kPlane;
    ThreeByThree(dy, MatrixOf(second, p.network, kWidth, kWidth).Transposed(), -1, [=](int at, Vec value) {
      __builtin_prefetch(y + next + at, 0, 2);
      __builtin_prefetch(given + next + at, 0, 2);
      Store(dh + at, LeakyGradient(value, Load<Vec>(h + at)));
    });
    Pointwise(dh, w.Transposed(), nullptr, [=](int at, Vec value) { Add(dx + at, value); });
    AddProducts(dh, kWidth, x, s.channels, {kPlane}, p.sums);
    AddSums(dh, kWidth, p.sums + kWidth * s.channels);
    AddTapProducts(h, kWidth, dy, kWidth, p.sums + kWidth * (s.channels + 1));
  });
  return ffi::Error::Success();
}

// h = leaky(y * scale + shift), where `norm` holds the scales and then the shifts.
inline void Rectify(const float* y, const float* norm, const float* valid, float* h) {
  const int next = kWidth * kPlane;
  for (int c = 0; c < kWidth; ++c, y += kPlane, h += kPlane) {
    const float scale = norm[c], shift = norm[kWidth + c];
    ForPlane([=](int at, int lane) {
      if (!lane) __builtin_prefetch(y + next + at, 0, 2);
      Store(h + at, Leaky(Load<Vec>(y + at) * scale + shift) * Load<Vec>(valid + lane));
    });
  }
}

// From dh, the gradient before the leaky ReLU: adds those of the scales and shifts to `sums`, and
// calls finish(place, that of y).
template <class Finish>
INLINE void NormGradient(const float* y, const float* norm, const float* dh, Vec* sums, Finish finish) {
  for (int c = 0; c < kWidth; ++c) {
    Vec dscale[kParts] = {}, dshift[kParts] = {};
    const float scale = norm[c];
    const int start = c * kPlane;
    ForPlane([&](int at, int lane) {
      const Vec d = Load<Vec>(dh + start + at);
      dscale[lane / kLanes] += d * Load<Vec>(y + start + at);
      dshift[lane / kLanes] += d;
      finish(start + at, d * scale);
    });
    UNROLLED for (int part = 0; part < kParts; ++part) sums[c] += dscale[part], sums[kWidth + c] += dshift[part];
  }
}

// The sums are those of h h^T and of h.
inline ffi::Error PoolMoments(ffi::ThreadPool pool, Input y, Input norm, Input valid, Output totals) {
  ForPlaces(pool, Sizes(y.dimensions(), y.dimensions()).Together(), totals, kWidth, [&](const Place p) {
    float* h = p.scratch;
    Rectify(y.typed_data() + p.y, norm.typed_data() + p.network * 2 * kWidth, valid.typed_data() + p.tile * kTile, h);
    AddProducts(h, kWidth, h, kWidth, {kPlane}, p.sums);
    AddSums(h, kWidth, p.sums + kWidth * kWidth);
  });
  return ffi::Error::Success();
}

// Adds to dy, given that h's gradient is h w + bias. The sums are the gradient of norm.
inline ffi::Error PoolMomentsGradient(ffi::ThreadPool pool, Input, Input y_in, Input norm_in, Input valid_in, Input w,
                                      Input bias, Output dy_out, Output totals) {
  ForPlaces(pool, Sizes(y_in.dimensions(), y_in.dimensions()).Together(), totals, 2 * kWidth, [&](const Place p) {
    const float *y = y_in.typed_data() + p.y, *norm = norm_in.typed_data() + p.network * 2 * kWidth;
    const float* valid = valid_in.typed_data() + p.tile * kTile;
    float *h = p.scratch, *dh = h + kWidth * kPlane, *dy = dy_out->typed_data() + p.y;
    Rectify(y, norm, valid, h);
    const int next = kWidth * kPlane;
    Pointwise(h, MatrixOf(w, p.network, kWidth, kWidth), bias.typed_data() + p.network * kWidth,
              [=](int at, Vec value) {
                __builtin_prefetch(dy + next + at, 1, 2);
                Store(dh + at, LeakyGradient(value, Load<Vec>(h + at)) * Load<Vec>(valid + at % kTile));
              });
    NormGradient(y, norm, dh, p.sums, [=](int at, Vec d) { Add(dy + at, d); });
  });
  return ffi::Error::Success();
}

// Between a tile's [count, kTile] and an array [images, networks, count].
struct Rows {
  int64_t start, step;
  int count, images;

  Rows(ffi::Span<const int64_t> shape, const Place& p)
      : start((p.tile * kTile * shape[1] + p.network) * shape[2]), step(shape[1] * shape[2]), count(shape[2]),
        images(std::min<int64_t>(kTile, shape[0] - p.tile * kTile)) {}
};

// Asks for the next network's rows, which lie too far apart for the processor to foresee.
template <class Buffer>
INLINE void PrefetchNext(const Buffer& rows, const Place& p) {
  const Rows r(rows.dimensions(), p);
  for (int image = 0; image < r.images; ++image) Prefetch(rows.typed_data() + r.start + image * r.step + r.count, r.count);
}

inline void Write(const float* tile, const Place& p, Output& out) {
  const Rows r(out->dimensions(), p);
  Transpose(tile, kTile, r.count, r.images, out->typed_data() + r.start, r.step);
}

inline void Read(const Input& in, const Place& p, float* tile) {
  const Rows r(in.dimensions(), p);
  if (r.images < kTile) std::fill_n(tile, r.count * kTile, 0.0f);
  Transpose(in.typed_data() + r.start, r.step, r.images, r.count, tile, kTile);
}

// Makes h and the attention a, and of each pixel the total of a and the a-weighted mean of x.
INLINE void Attend(const Sizes& s, const float* x, const float* y, const float* norm, const float* valid, Matrix w,
                   const float* bias, float* h, float* a, float* mean, float* total) {
  const int channels = s.channels;
  Rectify(y, norm, valid, h);
  Pointwise(h, w, bias, [=](int at, Vec value) { Store(a + at, value); });
  Sigmoid(a, channels);
  for (int at = 0; at < kPlane; at += kTile) {
    Vec weighted[kParts] = {}, sum[kParts] = {};
    for (int i = at; i < channels * kPlane; i += kPlane) {
      UNROLLED for (int part = 0; part < kParts; ++part) {
        const Vec value = Load<Vec>(a + i + part * kLanes);
        sum[part] += value;
        weighted[part] += value * Load<Vec>(x + i + part * kLanes);
      }
    }
    UNROLLED for (int part = 0; part < kParts; ++part) {
      Store(total + at + part * kLanes, sum[part] + kLeastTotal);
      Store(mean + at + part * kLanes, weighted[part] / (sum[part] + kLeastTotal));
    }
  }
}

inline ffi::Error PoolAttend(ffi::ThreadPool pool, Input x, Input y, Input norm, Input last, Input bias, Input valid,
                             Output mean_out, Output total_out, Output each_out, Output none) {
  const Sizes s(x.dimensions(), y.dimensions());
  for (Output* out : {&mean_out, &total_out, &each_out}) Fresh(*out);
  ForPlaces(pool, s, none, kWidth + 2 * s.channels + 2, [&](const Place p) {
    float *h = p.scratch, *a = h + kWidth * kPlane, *mean = a + s.channels * kPlane;
    float *total = mean + kPlane, *each = total + kPlane;
    for (Output* out : {&mean_out, &total_out, &each_out}) PrefetchNext(**out, p);
    Attend(s, x.typed_data() + p.x, y.typed_data() + p.y, norm.typed_data() + p.network * 2 * kWidth,
           valid.typed_data() + p.tile * kTile, MatrixOf(last, p.network, kWidth, s.channels),
           bias.typed_data() + p.network * s.channels, h, a, mean, total);
    for (int c = 0; c < s.channels; ++c) {
      Vec sum[kParts] = {};
      ForPlane([&](int at, int lane) { sum[lane / kLanes] += Load<Vec>(a + c * kPlane + at); });
      UNROLLED for (int part = 0; part < kParts; ++part) {
        Store(each + c * kTile + part * kLanes, sum[part] * (1.0f / kPixels));
      }
    }
    Write(mean, p, mean_out);
    Write(total, p, total_out);
    Write(each, p, each_out);
  });
  return ffi::Error::Success();
}

// The sums are the gradients of norm, last and bias.
inline ffi::Error PoolAttendGradient(ffi::ThreadPool pool, Input x_in, Input y_in, Input norm_in, Input last, Input bias,
                                     Input valid, Input dmean_in, Input dtotal_in, Input deach_in, Output dx_out,
                                     Output dy_out, Output totals) {
  const Sizes s(x_in.dimensions(), y_in.dimensions());
  float *all_dx = Fresh(dx_out), *all_dy = Fresh(dy_out);
  const int channels = s.channels;
  ForPlaces(pool, s, totals, 2 * kWidth + 2 * channels + 4, [&](const Place p) {
    const float *x = x_in.typed_data() + p.x, *y = y_in.typed_data() + p.y;
    const float* norm = norm_in.typed_data() + p.network * 2 * kWidth;
    float *h = p.scratch, *dh = h + kWidth * kPlane, *a = dh + kWidth * kPlane, *mean = a + channels * kPlane;
    float *total = mean + kPlane, *dmean = total + kPlane, *dtotal = dmean + kPlane, *deach = dtotal + kPlane;
    float *dx = all_dx + p.x, *dy = all_dy + p.y;
    if (p.network % (s.networks / s.groups) == 0) std::fill_n(dx, channels * kPlane, 0.0f);
    Read(dmean_in, p, dmean);
    Read(dtotal_in, p, dtotal);
    Read(deach_in, p, deach);
    for (const Input* in : {&dmean_in, &dtotal_in, &deach_in}) PrefetchNext(*in, p);
    const Matrix w = MatrixOf(last, p.network, kWidth, channels);
    Attend(s, x, y, norm, valid.typed_data() + p.tile * kTile, w, bias.typed_data() + p.network * channels, h, a, mean, total);
    for (int i = 0; i < channels * kTile; i += kLanes) Store(deach + i, Load<Vec>(deach + i) * (1.0f / kPixels));
    ForPlane([=](int at, int lane) {  // Replaces a by the gradient before the sigmoid.
      const Vec dweighted = Load<Vec>(dmean + at) / Load<Vec>(total + at);
      const Vec dsum = Load<Vec>(dtotal + at) - dweighted * Load<Vec>(mean + at);
      for (int c = 0, i = at; c < channels; ++c, i += kPlane) {
        const Vec value = Load<Vec>(a + i);
        const Vec d = dweighted * Load<Vec>(x + i) + dsum + Load<Vec>(deach + c * kTile + lane);
        Add(dx + i, dweighted * value);
        Store(a + i, d * (value - value * value));
      }
    });
    Pointwise(a, w.Transposed(), nullptr, [=](int at, Vec value) {
      __builtin_prefetch(dy + at, 1, 3);
      Store(dh + at, LeakyGradient(value, Load<Vec>(h + at)));
    });
    AddProducts(h, kWidth, a, channels, {kPlane}, p.sums + 2 * kWidth);
    AddSums(a, channels, p.sums + kWidth * (2 + channels));
    NormGradient(y, norm, dh, p.sums, [=](int at, Vec d) { Store(dy + at, d); });
  });
  return ffi::Error::Success();
}
