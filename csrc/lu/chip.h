// LU factorisation on the chip in Crout's order: `kStep` columns of L with a thread for each row,
// then as many rows of U with a thread for each column.
#pragma once

#include "lu/equilibration.h"
#include "systems/chip.h"

namespace jaxsolve {

// As `equilibrate`, with a thread for row i and column i. It ends with a barrier.
template <typename T>
JAXSOLVE_APART void equilibrate_on_chip(Tile<T> tile, int n, LineShifts* shifts,
                                        OrderComparison* of_warps) {
  const int i = simt::thread(), length = i < n ? n : 0;
  // Calls `visit(j, a_ij, a_ji)`.
  const auto survey = [&](auto visit) {
#pragma unroll 2
    for (int j = 0; j < length; j += kChunkSize<T>) {
      const Chunk<T> entries = tile.chunk(i, j);
#pragma unroll
      for (int c = 0; c < kChunkSize<T>; ++c) visit(j + c, entries[c], tile.at(j + c, i));
    }
  };
  Bits<T> row_size = 0, column_size = 0;
  survey([&](int, T of_row, T of_column) {
    row_size = std::max(row_size, size_bits(of_row));
    column_size = std::max(column_size, size_bits(of_column));
  });
  const int row = shift_to_unit(row_size), column = shift_to_unit(column_size);
  if (i < n) shifts[i] = {int16_t(row), int16_t(column)};
  simt::sync_block();

  ExponentSpan<T> row_after, column_after;
  survey([&](int j, T of_row, T of_column) {
    const LineShifts crossing = shifts[j];
    row_after.see(of_row, crossing.column);
    column_after.see(of_column, crossing.row);
  });
  const auto of_line =
      i < n ? OrderComparison::of_line(row, column_after, column, row_after) : OrderComparison{};
  const OrderComparison of_warp = of_line.over({kWarpSize});
  if (warp_lane() == 0) of_warps[warp_in_block()] = of_warp;
  simt::sync_block();
  OrderComparison comparison;
  for (int warp = 0; warp < simt::threads() / kWarpSize; ++warp) comparison.add(of_warps[warp]);
  const LineShifts own = comparison.favours_columns()
                             ? LineShifts{int16_t(row_after.shift()), int16_t(column)}
                             : LineShifts{int16_t(row), int16_t(column_after.shift())};
  if (i < n) shifts[i] = own;
  simt::sync_block();
#pragma unroll 4
  for (int k = 0; k < length; ++k)
    tile.at(k, i) = shifted(tile.at(k, i), shifts[k].row + own.column);
  simt::sync_block();
}

template <typename T>
class ChipLu {
 public:
  // `pivots` may be null.
  JAXSOLVE_INLINE ChipLu(const Chip<T>& chip, int* pivots)
      : chip_(chip), tile_(chip.tile), pivots_(pivots) {}

  // The status is right in thread 0.
  JAXSOLVE_INLINE Status factor(bool may_scale) const {
    const int end = padded(chip_.n);
    Status status = prepare(may_scale) ? kOk : kNotFinite;
#pragma unroll 1
    for (const int first : Steps<>{0, end}) {
      const int warps = unsigned(chip_.n - first + kWarpSize - 1) / kWarpSize;
      if (warp_in_block() < warps) {
        const Status of_panel = find_columns(first, warps);
        if (status == kOk) status = of_panel;
      } else {
        chip_.panel.stand_by(panel_width(first));
      }
      simt::sync_block();
      const int j = simt::thread() < first ? simt::thread() : simt::thread() + kStep;
      if (j < end) move_rows<T>(*chip_.panel.moves, TileColumn<T>{tile_.from(first, 0), j});
      simt::sync_block();
      if (first + kStep == end) break;
      find_rows(first);
      simt::sync_block();
    }
    invert_diagonal(tile_, chip_.n, chip_.diagonal);
    return status;
  }

 private:
  using R = Real<T>;

  JAXSOLVE_INLINE int panel_width(int first) const { return std::min(+kStep, chip_.n - first); }

  // The squared lengths of this thread's row and column.
  JAXSOLVE_INLINE void measure(R& row, R& column) const {
    row = column = 0;
    if (simt::thread() >= chip_.n) return;
#pragma unroll 1
    for (const int first : Steps<>{0, chip_.n}) {
      T entries[kStep];
      tile_.from(0, first).read(simt::thread(), entries);
#pragma unroll
      for (int r = 0; r < kStep; ++r) {
        row += norm_squared(entries[r]);
        column += norm_squared(tile_.at(first + r, simt::thread()));
      }
    }
  }

  // Scales the matrix if need be, and tells whether it is finite.
  JAXSOLVE_INLINE bool prepare(bool may_scale) const {
    const int j = simt::thread();
    R row, column;
    measure(row, column);
    if (j < padded(chip_.n)) chip_.order[j] = j, chip_.shifts[j] = {};
    const R of_warp = Team<kWarpSize>::max(row);
    if (warp_lane() == 0) chip_.vectors[warp_in_block()] = of_warp;
    simt::sync_block();
    R longest = 0;
    for (int warp = 0; warp < simt::threads() / kWarpSize; ++warp) {
      longest = std::fmax(longest, real(chip_.vectors[warp]));
    }
    bool is_finite = true;
    if (simt::sync_block_any(may_scale && j < chip_.n &&
                             !(is_like_longest(row, longest) && is_in_range(column)))) {
      // The divisors are not there yet.
      equilibrate_on_chip(tile_, chip_.n, chip_.shifts,
                          reinterpret_cast<OrderComparison*>(chip_.diagonal));
      measure(row, column);
      is_finite = !simt::sync_block_any(!(column <= Limits<T>::max()));
    }
    if (j < chip_.n) chip_.lengths[j] = std::sqrt(column);
    return is_finite;
  }

  JAXSOLVE_INLINE Status find_columns(int first, int warps) const {
    const Tile<T> panel = tile_.from(0, first);
    const bool exists = first + simt::thread() < chip_.n;
    const int i = exists ? first + simt::thread() : first;
    const int origin = chip_.order[i];
    T row[kStep];
    panel.read(i, row);
    subtract_by_steps(row, first, [&](T(&part)[kStep], int start) {
#pragma unroll 2
      for (int k = start; k < start + kStep; k += kChunkSize<T>) {
        const Chunk<T> multipliers = tile_.chunk(i, k);
#pragma unroll
        for (int c = 0; c < kChunkSize<T>; ++c) {
          T known[kStep];
          panel.read(k + c, known);
#pragma unroll
          for (int j = 0; j < kStep; ++j)
            part[j] = multiply_add(-multipliers[c], known[j], part[j]);
        }
      }
    });
    const auto outcome =
        chip_.panel.eliminate(row, exists ? simt::thread() : -1, panel_width(first), first, warps);
    if (exists) {
      panel.write(first + outcome.position, row);
      chip_.order[first + outcome.position] = origin;
    }
    if (pivots_ != nullptr && simt::thread() < panel_width(first))
      pivots_[i] = first + outcome.exchange;
    return outcome.status;
  }

  JAXSOLVE_INLINE void find_rows(int first) const {
    const TileColumn<T> column = {tile_, first + kStep + simt::thread()};
    if (column.j >= chip_.n) return;
    T values[kStep];
    load_step(values, column, first);
    subtract_rows_above(values, column, first);
    solve_step<false>(values, {tile_, nullptr, true}, first);
    store_step(values, column, first);
  }

  const Chip<T>& chip_;
  Tile<T> tile_;
  int* pivots_;
};

}  // namespace jaxsolve
