// The test of symmetry.h for a matrix whose tiles are read by different blocks.
#pragma once

#include "common/symmetry.h"

namespace jaxsolve {

// A tile's entries were weighted by the `unit_scale` of its size.
template <typename R>
struct TileAsymmetry {
  Asymmetry<R> found;
  R size;
};

// Joins the findings of a block's threads, in its first thread.
template <typename R>
JAXSOLVE_INLINE Asymmetry<R> over_block(Asymmetry<R> found, Asymmetry<R>* of_warps) {
  found = found.over({kWarpSize});
  if (warp_lane() == 0) of_warps[warp_in_block()] = found;
  simt::sync_block();
  for (int warp = 1; simt::thread() == 0 && warp < simt::threads() / kWarpSize; ++warp) {
    found = found.joined(of_warps[warp]);
  }
  return found;
}

inline constexpr int kMaxSymmetryWarps = 16;

template <typename R>
struct SymmetryPartials {
  Asymmetry<R> found[kMaxSymmetryWarps];
  R sizes[kMaxSymmetryWarps];
};

// By a block, whose first thread gets the answer.
template <typename R>
JAXSOLVE_INLINE bool are_tiles_hermitian(const TileAsymmetry<R>* tiles, int count,
                                         SymmetryPartials<R>& partials) {
  R size = 0;
#pragma unroll 4
  for (int i = simt::thread(); i < count; i += simt::threads())
    size = std::fmax(size, tiles[i].size);
  size = Team<kWarpSize>::max(size);
  if (warp_lane() == 0) partials.sizes[warp_in_block()] = size;
  simt::sync_block();
  size = Team<kWarpSize>::max(partials.sizes[warp_lane() % (simt::threads() / kWarpSize)]);

  Asymmetry<R> found;
#pragma unroll 4
  for (int i = simt::thread(); i < count; i += simt::threads()) {
    found = found.joined(tiles[i].found.weighted(unit_scale(size) / unit_scale(tiles[i].size)));
  }
  return over_block(found, partials.found).is_rounding();
}

// A block takes a member.
template <typename R>
static __global__ void judge_tiles_kernel(const TileAsymmetry<R>* tiles, int count,
                                          Status* status) {
  const bool is_hermitian = are_tiles_hermitian(tiles + simt::block() * count, count,
                                                simt::shared<SymmetryPartials<R>>());
  if (simt::thread() == 0 && status[simt::block()] == kOk && !is_hermitian) {
    status[simt::block()] = kNotHermitian;
  }
}

// Fails the members that have not failed yet and are not Hermitian. Each has `count` tiles.
template <typename R>
void judge_tiles(simt::Stream stream, const TileAsymmetry<R>* tiles, int64_t batch, int count,
                 Status* status) {
  const int warps = std::min<int>(ceil_div(count, 4 * kWarpSize), +kMaxSymmetryWarps);
  simt::launch(judge_tiles_kernel<R>, batch, warps * kWarpSize, stream, tiles, count, status);
}

}  // namespace jaxsolve
