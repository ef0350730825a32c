// The kernels' signatures, as `native.call` uses them.
#include "affine.h"
#include "attention.h"
#include "contractions.h"
#include "conv.h"
#include "mixing.h"
#include "votes.h"

#define BIND ffi::Ffi::Bind().Ctx<ffi::ThreadPool>()
#define IN Arg<Input>()
#define OUT Ret<Input>()
#define EPSILON Attr<float>("epsilon")
#define RELU Attr<bool>("relu")
#define SLOPE Attr<float>("slope")  // Below zero: 0 is ReLU, and 1 the identity.
#define WINDOW Attr<ffi::Span<const int32_t>>("window")  // Stride, top and left padding.

XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_sums, ChannelSums, BIND.IN.OUT.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_affine, Affine, BIND.IN.IN.IN.IN.IN.SLOPE.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_affine_gradient, AffineGradient,
                              BIND.IN.IN.IN.IN.IN.IN.SLOPE.OUT.OUT.OUT.OUT.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_conv, Conv, BIND.IN.IN.IN.WINDOW.RELU.OUT.OUT.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_conv_gradient, ConvGradient,
                              BIND.IN.IN.IN.IN.IN.IN.WINDOW.RELU.OUT.OUT.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_grouped_product, GroupedProduct, BIND.IN.IN.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_grouped_outer, GroupedOuter, BIND.IN.IN.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_mix, Mix, BIND.IN.IN.IN.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_mix_products, MixProducts, BIND.IN.IN.OUT.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_weighted_sum, WeightedSum, BIND.IN.IN.IN.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_agreement, Agreement, BIND.IN.IN.IN.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_unit_sums, UnitSums, BIND.IN.EPSILON.OUT.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_unit_sums_gradient, UnitSumsGradient,
                              BIND.IN.IN.IN.EPSILON.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_attention_sums, AttentionSums, BIND.IN.IN.OUT.OUT.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_attention_sums_gradient, AttentionSumsGradient,
                              BIND.IN.IN.IN.IN.IN.OUT.OUT);
