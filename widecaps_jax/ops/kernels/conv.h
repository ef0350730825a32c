// y = relu(conv(x, kernel) + bias) with y's per-image channel sums, and the gradient of all three.
// x is NHWC and the kernel HWIO. Work goes a few images at a time, so that each map is read from
// memory once and every further pass over it hits the cache.
#pragma once

#include "affine.h"
#include "product.h"

// Images inside a border of zeros.
struct Frame {
  int height, width, channels, top, left, full_height, full_width;

  int At(int image, int y, int x) const {
    return ((image * full_height + y + top) * full_width + x + left) * channels;
  }
  int64_t ImageSize() const { return int64_t(height) * width * channels; }
  size_t Size(int images) const { return size_t(images) * full_height * full_width * channels; }

  void ClearBorder(float* framed, int images) const {
    float* from = framed;
    for (int i = 0; i < images; ++i) {
      for (int y = 0; y < height; ++y) {
        std::fill(from, framed + At(i, y, 0), 0.0f);
        from = framed + At(i, y, width);
      }
    }
    std::fill(from, framed + Size(images), 0.0f);
  }

  const float* Fill(const float* x, int images, Scratch& scratch) const {
    if (full_height == height && full_width == width) return x;
    float* framed = scratch.Get(Size(images));
    ClearBorder(framed, images);
    for (int i = 0; i < images; ++i) {
      for (int y = 0; y < height; ++y, x += width * channels) {
        std::memcpy(framed + At(i, y, 0), x, sizeof(float) * width * channels);
      }
    }
    return framed;
  }
};

struct Geometry {
  int batch, size, stride, group;  // `group` images are handled together.
  Frame in, out;
  Offsets pixels;  // Where each output pixel's patch starts in the framed input.
  Offsets patch;   // The elements of a patch, in the kernel's order.

  Geometry(ffi::Span<const int64_t> x, ffi::Span<const int64_t> y, int size, int stride, int top,
           int left)
      : batch(x[0]), size(size), stride(stride) {
    const int h = x[1], w = x[2], oh = y[1], ow = y[2];
    group = std::clamp(256 / (oh * ow), 1, std::max(batch / 4, 1));
    in = {h, w, int(x[3]), top, left, std::max(h + top, (oh - 1) * stride + size),
          std::max(w + left, (ow - 1) * stride + size)};
    // The output's border is as wide as the input's gradient reaches.
    const int above = (size - 1 - top) / stride, before = (size - 1 - left) / stride;
    out = {oh, ow, int(y[3]), above, before, above + std::max(oh, (h - 1 + top) / stride + 1),
           before + std::max(ow, (w - 1 + left) / stride + 1)};
    pixels = Table(group, oh, ow, [&](int i, int r, int c) {
      return in.At(i, r * stride - top, c * stride - left);
    });
    patch = Table(size, size, in.channels, [&](int r, int c, int channel) {
      return in.At(0, r - top, c - left) + channel;
    });
  }

  int Groups() const { return CeilDiv(batch, group); }
  int Images(int g) const { return std::min(group, batch - g * group); }
  int Pixels() const { return out.height * out.width; }

  template <class Entry>
  static Offsets Table(int a, int b, int c, Entry entry) {
    Offsets table(size_t(a) * b * c);
    int32_t* next = table.data();
    for (int i = 0; i < a; ++i) {
      for (int j = 0; j < b; ++j) {
        for (int k = 0; k < c; ++k) *next++ = entry(i, j, k);
      }
    }
    return table;
  }
};

