// Short names for the kernels' signatures, as `native.call` uses them.
#pragma once

#include "runtime.h"

#define BIND ffi::Ffi::Bind().Ctx<ffi::ThreadPool>()
#define IN Arg<Input>()
#define OUT Ret<Input>()
#define EPSILON Attr<float>("epsilon")
#define RELU Attr<bool>("relu")
#define SLOPE Attr<float>("slope")  // Below zero: 0 is ReLU, and 1 the identity.
#define WINDOW Attr<ffi::Span<const int32_t>>("window")  // Stride, top and left padding.
