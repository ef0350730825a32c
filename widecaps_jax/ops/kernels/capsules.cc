// The kernels over votes.
#include "attention.h"
#include "bind.h"
#include "contractions.h"
#include "mixing.h"
#include "votes.h"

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
