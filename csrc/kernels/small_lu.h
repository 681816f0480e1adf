// LU factorisation with partial pivoting by one team. Rows stay in their lanes while they are
// eliminated, and are put in pivot order once, at the end.
#pragma once

#include "kernels/row_layout.h"
#include "kernels/scaling.h"
#include "kernels/small.h"

namespace jaxsolve {

template <typename RowsLayout>
class SmallLu {
 public:
  using Layout = RowsLayout;
  using Option = bool;
  using Factors = TriangularFactors<Layout>;

  static JAXSOLVE_INLINE Status factorize(typename Layout::Tile& tile, Factors& factors,
                                          bool transpose) {
    if (transpose) scale_columns(tile, factors.upper);
    Status status = load(factors, transpose) ? kOk : kNotFinite;
    Lanes::sync();
    int positions[kSlots];
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) positions[slot] = kUnplaced;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      const Real<T> size = publish_pivot_row(factors, positions, k);
      if (status == kOk && size < Limits<T>::min()) status = at_pivot(kSingular, k + 1);
      if (status == kOk && size > Limits<T>::max()) status = kNotFinite;
      Lanes::sync();
      if (k < N - 1) eliminate(factors, positions, k);
    }
    reorder(tile, factors, positions);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int exponent =
          transpose ? tile.row_exponents[factors.source_rows[slot]][Lanes::index()] : 0;
      factors.source_scales[slot] = Binary<Real<T>>::power(exponent);
    }
    return status;
  }

 private:
  using T = typename Layout::Scalar;
  using Lanes = typename Layout::Lanes;
  static constexpr int N = Layout::kOrder, kLanes = Layout::kLanes, kSlots = Layout::kSlots;
  static constexpr int kUnplaced = N;

  static JAXSOLVE_INLINE bool load(Factors& factors, bool transpose) {
    FinitenessProbe<T> probe;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      T(&row)[N] = factors.rows[slot];
      if (transpose) {
#pragma unroll
        for (int j = 0; j < N; ++j) row[j] = factors.upper.at(j, Layout::row(slot));
      } else {
        factors.upper.read(Layout::row(slot), row, 0, N);
      }
#pragma unroll
      for (int j = 0; j < N; ++j) probe.see(row[j]);
    }
    return !Lanes::any(probe.tripped());
  }

  // They become rows of the transpose, where their scales would matter. The loops stay rolled,
  // or the compiler would give up on keeping the largest matrices in registers.
  static JAXSOLVE_INLINE void scale_columns(typename Layout::Tile& tile,
                                            typename Layout::Matrix& a) {
#pragma unroll 1
    for (int j = Lanes::lane(); j < N; j += kLanes) {
      Bits<T> size = 0;
#pragma unroll 4
      for (int i = 0; i < N; ++i) size = std::max(size, size_bits(a.at(i, j)));
      const int exponent = -Binary<Real<T>>::exponent_of(from_bits(size));
      tile.row_exponents[j][Lanes::index()] = exponent;
#pragma unroll 4
      for (int i = 0; i < N; ++i) a.at(i, j) = a.at(i, j) * Binary<Real<T>>::power(exponent);
    }
  }

  // Makes the unplaced row with the largest entry in column k row k of U. Returns that size.
  static JAXSOLVE_INLINE Real<T> publish_pivot_row(Factors& factors, int (&positions)[kSlots],
                                                   int k) {
    Real<T> best = -1;
    int best_slot = 0;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      // NaN counts as infinite, so that some row always wins and the order stays a permutation.
      const Real<T> size = std::fmin(sum_of_parts(factors.rows[slot][k]), Limits<T>::infinity());
      if (positions[slot] == kUnplaced && size > best) {
        best = size;
        best_slot = slot;
      }
    }
    const Real<T> largest = Lanes::max(best);
    const bool won = simt::lowest_bit(Lanes::ballot(best == largest)) == Lanes::lane();
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (won && slot == best_slot) {
        positions[slot] = k;
        factors.upper.write(k, factors.rows[slot], k, N);
      }
    }
    return largest;
  }

  static JAXSOLVE_INLINE void eliminate(Factors& factors, const int (&positions)[kSlots], int k) {
    T pivot_row[N];
    factors.upper.read(k, pivot_row, k, N);
    const Divisor<T> pivot(pivot_row[k]);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      T(&row)[N] = factors.rows[slot];
      const bool unplaced = positions[slot] == kUnplaced;
      const T multiplier = unplaced ? pivot.divide(row[k]) : T(0);
      if (unplaced) row[k] = multiplier;
#pragma unroll
      for (int j = k + 1; j < N; ++j) row[j] = multiply_add(-multiplier, pivot_row[j], row[j]);
    }
  }

  static JAXSOLVE_INLINE void reorder(typename Layout::Tile& tile, Factors& factors,
                                      const int (&positions)[kSlots]) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      factors.upper.write(positions[slot], factors.rows[slot], 0, N);
      tile.pivot_rows[positions[slot]][Lanes::index()] = Layout::row(slot);
    }
    Lanes::sync();
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      factors.upper.read(Layout::row(slot), factors.rows[slot], 0, (slot + 1) * kLanes);
      factors.source_rows[slot] = tile.pivot_rows[Layout::row(slot)][Lanes::index()];
    }
  }
};

}  // namespace jaxsolve
