// The kernels over feature maps.
#include "affine.h"
#include "bind.h"
#include "conv.h"

KERNEL(widecaps_sums, ChannelSums);
KERNEL(widecaps_affine, Affine);
KERNEL(widecaps_affine_gradient, AffineGradient);
KERNEL(widecaps_conv, Conv);
KERNEL(widecaps_conv_gradient, ConvGradient);
