// Cholesky factorisation by one team, in the form without square roots: A = L U with U = D L^H.
#pragma once

#include "kernels/row_layout.h"
#include "kernels/small.h"

namespace jaxsolve {

template <typename RowsLayout>
class SmallCholesky {
 public:
  using Layout = RowsLayout;
  using Option = Triangle;
  using Factors = TriangularFactors<Layout>;

  static JAXSOLVE_INLINE Status factorize(typename Layout::Tile&, Factors& factors,
                                          Triangle triangle) {
    const bool finite = load(factors, triangle);
    Lanes::sync();
    int failed_pivot = 0;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      const bool positive = eliminate(factors, k);
      if (!positive && failed_pivot == 0) failed_pivot = k + 1;
    }
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      factors.source_rows[slot] = Layout::row(slot);
      factors.source_scales[slot] = 1;
    }
    if (!finite) return kNotFinite;
    return failed_pivot == 0 ? kOk : at_pivot(kNotPositiveDefinite, failed_pivot);
  }

 private:
  using T = typename Layout::Scalar;
  using Lanes = typename Layout::Lanes;
  static constexpr int N = Layout::kOrder, kLanes = Layout::kLanes, kSlots = Layout::kSlots;

  // Fills the lower triangle of the rows, and tells whether it is finite.
  static JAXSOLVE_INLINE bool load(Factors& factors, Triangle triangle) {
    FinitenessProbe<T> probe;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int i = Layout::row(slot), end = (slot + 1) * kLanes;
      T(&row)[N] = factors.rows[slot];
      factors.upper.read(i, row, 0, end);
      if (triangle == Triangle::kBoth) {
#pragma unroll
        for (int j = 0; j < end; ++j) row[j] = mean(row[j], conj(factors.upper.at(j, i)));
      } else if (triangle == Triangle::kUpper) {
#pragma unroll
        for (int j = 0; j < end; ++j) row[j] = conj(factors.upper.at(j, i));
      }
#pragma unroll
      for (int j = 0; j < end; ++j) {
        if (j <= i) probe.see(row[j]);
      }
    }
    return !Lanes::any(probe.tripped());
  }

  // Entries above the diagonal of the rows, and below that of U, hold junk that nothing uses.
  static JAXSOLVE_INLINE bool eliminate(Factors& factors, int k) {
#pragma unroll
    for (int slot = k / kLanes; slot < kSlots; ++slot) {
      const int i = Layout::row(slot);
      const T entry = factors.rows[slot][k];
      factors.upper.at(k, i) = i == k ? T(real(entry)) : conj(entry);
    }
    Lanes::sync();
    T pivot_row[N];
    factors.upper.read(k, pivot_row, k, N);
    const Real<T> pivot = real(pivot_row[k]);
    const Divisor<Real<T>> divisor(pivot);
#pragma unroll
    for (int slot = (k + 1) / kLanes; slot < kSlots; ++slot) {
      T(&row)[N] = factors.rows[slot];
      if constexpr (kIsComplex<T>) {
        row[k] = {divisor.divide(row[k].re), divisor.divide(row[k].im)};
      } else {
        row[k] = divisor.divide(row[k]);
      }
#pragma unroll
      for (int j = k + 1; j < (slot + 1) * kLanes; ++j) {
        row[j] = multiply_add(-row[k], pivot_row[j], row[j]);
      }
    }
    return pivot >= Limits<T>::min();
  }
};

}  // namespace jaxsolve
