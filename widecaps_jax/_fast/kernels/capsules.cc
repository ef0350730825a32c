// The kernels over votes.
#include "bind.h"
#include "contractions.h"
#include "matrix_votes.h"
#include "mixing.h"
#include "votes.h"

KERNEL(widecaps_grouped_product, GroupedProduct);
KERNEL(widecaps_grouped_outer, GroupedOuter);
KERNEL(widecaps_matrix_votes, MatrixVotes);
KERNEL(widecaps_matrix_votes_gradient, MatrixVotesGradient);
KERNEL(widecaps_mix, Mix);
KERNEL(widecaps_mix_products, MixProducts);
KERNEL(widecaps_weighted_sum, WeightedSum);
KERNEL(widecaps_agreement, Agreement);
