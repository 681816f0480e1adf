// Cholesky factorisation by one team, in the form without square roots: A = L U with U = D L^H.
#pragma once

#include "cholesky/cholesky.h"
#include "common/symmetry.h"
#include "systems/checks.h"
#include "systems/small_solve.h"

namespace jaxsolve {

template <typename RowsLayout>
class SmallCholesky {
 public:
  using Layout = RowsLayout;
  using Option = Triangle;
  using T = typename Layout::Scalar;
  using R = Real<T>;
  static constexpr int N = Layout::kOrder, kLanes = Layout::kLanes, kSlots = Layout::kSlots;

  // The most that leave room for twelve warps.
  static constexpr int kMaxRegisters = sizeof(T) == 4 && N >= 24 && N <= 32 ? 168 : 0;

  Status status;

  JAXSOLVE_INLINE SmallCholesky(typename Layout::Tile& tile, SmallMember<T> member,
                                Triangle triangle)
      : factors_(tile.matrices[Lanes::index()]), n_(member.n) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      diagonal_[slot] = real(factors_.upper.at(Layout::row(slot), Layout::row(slot)));
    }
    status =
        triangle == Triangle::kBoth ? load_hermitian_part(member.exists) : load_triangle(triangle);
    Lanes::sync();
    int failed_pivot = 0;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      const bool positive = eliminate(factors_, k);
      if (!positive && failed_pivot == 0) failed_pivot = k + 1;
    }
    if (status == kOk && failed_pivot != 0) status = at_pivot(kNotPositiveDefinite, failed_pivot);
  }

  template <typename Side>
  JAXSOLVE_INLINE SideScale<T> load(T (&y)[kSlots], Side b) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) y[slot] = b(Layout::row(slot));
    return SideScale<T>(0);
  }

  template <int kCount>
  JAXSOLVE_INLINE void solve(T (&y)[kCount][kSlots]) {
    factors_.solve_lower(y);
    factors_.solve_upper(y);
  }

  JAXSOLVE_INLINE bool check(T (&y)[2][kSlots], const SmallCriteria<R, N>& criteria) {
    R starts[kSlots];
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      // The exponent alone gives the root to a factor of two, which is enough.
      const R root = Binary<R>::power(Binary<R>::exponent_of(diagonal_[slot]) >> 1);
      y[1][slot] = starts[slot] = criteria.probe[Layout::row(slot)] * root;
    }
    solve(y);
    R squared_length = 0, overlap = 0;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      squared_length += real(y[1][slot] * diagonal_[slot] * conj(y[1][slot]));
      overlap += starts[slot] * real(y[1][slot]);
    }
    const Status verdict = criteria.judge_cholesky(Lanes::sum(squared_length), Lanes::sum(overlap));
    if (status == kOk) status = verdict;
    return true;
  }

  JAXSOLVE_INLINE void finish(T (&)[kSlots], SideScale<T>) const {}
  JAXSOLVE_INLINE int target_row(int slot) const { return Layout::row(slot); }
  JAXSOLVE_INLINE void refine(const SmallSystems<T>&, WorkSplit) const {}

 private:
  using Lanes = typename Layout::Lanes;
  using Factors = TriangularFactors<Layout>;

  // These two fill the lower triangle of the rows.
  JAXSOLVE_INLINE Status load_hermitian_part(bool exists) {
    auto& a = factors_.upper;
    R differences = 0, least = Limits<R>::infinity();
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int i = Layout::row(slot), end = (slot + 1) * kLanes;
      T(&row)[N] = factors_.rows[slot];
      a.read(i, row, 0, end);
#pragma unroll
      for (int j = 0; j < end; ++j) {
        const T difference = row[j] - conj(a.at(j, i));
        differences += norm_squared(difference);
        row[j] = row[j] - difference * R(0.5);
      }
      if (i < n_) least = std::fmin(least, diagonal_[slot]);
    }
    const bool is_plain =
        is_plainly_hermitian(differences, -Lanes::max(-least), a.at(0, 1), a.at(1, 0));
    if (simt::ballot(exists && !is_plain) == 0) return kOk;
    return judge_symmetry<T>(Layout::lines(n_), [&](int i, int j) { return a.at(i, j); });
  }

  JAXSOLVE_INLINE Status load_triangle(Triangle triangle) {
    FinitenessProbe<T> probe;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int i = Layout::row(slot), end = (slot + 1) * kLanes;
      T(&row)[N] = factors_.rows[slot];
      factors_.upper.read(i, row, 0, end);
      if (triangle == Triangle::kUpper) {
#pragma unroll
        for (int j = 0; j < end; ++j) row[j] = conj(factors_.upper.at(j, i));
      }
#pragma unroll
      for (int j = 0; j < end; ++j) {
        if (j <= i) probe.see(row[j]);
      }
    }
    return Lanes::any(probe.tripped()) ? kNotFinite : kOk;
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

  Factors factors_;
  int n_;
  R diagonal_[kSlots];  // of the matrix
};

}  // namespace jaxsolve