inline ffi::Error Conv(ffi::ThreadPool pool, Input x, Input kernel, Input bias,
                       ffi::Span<const int32_t> window, bool relu, Output y_out, Output sums,
                       Output squares) {
  const Geometry g(x.dimensions(), y_out->dimensions(), kernel.dimensions()[0], window[0], window[1],
                   window[2]);
  const int depth = g.patch.size(), columns = g.out.channels;
  const Offsets out = Multiples(g.pixels.size(), columns);
  const auto row_start = [=](int k) { return k * columns; };
  static thread_local Scratch shared;
  float* weights = shared.Get(PackedSize(depth + 1, columns));
  float* packed_bias = DataOrNull(bias) ? weights + PackedSize(depth, columns) : nullptr;
  Pack(kernel.typed_data(), depth, columns, row_start, weights);
  if (packed_bias) Pack(bias.typed_data(), 1, columns, row_start, packed_bias);

  float* y = Fresh(y_out);
  ParallelFor(pool, g.Groups(), [&](int64_t group) {
    static thread_local Scratch scratch;
    const int first = group * g.group, images = g.Images(group);
    const float* framed = g.in.Fill(x.typed_data() + first * g.in.ImageSize(), images, scratch);
    Product{framed, g.pixels.data(), images * g.Pixels(), g.patch.data(), depth, weights, columns,
            y + first * g.out.ImageSize(), out.data(), false, packed_bias, relu}.Run();
    for (int i = first; sums->element_count() && i < first + images; ++i) {
      SumImage(y, i, g.Pixels(), columns, sums->typed_data(), squares->typed_data());
    }
  });
  return ffi::Error::Success();
}

// The input pixels that share a position within the stride. The same taps reach all of them, so
// their gradient is one product.
struct Phase {
  Offsets rows, out, depth;
  const float* weights;

  // `transposed` is the kernel as HWOI. Takes its share of `packed`.
  Phase(const Geometry& g, int py, int px, const float* transposed, float*& packed) {
    const int s = g.stride, inputs = g.in.channels, outputs = g.out.channels;
    const int ky = (py + g.in.top) % s, kx = (px + g.in.left) % s;
    const int high = CeilDiv(g.in.height - py, s), wide = CeilDiv(g.in.width - px, s);
    const int down = CeilDiv(g.size - ky, s), across = CeilDiv(g.size - kx, s);
    rows = Geometry::Table(g.group, high, wide, [&](int i, int y, int x) {
      return g.out.At(i, y + (py + g.in.top) / s, x + (px + g.in.left) / s);
    });
    out = Geometry::Table(g.group, high, wide, [&](int i, int y, int x) {
      return ((i * g.in.height + y * s + py) * g.in.width + x * s + px) * inputs;
    });
    depth = Geometry::Table(down, across, outputs, [&](int y, int x, int channel) {
      return channel - (y * g.out.full_width + x) * outputs;
    });
    const Offsets taps = Geometry::Table(down, across, outputs, [&](int y, int x, int channel) {
      return (((ky + y * s) * g.size + kx + x * s) * outputs + channel) * inputs;
    });
    Pack(transposed, taps.size(), inputs, [&](int k) { return taps[k]; }, packed);
    weights = packed;
    packed += PackedSize(taps.size(), inputs);
  }
};

