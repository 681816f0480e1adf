// LU factorisation on the chip in Crout's order: `kStep` columns of L with a thread for each row,
// then as many rows of U with a thread for each column.
#pragma once

#include "kernels/dense/chip.h"

namespace jaxsolve {

template <typename T>
class ChipLu {
 public:
  JAXSOLVE_INLINE explicit ChipLu(const Chip<T>& chip) : chip_(chip), tile_(chip.tile) {}

  // The status is right in thread 0.
  JAXSOLVE_INLINE Status factor() const {
    const int end = padded(chip_.n);
    Status status = simt::sync_block_any(!scale_column()) ? kNotFinite : kOk;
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
  JAXSOLVE_INLINE int panel_width(int first) const { return std::min(+kStep, chip_.n - first); }

  // Tells whether this thread's column is finite.
  JAXSOLVE_INLINE bool scale_column() const {
    const int j = simt::thread();
    if (j >= padded(chip_.n)) return true;
    Bits<T> size = 0;
#pragma unroll 1
    for (const int first : Steps<>{0, chip_.n}) {
#pragma unroll
      for (int r = 0; r < kStep; ++r) size = std::max(size, size_bits(tile_.at(first + r, j)));
    }
    const Real<T> factor = safe_scale(size);
    if (factor != 1) {
#pragma unroll 1
      for (int i = 0; i < chip_.n; ++i) tile_.at(i, j) = tile_.at(i, j) * factor;
    }
    chip_.scales[j] = factor;
    chip_.order[j] = j;
    return size <= magnitude_bits(Limits<T>::max());
  }

  JAXSOLVE_INLINE Status find_columns(int first, int warps) const {
    const Tile<T> panel = tile_.from(0, first);
    const bool exists = first + simt::thread() < chip_.n;
    const int i = exists ? first + simt::thread() : first;
    const int origin = chip_.order[i];
    T row[kStep];
    panel.read(i, row);
#pragma unroll 2
    for (int k = 0; k < first; k += kChunkSize<T>) {
      const Chunk<T> multipliers = tile_.chunk(i, k);
#pragma unroll
      for (int c = 0; c < kChunkSize<T>; ++c) {
        T known[kStep];
        panel.read(k + c, known);
#pragma unroll
        for (int j = 0; j < kStep; ++j) row[j] = multiply_add(-multipliers[c], known[j], row[j]);
      }
    }
    const auto outcome =
        chip_.panel.eliminate(row, exists ? simt::thread() : -1, panel_width(first), first, warps);
    if (exists) {
      panel.write(first + outcome.position, row);
      chip_.order[first + outcome.position] = origin;
    }
    return outcome.status;
  }

  JAXSOLVE_INLINE void find_rows(int first) const {
    const TileColumn<T> column = {tile_, first + kStep + simt::thread()};
    if (column.j >= chip_.n) return;
    T values[kStep];
    load_step(values, column, first);
    subtract_known(values, tile_.from(first, 0), column, 0, first);
    solve_step<false>(values, {tile_, nullptr, true}, first);
    store_step(values, column, first);
  }

  const Chip<T>& chip_;
  Tile<T> tile_;
};

}  // namespace jaxsolve
