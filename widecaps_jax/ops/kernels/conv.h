// y = relu(conv(x, kernel) + bias) with y's per-image channel sums, and the gradient of all three.
// An empty bias, sums, dx, dbias or dsums is left out.
#pragma once

#include "direct.h"
#include "winograd.h"

inline ffi::Error Conv(ffi::ThreadPool pool, Input x, Input kernel, Input bias,
                       ffi::Span<const int32_t> window, bool relu, Output y, Output sums,
                       Output squares) {
  const Geometry g(x.dimensions(), y->dimensions(), kernel.dimensions()[0], window[0], window[1],
                   window[2]);
  const ConvOutput output{Fresh(y), DataOrNull(bias), relu, DataOrNull(*sums), DataOrNull(*squares)};
  (winograd::Suits(g) ? winograd::Conv : direct::Conv)(pool, g, x.typed_data(), kernel.typed_data(), output);
  return ffi::Error::Success();
}

// `transposed` is the kernel as HWOI.
inline ffi::Error ConvGradient(ffi::ThreadPool pool, Input x, Input transposed, Input y, Input dy,
                               Input dsums, Input dsquares, ffi::Span<const int32_t> window,
                               bool relu, Output dx, Output dkernel, Output dbias) {
  const Geometry g(x.dimensions(), y.dimensions(), transposed.dimensions()[0], window[0], window[1],
                   window[2]);
  const OutputGradient gradient{y.typed_data(),       dy.typed_data(), DataOrNull(dsums),
                                DataOrNull(dsquares), relu,            DataOrNull(*dbias)};
  (winograd::Suits(g) ? winograd::ConvGradient : direct::ConvGradient)(
      pool, g, x.typed_data(), transposed.typed_data(), gradient,
      dx->element_count() ? Fresh(dx) : nullptr, dkernel->typed_data());
  return ffi::Error::Success();
}
