// The kernels of `ops.grid.attention_pool`.
#include "attention_pool.h"

#include "bind.h"

KERNEL(widecaps_pool_tiles, PoolTiles);
KERNEL(widecaps_pool_tiles_gradient, PoolTilesGradient);
KERNEL(widecaps_pool_hidden, PoolHidden);
KERNEL(widecaps_pool_hidden_gradient, PoolHiddenGradient);
KERNEL(widecaps_pool_moments, PoolMoments);
KERNEL(widecaps_pool_moments_gradient, PoolMomentsGradient);
KERNEL(widecaps_pool_attend, PoolAttend);
KERNEL(widecaps_pool_attend_gradient, PoolAttendGradient);
