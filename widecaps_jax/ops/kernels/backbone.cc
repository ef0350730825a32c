// The kernels over feature maps.
#include "affine.h"
#include "bind.h"
#include "conv.h"

XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_sums, ChannelSums, BIND.IN.OUT.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_affine, Affine, BIND.IN.IN.IN.IN.IN.SLOPE.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_affine_gradient, AffineGradient,
                              BIND.IN.IN.IN.IN.IN.IN.SLOPE.OUT.OUT.OUT.OUT.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_conv, Conv, BIND.IN.IN.IN.WINDOW.RELU.OUT.OUT.OUT);
XLA_FFI_DEFINE_HANDLER_SYMBOL(widecaps_conv_gradient, ConvGradient,
                              BIND.IN.IN.IN.IN.IN.IN.WINDOW.RELU.OUT.OUT.OUT);
