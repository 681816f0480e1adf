// How the reduction deals out tiles, and what a block of it keeps in shared memory.
#pragma once

#include "eigh/eigh.h"
#include "eigh/tiles.h"

namespace jaxsolve {

inline constexpr int kMaxWarpBits = 4, kMaxReductionWarps = 1 << kMaxWarpBits, kMaxPanel = 16;

// 2^bits workers in a grid that is as square as can be. Tiles are dealt to them cyclically.
struct WorkerGrid {
  int row_bits, column_bits;

  constexpr explicit WorkerGrid(int bits) : row_bits((bits + 1) >> 1), column_bits(bits >> 1) {}

  constexpr int rows() const { return 1 << row_bits; }
  constexpr int columns() const { return 1 << column_bits; }
  constexpr int count() const { return rows() * columns(); }
  constexpr int row_of(int worker) const { return worker >> column_bits; }
  constexpr int column_of(int worker) const { return worker & (columns() - 1); }
};

template <typename T>
struct alignas(128) ReductionScalars {
  // For each pair (v, w) of the panel: v^H z, w^H z, and the conjugates of their entries in the
  // next row.
  Pack<T, 4> coefficients[kMaxPanel];
  Real<T> warp_sums[2][kMaxReductionWarps];
  T heads[2], last_product, last_entry, phase;
};

// Three arrays follow the scalars, and then the tiles that stay on chip. Each array interleaves its
// vectors a tile's length at a time, so that one address serves them all.
//   the panel     z, and then v and w of each step
//   row sums      for the block's rows of tiles, from each column of warps
//   column sums   likewise, transposed
struct ReductionLayout {
  int panel_stride, row_sums, column_sums, end, tiles;

  constexpr ReductionLayout(int n, const EighPlan& plan)
      : panel_stride((1 + 2 * plan.panel) * kTile),
        row_sums(tiles_along(n) * panel_stride),
        column_sums(row_sums + ceil_div(tiles_along(n), WorkerGrid(plan.block_bits).rows()) *
                                   WorkerGrid(plan.warp_bits).columns() * kTile),
        end(column_sums + ceil_div(tiles_along(n), WorkerGrid(plan.block_bits).columns()) *
                              WorkerGrid(plan.warp_bits).rows() * kTile),
        tiles(plan.tiles_on_chip) {}

  template <typename T>
  constexpr int64_t bytes() const {
    return sizeof(ReductionScalars<T>) + end * sizeof(T) + tiles * sizeof(SquareTile<T>);
  }
};

}  // namespace jaxsolve
