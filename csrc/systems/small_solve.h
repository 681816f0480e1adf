// The kernel that the small solvers share: stage a matrix, factor it, solve its right-hand sides.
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

  // `least_share` is the columns that repay a factorisation.
  static WorkSplit choose(int64_t batch, int64_t problems, int64_t columns, int teams_per_warp,
                          int least_share) {
    constexpr int64_t kBusyWarps = 2048;
    WorkSplit split = {{0, problems}, {0, columns}};
    while (batch << split.bits() < kBusyWarps * teams_per_warp &&
           split.problems.length * split.columns.length >= 2 * least_share) {
      AxisSplit& axis = split.problems.length > 1 ? split.problems : split.columns;
      axis = {axis.bits + 1, ceil_div(axis.length, 2)};
    }
    return split;
  }
};

template <typename Layout>
JAXSOLVE_INLINE int64_t first_item_of_warp() {
  return WarpTiles<typename Layout::Tile>::warp_in_grid() * Layout::Lanes::kPerWarp;
}

// Waits for the team's staged matrix, and pads it with the identity.
template <typename Layout, typename T>
JAXSOLVE_INLINE SmallMember<T> await_member(Stack<const T> a, int64_t member) {
  simt::await_copies();
  simt::sync_warp();
  const int n = a.rows;
  for (int slot = 0; slot < Layout::kSlots; ++slot) {
    const int i = Layout::row(slot);
    if (i >= n)
      WarpTiles<typename Layout::Tile>::mine().matrices[Layout::Lanes::index()].at(i, i) = 1;
  }
  Layout::Lanes::sync();
  return {a.data + std::min(member, a.count - 1) * (n * n), n, member < a.count};
}

template <typename Method>
JAXSOLVE_INLINE void test_factors(Method& method,
                                  const SmallCriteria<typename Method::R, Method::N>& criteria) {
  typename Method::T probe[1][Method::kSlots];
  if (criteria.checks != Checks::kNone) method.check(probe, criteria);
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
//   check(y, criteria) tests the factors in the last of y, and tells whether it solved the other
//   finish(y, scale)   undoes the scaling
//   target_row(slot)   where an entry goes in x
//   refine(...)        if it `kRefines`, corrects the team's share of x where that is needed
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
  const int64_t first_item = first_item_of_warp<Layout>();
  if (first_item >> split.bits() >= systems.batch) return;
  typename Layout::Tile& tile = Tiles::mine();
  stage_matrices(tile.matrices, systems.matrices(), first_item, split.bits());

  const Share share = split.share_of(first_item + Lanes::index());
  const int64_t member = share.member, first_problem = share.problem, first_column = share.column;
  const int64_t problem_size = n * systems.columns;
  if (member < systems.batch && systems.columns == 1) {
    const int i = Lanes::lane() * kSlots;
    if (i < n) simt::prefetch(systems.b + member * systems.problems * problem_size + i);
  }
  Method method(tile, await_member<Layout>(systems.matrices(), member), option);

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
  if constexpr (Method::kRefines) method.refine(systems, split);
}

inline constexpr int kSpreadThreads = 256;

// Where teams shared a problem's columns, fails the whole problem if one share failed.
template <typename T>
__global__ void join_shares_kernel(SmallSystems<T> systems, int64_t share_length) {
  const int64_t problem = simt::block(), size = systems.n * systems.columns;
  T* x = systems.x + problem * size;
  bool has_failure = false, has_success = false;
  for (int64_t share = simt::thread(); share * share_length < systems.columns;
       share += kSpreadThreads) {
    (std::isnan(real(x[share * share_length])) ? has_failure : has_success) = true;
  }
  if (!simt::sync_block_any(has_failure) || !simt::sync_block_any(has_success)) return;
  for (int64_t i = simt::thread(); i < size; i += kSpreadThreads) x[i] = not_a_number<T>();
  if (simt::thread() == 0 && systems.status != nullptr && systems.status[problem] == kOk) {
    systems.status[problem] = kNotFinite;
  }
}

template <typename Method, typename Kernel, typename T>
void launch_shares(simt::Stream stream, Kernel kernel, const SmallSystems<T>& systems,
                   typename Method::Option option, Checks checks, int least_share) {
  using Tiles = WarpTiles<typename Method::Layout::Tile>;
  constexpr int kTeams = Method::Layout::Lanes::kPerWarp;
  const auto split =
      WorkSplit::choose(systems.batch, systems.problems, systems.columns, kTeams, least_share);
  const int64_t blocks = ceil_div(systems.batch << split.bits(), kTeams * Tiles::kWarps);
  simt::launch(kernel, blocks, Tiles::kThreads, stream, systems, split, option,
               SmallCriteria<Real<T>, Method::N>(checks, systems.n));
  if (split.columns.bits > 0) {
    simt::launch(join_shares_kernel<T>, systems.batch * systems.problems, kSpreadThreads, stream,
                 systems, split.columns.length);
  }
}

template <typename Method, typename T>
void launch_small_solve(simt::Stream stream, const SmallSystems<T>& systems,
                        typename Method::Option option, Checks checks) {
  launch_shares<Method>(stream, small_solve_kernel<Method>, systems, option, checks, 8);
}

}  // namespace jaxsolve
