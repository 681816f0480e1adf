// Cholesky factorisation on the chip, `kStep` rows of U at a time, with a thread for each column.
// U^H is kept in the lower triangle too, so that every product reads along rows.
#pragma once

#include "cholesky/steps.h"
#include "common/symmetry.h"
#include "common/triangle.h"
#include "systems/chip.h"

namespace jaxsolve {

template <typename T>
class ChipCholesky {
 public:
  JAXSOLVE_INLINE explicit ChipCholesky(const Chip<T>& chip) : chip_(chip), tile_(chip.tile) {}

  // Leaves the failing pivot, counted from 1, in thread 0. Tells whether the input was plainly
  // finite, and plainly Hermitian if both triangles count.
  JAXSOLVE_INLINE bool factor(Triangle triangle, int& failed_pivot) {
    const int end = padded(chip_.n);
    const T a01 = tile_.at(0, 1), a10 = tile_.at(1, 0);
    R least = Limits<R>::infinity();
    for (int i = warp_lane(); i < chip_.n; i += kWarpSize)
      least = std::fmin(least, real(tile_.at(i, i)));
    least = -Team<kWarpSize>::max(-least);
    if (const int i = simt::thread(); i < chip_.n)
      chip_.lengths[i] = std::sqrt(real(tile_.at(i, i)));
    simt::sync_block();
    failed_pivot = 0;
#pragma unroll 1
    for (const int first : Steps<>{0, end}) {
      const int j = first + simt::thread();
      const TileColumn<T> column = {tile_, j};
      T values[kStep] = {};
      if (j < end) {
        load(values, triangle, first, j);
        subtract_rows_above(values, column, first);
      }
      if (warp_in_block() == 0) {
        const int failed_here = factor_diagonal(values, first);
        if (failed_pivot == 0) failed_pivot = failed_here;
        if (j < end) mirror(tile_, values, first, j);
      }
      simt::sync_block();
      if (first + kWarpSize >= end) continue;
      if (warp_in_block() > 0 && j < end) {
        divide_by_block(values, tile_, chip_.diagonal, first);
        store_step(values, column, first);
        mirror(tile_, values, first, j);
      }
      simt::sync_block();
    }
    const bool is_plain = triangle == Triangle::kBoth
                              ? is_plainly_hermitian(differences_, least, a01, a10)
                              : !probe_.tripped();
    return !simt::sync_block_any(!is_plain);
  }

 private:
  using R = Real<T>;

  JAXSOLVE_INLINE void load(T (&values)[kStep], Triangle triangle, int first, int j) {
    T transposed[kStep];
    load_step(values, TileColumn<T>{tile_, j}, first);
    tile_.from(0, first).read(j, transposed);
    if (triangle == Triangle::kBoth) {
#pragma unroll
      for (int r = 0; r < kStep; ++r) {
        const T difference = values[r] - conj(transposed[r]);
        differences_ += norm_squared(difference);
        values[r] = values[r] - difference * R(0.5);
      }
      return;
    }
#pragma unroll
    for (int r = 0; r < kStep; ++r) {
      if (triangle == Triangle::kLower) values[r] = conj(transposed[r]);
      if (first + r <= j) probe_.see(values[r]);
    }
  }

  // By the first warp, whose other lanes finish their columns on the way.
  JAXSOLVE_INLINE int factor_diagonal(T (&values)[kStep], int first) const {
    const Tile<T> block = tile_.from(first, first);
    const int lane = warp_lane(), width = chip_.n - first;
    R own_pivot = 1, own_root = 1;
    simt::sync_warp();
    R next = real(values[0]);
#pragma unroll
    for (int r = 0; r < kStep; ++r) {
      const R pivot = Team<kWarpSize>::broadcast(lane < width ? next : R(1), r);
      values[r] = values[r] * reciprocal_sqrt(pivot);
      if (lane == r && r < width) own_pivot = pivot, values[r] = own_root = real(values[r]);
      // The next pivot need not wait for shared memory.
      if (r + 1 < kStep) next = real(multiply_add(-conj(values[r]), values[r], values[r + 1]));
      if (lane < padded(width)) block.at(r, lane) = values[r];
      simt::sync_warp();
      pass_down(values, block, r);
    }
    simt::sync_warp();
    if (lane < kStep) chip_.diagonal[first + lane] = Divisor<T>(own_root);
    const unsigned failed = simt::ballot(!(own_pivot >= Limits<T>::min()));
    return failed == 0 ? 0 : first + simt::lowest_bit(failed) + 1;
  }

  const Chip<T>& chip_;
  Tile<T> tile_;
  FinitenessProbe<T> probe_;
  R differences_ = 0;
};

}  // namespace jaxsolve
