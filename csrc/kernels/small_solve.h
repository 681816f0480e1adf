// The kernel that posv and gesv share: stage a matrix, factor it, solve its right-hand sides.
#pragma once

#include "kernels/row_layout.h"
#include "kernels/small.h"

namespace jaxsolve {

// An axis of the right-hand sides, cut into 2^bits parts of `length`.
struct AxisSplit {
  int bits;
  int64_t length;
};

// Few matrices with many right-hand sides would leave the GPU idle, so several teams then take the
// same matrix, each with a share of them.
struct WorkSplit {
  AxisSplit problems, columns;

  constexpr int bits() const { return problems.bits + columns.bits; }

  static WorkSplit choose(int64_t batch, int64_t problems, int64_t columns, int teams_per_warp) {
    constexpr int64_t kBusyWarps = 2048;
    constexpr int64_t kLeastShare = 8;  // columns that repay a factorisation
    WorkSplit split = {{0, problems}, {0, columns}};
    while (batch << split.bits() < kBusyWarps * teams_per_warp &&
           split.problems.length * split.columns.length >= 2 * kLeastShare) {
      AxisSplit& axis = split.problems.length > 1 ? split.problems : split.columns;
      axis = {axis.bits + 1, ceil_div(axis.length, 2)};
    }
    return split;
  }
};

// Starts copying the warp's matrices to the tile, padded with zeros, `kCount` scalars at a time.
template <typename Layout, int kCount, typename T>
JAXSOLVE_INLINE void stage_matrices(typename Layout::Tile& tile, const SmallSystems<T>& systems,
                                    int64_t first_item, int split_bits) {
  using Unit = Pack<T, kCount>;
  constexpr int N = Layout::kOrder;
  const unsigned n = systems.n, units = n / kCount;
  for_each_entry<N, N / kCount, Layout::Lanes::kPerWarp>([&](int team, unsigned j) {
    const int64_t member = (first_item + team) >> split_bits;
    const Unit* column = reinterpret_cast<const Unit*>(systems.a) + (member * (n * units) + j);
    const unsigned rows = member < systems.batch && j < units ? n : 0;
    return [=, &tile](unsigned i) {
      simt::copy_async(reinterpret_cast<Unit*>(&tile.matrices[team].at(i, j * kCount)),
                       column + i * units, i < rows);
    };
  });
}

// Solves `count` columns of one problem; `present` of them exist. Returns the problem's status.
template <typename Layout, typename T>
JAXSOLVE_INLINE Status solve_columns(TriangularFactors<Layout>& factors, Status status,
                                     const SmallSystems<T>& systems, int64_t offset, int64_t count,
                                     int64_t present) {
  const auto store = [&](int64_t column, int slot, T value) {
    const int i = Layout::row(slot);
    if (i < systems.n) systems.x[offset + i * systems.columns + column] = value;
  };
  FinitenessProbe<T> probe;
  for (int64_t column = 0; column < count; ++column) {
    typename Layout::Column y;
#pragma unroll
    for (int slot = 0; slot < Layout::kSlots; ++slot) {
      const int i = factors.source_rows[slot];
      y[slot] = column < present && i < systems.n ? systems.b[offset + i * systems.columns + column]
                                                  : T(0);
      y[slot] = y[slot] * factors.source_scales[slot];
    }
    factors.solve(y);
#pragma unroll
    for (int slot = 0; slot < Layout::kSlots; ++slot) {
      probe.see(y[slot]);
      if (column < present) store(column, slot, y[slot]);
    }
  }
  if (Layout::Lanes::any(probe.tripped()) && status == kOk) status = kNotFinite;
  if (status != kOk) {
#pragma unroll 1
    for (int64_t column = 0; column < present; ++column) {
      for (int slot = 0; slot < Layout::kSlots; ++slot) store(column, slot, not_a_number<T>());
    }
  }
  return status;
}

template <typename Method>
__global__ void __launch_bounds__(WarpTiles<typename Method::Layout::Tile>::kThreads)
    small_solve_kernel(SmallSystems<typename Method::Layout::Scalar> systems, WorkSplit split,
                       typename Method::Option option) {
  using Layout = typename Method::Layout;
  using Lanes = typename Layout::Lanes;
  using Tiles = WarpTiles<typename Layout::Tile>;
  const int64_t first_item = Tiles::warp_in_grid() * Lanes::kPerWarp;
  if (first_item >> split.bits() >= systems.batch) return;
  typename Layout::Tile& tile = Tiles::mine();
  if (systems.n % Layout::kPackSize == 0 &&
      reinterpret_cast<uintptr_t>(systems.a) % sizeof(typename Layout::RowPack) == 0) {
    stage_matrices<Layout, Layout::kPackSize>(tile, systems, first_item, split.bits());
  } else {
    stage_matrices<Layout, 1>(tile, systems, first_item, split.bits());
  }

  const int64_t item = first_item + Lanes::index();
  const int64_t member = item >> split.bits();
  const int share = item & ((1 << split.bits()) - 1);
  const int64_t first_problem = (share >> split.columns.bits) * split.problems.length;
  const int64_t first_column = (share & ((1 << split.columns.bits) - 1)) * split.columns.length;
  const int64_t problem_size = systems.n * systems.columns;
  if (member < systems.batch && systems.columns == 1) {
    const int i = Lanes::lane() * Layout::kSlots;
    if (i < systems.n) simt::prefetch(systems.b + member * systems.problems * problem_size + i);
  }
  simt::await_copies();
  simt::sync_warp();

  TriangularFactors<Layout> factors(tile.matrices[Lanes::index()]);
  for (int slot = 0; slot < Layout::kSlots; ++slot) {
    const int i = Layout::row(slot);
    if (i >= systems.n) factors.upper.at(i, i) = 1;
  }
  Lanes::sync();
  const Status matrix_status = Method::factorize(tile, factors, option);

  // Teams past the end go through the motions, because the warp shuffles as one.
  const int64_t columns = std::min(split.columns.length, systems.columns - first_column);
  for (int64_t step = 0; step < split.problems.length; ++step) {
    const bool exists = member < systems.batch && first_problem + step < systems.problems;
    const int64_t problem = member * systems.problems + first_problem + step;
    const Status status =
        solve_columns(factors, matrix_status, systems, problem * problem_size + first_column,
                      split.columns.length, exists ? columns : 0);
    if (exists && systems.status != nullptr && first_column == 0 && Lanes::lane() == 0) {
      systems.status[problem] = status;
    }
  }
}

inline constexpr int kSpreadThreads = 256;

// Where teams shared a problem's columns, fails the whole problem if one share failed.
template <typename T>
__global__ void join_shares_kernel(SmallSystems<T> systems, int64_t share_length) {
  const int64_t problem = simt::block(), size = systems.n * systems.columns;
  T* x = systems.x + problem * size;
  FinitenessProbe<T> probe;
  for (int64_t share = simt::thread(); share * share_length < systems.columns;
       share += kSpreadThreads) {
    probe.see(x[share * share_length]);
  }
  if (!simt::sync_block_any(probe.tripped())) return;
  for (int64_t i = simt::thread(); i < size; i += kSpreadThreads) x[i] = not_a_number<T>();
  if (simt::thread() == 0 && systems.status != nullptr && systems.status[problem] == kOk) {
    systems.status[problem] = kNotFinite;
  }
}

template <typename Method, typename T>
void launch_small_solve(simt::Stream stream, const SmallSystems<T>& systems,
                        typename Method::Option option) {
  using Tiles = WarpTiles<typename Method::Layout::Tile>;
  constexpr int kTeams = Method::Layout::Lanes::kPerWarp;
  const auto split = WorkSplit::choose(systems.batch, systems.problems, systems.columns, kTeams);
  const int64_t blocks = ceil_div(systems.batch << split.bits(), kTeams * Tiles::kWarps);
  simt::launch(small_solve_kernel<Method>, blocks, Tiles::kThreads, stream, systems, split, option);
  if (split.columns.bits > 0) {
    simt::launch(join_shares_kernel<T>, systems.batch * systems.problems, kSpreadThreads, stream,
                 systems, split.columns.length);
  }
}

}  // namespace jaxsolve
