// The small kernel that solves for nothing, and writes the factors or what follows from them.
#pragma once

#include "systems/small_solve.h"

namespace jaxsolve {

// The whole warp calls `results.prepare` on the staged matrices, and `results.write` at the end.
template <typename Method, typename Results>
__global__ void __launch_bounds__(kSmallThreads<Method>, kSmallBlocks<Method>) small_factor_kernel(
    Stack<const typename Method::T> a, Results results, typename Method::Option option,
    const __grid_constant__ SmallCriteria<typename Method::R, Method::N> criteria) {
  using Layout = typename Method::Layout;
  const int64_t first = first_item_of_warp<Layout>();
  if (first >= a.count) return;
  typename Layout::Tile& tile = WarpTiles<typename Layout::Tile>::mine();
  stage_matrices(tile.matrices, a, first);
  const auto member = await_member<Layout>(a, first + Layout::Lanes::index());
  results.template prepare<Layout>(tile.matrices[Layout::Lanes::index()], member.n);
  Method method(tile, member, option);
  test_factors(method, criteria);
  results.write(method, tile, member, first);
}

template <typename Method, typename T, typename Results>
void launch_small_factor(simt::Stream stream, Stack<const T> a, Results results,
                         typename Method::Option option, Checks checks) {
  using Tiles = WarpTiles<typename Method::Layout::Tile>;
  const int64_t blocks = ceil_div(a.count, Method::Layout::Lanes::kPerWarp * Tiles::kWarps);
  simt::launch(small_factor_kernel<Method, Results>, blocks, Tiles::kThreads, stream, a, results,
               option, SmallCriteria<Real<T>, Method::N>(checks, a.rows));
}

}  // namespace jaxsolve
