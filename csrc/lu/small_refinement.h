// The small kernel's refinement. It comes last and starts afresh, so that it holds no registers.
#pragma once

#include "systems/lu_refinement.h"
#include "systems/small_solve.h"

namespace jaxsolve {

template <typename Layout>
struct FactorsInTile {
  bool is_scaled;  // if not, the tile has no exponents
  typename Layout::Tile& tile = WarpTiles<typename Layout::Tile>::mine();
  int team = Layout::Lanes::index();

  JAXSOLVE_INLINE auto at(int i, int j) const { return tile.matrices[team].at(i, j); }
  JAXSOLVE_INLINE int source(int i) const { return tile.pivot_rows[i][team]; }
  JAXSOLVE_INLINE int row_shift(int i) const { return !is_scaled ? 0 : tile.exponents[0][i][team]; }
  JAXSOLVE_INLINE int column_shift(int j) const {
    return !is_scaled ? 0 : tile.exponents[1][j][team];
  }
};

// Bit j % N of `graded` is set if the share's column j may be so.
template <typename Layout, typename T>
JAXSOLVE_APART void refine_share(SmallSystems<T> systems, WorkSplit split, bool transpose,
                                 bool is_scaled, unsigned graded) {
  const FactorsInTile<Layout> factors = {is_scaled};
  constexpr int kBits = std::min(Layout::kOrder, 32);
  const int n = systems.n;
  const auto lines = Layout::lines(n);
  const bool has_units = has_units_on_both_sides(lines, factors);
  const Share share = split.share_of(first_item_of_warp<Layout>() + factors.team);
  const int64_t pitch = systems.columns;
  const int64_t columns = std::min(split.columns.length, pitch - share.column);
#pragma unroll 1
  for (int64_t step = 0; step < split.problems.length; ++step) {
    const bool exists =
        share.member < systems.batch && share.problem + step < systems.problems && columns > 0;
    const int64_t problem = share.member * systems.problems + share.problem + step;
    const int64_t first = exists ? problem * n * pitch + share.column : 0;
    const T* a = systems.a + (exists ? share.member * n * n : 0);
    simt::sync_warp();
    const bool is_wanted = exists && !std::isnan(real(systems.x[first]));
    simt::sync_warp();
    Status status = kOk;
#pragma unroll 1
    for (int64_t column = 0; column < split.columns.length; ++column) {
      if (simt::ballot(has_units || (graded >> column % kBits & 1)) == 0) continue;
      const int64_t offset = first + (column < columns ? column : 0);
      T y[Layout::kSlots] = {}, r[Layout::kSlots] = {};
      const SolvedColumn<T> solved = {a,
                                      systems.b == nullptr ? nullptr : systems.b + offset,
                                      systems.x + offset,
                                      pitch,
                                      transpose,
                                      is_wanted && column < columns,
                                      int(share.column + column)};
      const Status refined = refine_column(lines, factors, solved, has_units, y, r);
      if (status == kOk) status = refined;
    }
    simt::sync_warp();
    if (status == kOk) continue;
    // Only a problem's first share has its status. The others' failures are joined as kNotFinite.
    lines.own([&](int, int i) {
      for (int64_t j = 0; j < columns; ++j) systems.x[first + i * pitch + j] = not_a_number<T>();
      if (i == 0 && share.column == 0 && systems.status != nullptr)
        systems.status[problem] = status;
    });
  }
}

}  // namespace jaxsolve
