// The kernel in which a block factors a matrix, or loads its factors, tests them and solves.
#pragma once

#include "systems/chip.h"
#include "systems/failures.h"
#include "systems/stored_lu.h"

namespace jaxsolve {

inline constexpr int kMaxChipThreads = 256;

template <typename T, Form kForm>
JAXSOLVE_APART Status check_factors(int n, Criteria<Real<T>> criteria) {
  return ChipSolver<T, kForm>(n, false).check(criteria);
}

template <typename T, Form kForm>
JAXSOLVE_APART ColumnFindings solve_column(int n, bool is_scaled, bool by_warp, Column<const T> b,
                                           Column<T> x) {
  const ChipSolver<T, kForm> solver(n, kForm != Form::kCholesky && is_scaled);
  return by_warp ? solver.solve_by_warp(b, x) : solver.solve_by_thread(b, x);
}

template <typename T, Form kForm>
struct OnChip {
  Chip<T> chip;

  JAXSOLVE_INLINE T at(int i, int j) const {
    return kForm == Form::kLu ? chip.tile.at(i, j) : chip.tile.at(j, i);
  }
  JAXSOLVE_INLINE int source(int i) const { return chip.order[i]; }
  JAXSOLVE_INLINE int row_shift(int i) const { return chip.shifts[i].row; }
  JAXSOLVE_INLINE int column_shift(int j) const { return chip.shifts[j].column; }
};

// What the kernel needs to test the factors. Only stored ones come with lengths.
template <typename R>
struct ChipChecks {
  Criteria<R> criteria;
  const R* lengths;
  Status* verdicts;
};

// Few matrices with many columns get several blocks each, which all put the factors on their chips.
struct ColumnPlan {
  int blocks = 1;
  bool by_warps = true;
  bool fails_alone = true;  // a block has the whole of one problem
};

// A warp refines the columns that it has solved for, or those of its `suspects` among the lanes.
template <typename T, Form kForm>
JAXSOLVE_APART Status refine_share(const T* matrices, Sides<T> sides, ColumnPlan plan,
                                   unsigned member, unsigned share, unsigned suspects) {
  const int n = sides.x.rows, width = plan.by_warps ? 1 : kWarpSize;
  const unsigned columns = sides.x.columns, workers = warps_in_block() * width;
  const Lines<kChipSlots<T>> lines = {{kWarpSize}, n};
  const OnChip<T, kForm> factors = {SharedLayout::place<Chip<T>>(n)};
  const bool has_units = has_units_on_both_sides(lines, factors);
  Status status = kOk;
  simt::sync_warp();
  for (unsigned first = share * workers + warp_in_block() * width; first < columns;
       first += plan.blocks * workers) {
    for (unsigned j = first; j < std::min(first + width, columns); ++j) {
      if (!plan.by_warps && (suspects >> (j - first) & 1) == 0) continue;
      T y[kChipSlots<T>] = {}, r[kChipSlots<T>] = {};
      const Status of_column = refine_column(
          lines, factors, solved_column(matrices, sides, kForm, member, j), has_units, y, r);
      if (of_column == kOk) continue;
      status = of_column;
      if (!plan.fails_alone && warp_lane() == 0) report_column(sides, member, j, status);
    }
  }
  return status;
}

// A source's `fill` puts factors on the chip, and returns their status in thread 0.
template <typename T, typename Source>
__global__ void __launch_bounds__(kMaxChipThreads, sizeof(T) == 4   ? 3
                                                   : sizeof(T) == 8 ? 2
                                                                    : 1)
    on_chip_kernel(Source source, int n, Sides<T> sides, ColumnPlan plan,
                   ChipChecks<Real<T>> checks) {
  const auto chip = SharedLayout::place<Chip<T>>(n);
  const unsigned member = unsigned(simt::block()) / plan.blocks;
  const unsigned share = unsigned(simt::block()) % plan.blocks;
  const int columns = sides.x.columns;
  if (columns == 1 && simt::thread() < n) simt::prefetch(sides.b.row(member, simt::thread()));
  if (checks.lengths != nullptr && simt::thread() < n) {
    chip.lengths[simt::thread()] = checks.lengths[int64_t{member} * n + simt::thread()];
  }
  Status status = source.fill(chip, member);
  if (sides.status == nullptr && checks.verdicts == nullptr) return;
  if (simt::thread() == 0) chip.status[0] = chip.status[1] = status;
  constexpr Form kForm = Source::kForm;
  const LineShifts own =
      kForm != Form::kCholesky && simt::thread() < n ? chip.shifts[simt::thread()] : LineShifts{};
  const bool is_scaled = simt::sync_block_any(own.row != 0 || own.column != 0);
  status = chip.status[0];

  if (kForm != Form::kTransposedLu && checks.criteria.checks != Checks::kNone && status == kOk) {
    // The last warp is the likeliest to have no column.
    if (simt::thread() >= simt::threads() - kWarpSize) {
      const Status verdict = check_factors<T, kForm>(n, checks.criteria);
      if (warp_lane() == 0) chip.status[1] = verdict;
    }
    if (!plan.fails_alone) {
      simt::sync_block();
      status = chip.status[1];
    }
  }
  const int worker = plan.by_warps ? warp_in_block() : simt::thread();
  const int workers = plan.by_warps ? simt::threads() / kWarpSize : simt::threads();
  bool all_finite = true, may_need_refinement = is_scaled;
#pragma unroll 1
  for (unsigned j = share * workers + worker; j < unsigned(columns); j += plan.blocks * workers) {
    const Column<const T> b = {sides.b.row(member, 0) + j, columns, n};
    const Column<T> x = {sides.x.row(member, 0) + j, columns, n};
    const auto [finite, may_be_graded] = solve_column<T, kForm>(n, is_scaled, plan.by_warps, b, x);
    all_finite &= finite;
    may_need_refinement |= may_be_graded;
    if (!plan.fails_alone && (status != kOk || !finite)) {
      report_column(sides, member, j, status == kOk ? kNotFinite : status);
    }
  }
  bool has_stalled = false;
  if constexpr (kForm != Form::kCholesky) {
    const unsigned suspects = simt::ballot(may_need_refinement);
    if (suspects != 0 && status == kOk) {
      has_stalled = refine_share<T, kForm>(source.matrices(), sides, plan, member, share, suspects);
    }
  }
  if (!plan.fails_alone) return;
  status = kOk;
  if (simt::sync_block_any(!all_finite || has_stalled)) {
    status = simt::sync_block_any(!all_finite) ? kNotFinite : kUnstable;
  }
  if (chip.status[1] != kOk) status = chip.status[1];
  if (simt::thread() == 0) (columns > 0 ? sides.status : checks.verdicts)[member] = status;
  if (status == kOk) return;
  for (int64_t j = simt::thread(); j < columns; j += simt::threads()) {
    spoil_column(sides.x, member, j);
  }
}

template <typename T, typename Source>
void launch_on_chip(simt::Stream stream, Source source, Stack<const T> a, Sides<T> sides = {},
                    Checks checks = Checks::kNone, const Real<T>* lengths = nullptr,
                    Status* verdicts = nullptr) {
  const int n = a.rows, threads = Chip<T>::threads_for(n), columns = sides.x.columns;
  if (!fits_on_chip<T>(n, 1)) {
    throw std::invalid_argument("a matrix of order " + std::to_string(n) +
                                " does not fit in this GPU's shared memory");
  }
  ColumnPlan plan;
  if (sides.status != nullptr) {
    const int warps = threads / kWarpSize;
    const int64_t room = std::max<int64_t>(simt::current_device().multiprocessors / a.count, 1);
    plan.by_warps = ceil_div(columns, room * warps) <= 3;
    plan.blocks = plan.by_warps ? std::min(room, ceil_div(columns, warps))
                                : std::min(8 * room - 7, ceil_div(columns, threads));
    plan.fails_alone = plan.blocks == 1 && sides.problems == 1;
  }
  const simt::Shape shape = {a.count * plan.blocks, threads, SharedLayout::bytes<Chip<T>>(n)};
  const auto launch = [&] {
    simt::launch(on_chip_kernel<T, Source>, shape, stream, source, n, sides, plan,
                 ChipChecks<Real<T>>{{checks, n}, lengths, verdicts});
  };
  plan.fails_alone ? launch() : launch_and_spread_failures(stream, sides, launch);
}

}  // namespace jaxsolve
