// The memory-bound half of batch norm: per-image channel sums, and
// relu(x * x_scale + z * z_scale + shift) with its gradient. Maps are [images, pixels, channels];
// sums, scales and shifts are [images, channels]. An empty z stands for none. `slope` is
// the activation's below zero: 0 is ReLU, and 1 the identity.
#pragma once

#include "runtime.h"
#include "simd.h"

// Pixels are walked in short blocks, so that sums stay in registers while memory streams.
constexpr int kPixelBlock = 8;

// That walk is not in the order of memory, so the processor cannot foresee it. Asks for what lies
// a few blocks after each place.
template <class... S>
inline void FetchAhead(const S*... places) {
  (__builtin_prefetch(reinterpret_cast<const char*>(places) + 4096), ...);
}

template <class Body>
inline void ForPixelBlocks(int64_t image, int pixels, int channels, Body body) {
  for (int p = 0; p < pixels; p += kPixelBlock) {
    const int64_t begin = (image * pixels + p) * channels;
    const int64_t end = begin + int64_t(std::min(kPixelBlock, pixels - p)) * channels;
    ForChannels(channels, [&](auto zero, int c) { body(zero, image * channels + c, begin + c, end); });
  }
}

template <class S>
void SumImage(const S* x, int64_t image, int pixels, int channels, float* sums, float* squares) {
  for (float* out : {sums, squares}) std::fill_n(out + image * channels, channels, 0.0f);
  ForPixelBlocks(image, pixels, channels, [=](auto zero, int64_t c, int64_t i, int64_t end) {
    auto sum = zero, square = zero;
    for (; i < end; i += channels) {
      const auto value = Load<decltype(zero)>(x + i);
      sum += value;
      square += value * value;
    }
    Add(sums + c, sum);
    Add(squares + c, square);
  });
}

template <class S>
ffi::Error ChannelSums(ffi::ThreadPool pool, Map<const S> x, Output sums, Output squares) {
  ParallelFor(pool, x.shape[0], [&](int64_t image) {
    SumImage(x.data, image, x.shape[1], x.shape[2], sums->typed_data(), squares->typed_data());
  });
  return ffi::Error::Success();
}

template <class S>
ffi::Error Affine(ffi::ThreadPool pool, Map<const S> x_in, Input x_scale, Map<const S> z_in,
                  Input z_scale, Input shift, float slope, Map<S> y_out) {
  const int pixels = x_in.shape[1], channels = x_in.shape[2];
  const S *x = x_in.data, *z = z_in.data;
  const float *a = x_scale.typed_data(), *b = z_scale.typed_data(), *s = shift.typed_data();
  S* y = y_out.data;
  ParallelFor(pool, x_in.shape[0], [=](int64_t image) {
    ForPixelBlocks(image, pixels, channels, [=](auto zero, int64_t c, int64_t i, int64_t end) {
      using T = decltype(zero);
      const T xs = Load<T>(a + c), zs = z ? Load<T>(b + c) : zero, offset = Load<T>(s + c);
      for (; i < end; i += channels) {
        FetchAhead(x + i, y + i);
        if (z) FetchAhead(z + i);
        T value = Load<T>(x + i) * xs + offset;
        if (z) value += Load<T>(z + i) * zs;
        Store(y + i, Relu(value, slope));
      }
    });
  });
  return ffi::Error::Success();
}

// Works in place: dx holds y's gradient to begin with. It computes y again, which is quicker than
// reading it.
template <class S>
ffi::Error AffineGradient(ffi::ThreadPool pool, Map<const S>, Map<const S> x_in, Input x_scale,
                          Map<const S> z_in, Input z_scale, Input shift, float slope,
                          Map<S> dx_out, Output dx_scale, Map<S> dz_out, Output dz_scale, Output dshift) {
  const int pixels = x_in.shape[1], channels = x_in.shape[2];
  const S *x = x_in.data, *z = z_in.data;
  const float *a = x_scale.typed_data(), *b = z_scale.typed_data(), *s = shift.typed_data();
  S *dx = dx_out.data, *dz = dz_out.data;
  float *da = dx_scale->typed_data(), *db = dz_scale->typed_data(), *ds = dshift->typed_data();
  ParallelFor(pool, x_in.shape[0], [=](int64_t image) {
    for (float* sum : {da, ds, z ? db : ds}) std::fill_n(sum + image * channels, channels, 0.0f);
    ForPixelBlocks(image, pixels, channels, [=](auto zero, int64_t c, int64_t i, int64_t end) {
      using T = decltype(zero);
      const T xs = Load<T>(a + c), zs = z ? Load<T>(b + c) : zero, offset = Load<T>(s + c);
      T sum = zero, with_x = zero, with_z = zero;
      for (; i < end; i += channels) {
        FetchAhead(x + i, dx + i);
        const T first = Load<T>(x + i), second = z ? Load<T>(z + i) : zero;
        const T g = ReluGradient(Load<T>(dx + i), first * xs + offset + second * zs, slope);
        sum += g;
        with_x += g * first;
        Store(dx + i, g * xs);
        if (z) {
          FetchAhead(z + i, dz + i);
          with_z += g * second;
          Store(dz + i, g * zs);
        }
      }
      Add(ds + c, sum);
      Add(da + c, with_x);
      if (z) Add(db + c, with_z);
    });
  });
  return ffi::Error::Success();
}