// An empty dx, dbias or dsums is skipped.
inline ffi::Error ConvGradient(ffi::ThreadPool pool, Input x, Input transposed, Input y_in,
                               Input dy_in, Input dsums_in, Input dsquares_in,
                               ffi::Span<const int32_t> window, bool relu, Output dx_out,
                               Output dkernel, Output dbias_out) {
  const Geometry g(x.dimensions(), y_in.dimensions(), transposed.dimensions()[0], window[0],
                   window[1], window[2]);
  const int depth = g.patch.size(), columns = g.out.channels;
  const size_t kernel_size = dkernel->element_count();
  const Offsets kernel_rows = Multiples(depth, columns);
  const Offsets out_pixels = Geometry::Table(
      g.group, g.out.height, g.out.width, [&](int i, int r, int c) { return g.out.At(i, r, c); });

  static thread_local Scratch shared_weights, shared_partials;
  std::vector<Phase> phases;
  float* packed = shared_weights.Get(PackedSize(g.size * g.size * columns, g.in.channels));
  for (int py = 0; dx_out->element_count() && py < g.stride; ++py) {
    for (int px = 0; px < g.stride; ++px) phases.emplace_back(g, py, px, transposed.typed_data(), packed);
  }

  const float *y = y_in.typed_data(), *dy = dy_in.typed_data();
  const float *dsums = DataOrNull(dsums_in), *dsquares = dsquares_in.typed_data();
  float* dbias = dbias_out->element_count() ? dbias_out->typed_data() : nullptr;
  // The gradient before the bias and ReLU, of one image, written into its frame.
  const auto gather = [&](int64_t image, float* framed) {
    const int width = g.out.width, channels = columns;
    if (dbias) std::fill_n(dbias + image * channels, channels, 0.0f);
    for (int r = 0; r < g.out.height; ++r) {
      const int64_t row = (image * g.out.height + r) * width * channels;
      float* to = framed + g.out.At(0, r, 0);
      for (int p = 0; p < width; p += kPixelBlock) {
        const int end = std::min(p + kPixelBlock, width) * channels;
        ForChannels(channels, [=](auto zero, int c) {
          using T = decltype(zero);
          const int64_t at = image * channels + c;
          const T shift = dsums ? Load<T>(dsums + at) : zero;
          const T slope = dsums ? 2.0f * Load<T>(dsquares + at) : zero;
          T sum = zero;
          for (int i = p * channels + c; i < end; i += channels) {
            const T output = Load<T>(y + row + i);
            T value = Load<T>(dy + row + i) + shift + slope * output;
            if (relu) value = ReluGradient(value, output);
            sum += value;
            Store(to + i, value);
          }
          if (dbias) Add(dbias + at, sum);
        });
      }
    }
  };

  // Each share sums into a kernel gradient of its own, in a fixed order: results repeat exactly.
  const int threads = std::max<int>(pool.num_threads(), 1);
  const int shares = std::min(g.Groups(), kernel_size < (1 << 15) ? 4 * threads : 2 * threads);
  float* dx = Fresh(dx_out);
  float* partials = shared_partials.Get(shares * kernel_size);
  ParallelFor(pool, shares, [&](int64_t share) {
    constexpr int kDepthBlock = 128;
    static thread_local Scratch input_scratch, gradient_scratch, panel_scratch;
    float* gradient = gradient_scratch.Get(g.out.Size(g.group));
    float* panel = panel_scratch.Get(PackedSize(kDepthBlock, kPanel));
    g.out.ClearBorder(gradient, g.group);
    bool accumulate = false;
    for (int group = share * g.Groups() / shares; group < (share + 1) * g.Groups() / shares; ++group) {
      const int first = group * g.group, images = g.Images(group);
      const float* framed = g.in.Fill(x.typed_data() + first * g.in.ImageSize(), images, input_scratch);
      for (int i = 0; i < images; ++i) gather(first + i, gradient + g.out.Size(i));
      for (int p = 0; p < images * g.Pixels(); p += kDepthBlock, accumulate = true) {
        const int count = std::min(kDepthBlock, images * g.Pixels() - p);
        for (int n = 0; n < columns; n += kPanel) {
          const int width = std::min(kPanel, columns - n);
          Pack(gradient + n, count, width, [&](int k) { return out_pixels[p + k]; }, panel);
          Product{framed, g.patch.data(), depth, g.pixels.data() + p, count, panel, width,
                  partials + share * kernel_size + n, kernel_rows.data(), accumulate}.Run();
        }
      }
      for (const Phase& phase : phases) {
        Product{gradient, phase.rows.data(), int(phase.rows.size()) / g.group * images,
                phase.depth.data(), int(phase.depth.size()), phase.weights, g.in.channels,
                dx + first * g.in.ImageSize(), phase.out.data()}.Run();
      }
    }
  });
  float* total = dkernel->typed_data();
  ForChannels(kernel_size, [=](auto sum, int i) {
    for (int share = 0; share < shares; ++share) {
      sum += Load<decltype(sum)>(partials + share * kernel_size + i);
    }
    Store(total + i, sum);
  });
  return ffi::Error::Success();
}
