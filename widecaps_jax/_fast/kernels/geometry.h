// What the ways to convolve share: the geometry, and the passes before and after the products.
// Maps are NHWC and kernels HWIO. Work goes a few images at a time, so that each map is read from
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
  template <class S>
  Lookahead::Range Images(const S* x, int first, int count) const {
    return {reinterpret_cast<const char*>(x ? x + first * ImageSize() : nullptr),
            count * ImageSize() * int(sizeof(S))};
  }
  size_t Size(int images) const { return size_t(images) * full_height * full_width * channels; }

  template <class T>
  void ClearBorder(T* framed, int images) const {
    const auto clear = [](T* from, T* to) { std::memset(from, 0, (to - from) * sizeof(T)); };
    T* from = framed;
    for (int i = 0; i < images; ++i) {
      for (int y = 0; y < height; ++y) {
        if (from != framed + At(i, y, 0)) clear(from, framed + At(i, y, 0));
        from = framed + At(i, y, width);
      }
    }
    clear(from, framed + Size(images));
  }

  // The images as framed words. A pair that is made here holds the same place in two images; an odd
  // image is paired with itself.
  template <class Word, class S>
  const Word* Fill(const S* x, int images, Scratch& scratch) const {
    if constexpr (std::is_same_v<Word, S>) {
      if (full_height == height && full_width == width) return x;
    }
    constexpr int kTogether = kPacked<Word> / kPacked<S>;
    const int frames = CeilDiv(images, kTogether), row = width * channels;
    Word* framed = scratch.Get<Word>(Size(frames));
    ClearBorder(framed, frames);
    for (int i = 0; i < frames; ++i, x += kTogether * ImageSize()) {
      for (int y = 0; y < height; ++y) {
        Word* to = framed + At(i, y, 0);
        if constexpr (kTogether == 2) Copy(to, x + y * row, row, 2 * i + 1 < images ? ImageSize() : 0);
        else Copy(to, x + y * row, row);
      }
    }
    return framed;
  }
};

// Divides a batch into groups of images, and those into runs of neighbours for the threads.
struct Shares {
  int batch, group, groups, count;

  Shares(int batch, int group, int64_t wanted)
      : batch(batch), group(group), groups(CeilDiv(batch, group)), count(std::clamp<int>(wanted, 1, groups)) {}

  // Calls body(first image, images, images in the share's next group) for each group of a share.
  template <class Body>
  void ForGroups(int share, Body body) const {
    const int end = std::min((share + 1) * groups / count * group, batch);
    for (int first = share * groups / count * group; first < end; first += group) {
      body(first, std::min(group, end - first), std::clamp(end - first - group, 0, group));
    }
  }
};

struct Geometry {
  int batch, size, stride, group;  // `group` images are handled together.
  Frame in, out;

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
  }

  int64_t Multiplications(int images) const { return images * out.ImageSize() * size * size * in.channels; }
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

// Where y goes, and what follows the products. `bias` and `sums` may be null.
template <class S>
struct ConvOutput {
  S* data;
  const float* bias;
  bool relu;
  float *sums, *squares;

  void Sum(const Geometry& g, int first, int images) const {
    for (int i = first; sums && i < first + images; ++i) {
      SumImage(data, i, g.Pixels(), g.out.channels, sums, squares);
    }
  }
};

// The way back through a ConvOutput. `dsums` and `dbias` may be null.
template <class S>
struct OutputGradient {
  const S *y, *dy;
  const float *dsums, *dsquares;
  bool relu;
  float* dbias;

  // One image's gradient before the bias and ReLU, written into its frame.
  template <class To>
  void Gather(const Frame& frame, int64_t image, To* framed) const {
    const int width = frame.width, channels = frame.channels;
    if (dbias) std::fill_n(dbias + image * channels, channels, 0.0f);
    for (int r = 0; r < frame.height; ++r) {
      const int64_t row = (image * frame.height + r) * width * channels;
      To* to = framed + frame.At(0, r, 0);
      for (int p = 0; p < width; p += kPixelBlock) {
        const int end = std::min(p + kPixelBlock, width) * channels;
        ForChannels(channels, [=, *this](auto zero, int c) {
          using T = decltype(zero);
          const int64_t at = image * channels + c;
          const T shift = dsums ? Load<T>(dsums + at) : zero;
          const T slope = dsums ? 2.0f * Load<T>(dsquares + at) : zero;
          T sum = zero;
          for (int i = p * channels + c; i < end; i += channels) {
            FetchAhead(y + row + i, dy + row + i);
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
  }
};
