// The kernel that posv and gesv share: stage a matrix, factor it, solve its right-hand sides.
#pragma once

#include "systems/checks.h"
#include "systems/row_layout.h"
#include "systems/systems.h"

namespace jaxsolve {

// An axis of the right-hand sides, cut into 2^bits parts of `length`.
struct AxisSplit {
  int bits;
  int64_t length;
};

// Where a team's work starts.
struct Share {
  int64_t member, problem, column;
};

// Few matrices with many right-hand sides would leave the GPU idle, so several teams then take the
// same matrix, each with a share of them.
struct WorkSplit {
  AxisSplit problems, columns;

  constexpr int bits() const { return problems.bits + columns.bits; }

  constexpr Share share_of(int64_t team) const {
    const int share = team & ((1 << bits()) - 1);
    return {team >> bits(), (share >> columns.bits) * problems.length,
            (share & ((1 << columns.bits) - 1)) * columns.length};
  }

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

template <typename Method>
inline constexpr int kSmallThreads = WarpTiles<typename Method::Layout::Tile>::kThreads;
template <typename Method>
inline constexpr int kSmallBlocks =
    Method::kMaxRegisters ? 65536 / kSmallThreads<Method> / Method::kMaxRegisters : 0;

// A `Method` has a constructor that factors the staged matrix, and these members:
//   kMaxRegisters      for a thread, or 0 to leave that to the compiler
//   status             that of the matrix
//   load(y, b)         reads a column of b into y, and returns how it was scaled
//   solve(y)           for one column
//   check(y, criteria) tests the factors with y[1], and tells whether it solved y[0] on the way
//   finish(y, scale)   undoes the scaling
//   target_row(slot)   where an entry goes in x
//   refine(...)        corrects the team's share of x where it lies, if that is needed
template <typename Method>
__global__ void __launch_bounds__(kSmallThreads<Method>, kSmallBlocks<Method>) small_solve_kernel(
    SmallSystems<typename Method::T> systems, WorkSplit split, typename Method::Option option,
    const __grid_constant__ SmallCriteria<typename Method::R, Method::N> criteria) {
  using Layout = typename Method::Layout;
  using T = typename Layout::Scalar;
  using Lanes = typename Layout::Lanes;
  using Tiles = WarpTiles<typename Layout::Tile>;
  constexpr int kSlots = Layout::kSlots;
  const int n = systems.n;
  const int64_t first_item = Tiles::warp_in_grid() * Lanes::kPerWarp;
  if (first_item >> split.bits() >= systems.batch) return;
  typename Layout::Tile& tile = Tiles::mine();
  if (n % Layout::kPackSize == 0 &&
      reinterpret_cast<uintptr_t>(systems.a) % sizeof(typename Layout::RowPack) == 0) {
    stage_matrices<Layout, Layout::kPackSize>(tile, systems, first_item, split.bits());
  } else {
    stage_matrices<Layout, 1>(tile, systems, first_item, split.bits());
  }

  const Share share = split.share_of(first_item + Lanes::index());
  const int64_t member = share.member, first_problem = share.problem, first_column = share.column;
  const int64_t problem_size = n * systems.columns;
  if (member < systems.batch && systems.columns == 1) {
    const int i = Lanes::lane() * kSlots;
    if (i < n) simt::prefetch(systems.b + member * systems.problems * problem_size + i);
  }
  simt::await_copies();
  simt::sync_warp();

  for (int slot = 0; slot < kSlots; ++slot) {
    const int i = Layout::row(slot);
    if (i >= n) tile.matrices[Lanes::index()].at(i, i) = 1;
  }
  Lanes::sync();
  const T* a = systems.a + std::min(member, systems.batch - 1) * (n * n);
  Method method(tile, {a, n, member < systems.batch}, option);

  // Teams past the end go through the motions, because the warp shuffles as one.
  const int64_t columns = std::min(split.columns.length, systems.columns - first_column);
  const int64_t steps = member < systems.batch ? systems.problems - first_problem : 0;
  const int64_t problem = member * systems.problems + first_problem;
  int64_t first = problem * problem_size + first_column;
  const auto load = [&](T(&y)[kSlots], int64_t offset, bool exists) {
    const int rows = exists ? n : 0;
    return method.load(
        y, [&](int i) { return i < rows ? systems.b[offset + i * systems.columns] : T(0); });
  };
  const auto store = [&](int64_t offset, int slot, T value) {
    const int i = method.target_row(slot);
    if (i < n) systems.x[offset + i * systems.columns] = value;
  };

  T y[1][kSlots];
  SideScale<T> scale(0);
  bool is_solved = false;
  if (criteria.checks != Checks::kNone) {
    T with_probe[2][kSlots];
    scale = load(with_probe[0], first, steps > 0 && columns > 0);
    is_solved = method.check(with_probe, criteria);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) y[0][slot] = with_probe[0][slot];
  }
  const auto conclude = [&](int64_t step, const FinitenessProbe<T>& probe) {
    Status status = method.status;
    if (Lanes::any(probe.tripped()) && status == kOk) status = kNotFinite;
    if (step < steps && systems.status != nullptr && first_column == 0 && Lanes::lane() == 0) {
      systems.status[problem + step] = status;
    }
    return status;
  };
  // One right-hand side is the usual case, and for a tiny matrix the loops below cost too much.
  if (is_solved && split.problems.length == 1 && split.columns.length == 1) {
    method.finish(y[0], scale);
    FinitenessProbe<T> probe;
#pragma unroll
    for (const T& entry : y[0]) probe.see(entry);
    const Status status = conclude(0, probe);
    if (steps > 0 && columns > 0) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot)
        store(first, slot, status == kOk ? y[0][slot] : not_a_number<T>());
    }
  } else {
    for (int64_t step = 0; step < split.problems.length; ++step, first += problem_size) {
      const int64_t present = step < steps ? columns : 0;
      FinitenessProbe<T> probe;
      for (int64_t column = 0; column < split.columns.length; ++column) {
        if (!is_solved) {
          scale = load(y[0], first + column, column < present);
          method.solve(y);
        }
        is_solved = false;
        method.finish(y[0], scale);
#pragma unroll
        for (int slot = 0; slot < kSlots; ++slot) {
          probe.see(y[0][slot]);
          if (column < present) store(first + column, slot, y[0][slot]);
        }
      }
      if (conclude(step, probe) == kOk) continue;
#pragma unroll 1
      for (int64_t column = 0; column < present; ++column) {
#pragma unroll
        for (int slot = 0; slot < kSlots; ++slot) store(first + column, slot, not_a_number<T>());
      }
    }
  }
  method.refine(systems, split);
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
                        typename Method::Option option, Checks checks) {
  using Tiles = WarpTiles<typename Method::Layout::Tile>;
  constexpr int kTeams = Method::Layout::Lanes::kPerWarp;
  const auto split = WorkSplit::choose(systems.batch, systems.problems, systems.columns, kTeams);
  const int64_t blocks = ceil_div(systems.batch << split.bits(), kTeams * Tiles::kWarps);
  simt::launch(small_solve_kernel<Method>, blocks, Tiles::kThreads, stream, systems, split, option,
               SmallCriteria<Real<T>, Method::N>(checks, systems.n));
  if (split.columns.bits > 0) {
    simt::launch(join_shares_kernel<T>, systems.batch * systems.problems, kSpreadThreads, stream,
                 systems, split.columns.length);
  }
}

}  // namespace jaxsolve
