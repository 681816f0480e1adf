// Cholesky factorisation by one team, in the form without square roots: A = L U with U = D L^H.
#pragma once

#include "cholesky/cholesky.h"
#include "common/symmetry.h"
#include "device/size_classes.h"
#include "systems/checks.h"
#include "systems/small_wide.h"

namespace jaxsolve {

// The kernels other than the narrow solve have fewer classes, since each takes seconds to compile.
// clang-format off
template <typename... Larger>
using CoarseCholeskySizes = SizeClasses<
    SizeClass< 4,  1,  2,  2>,
    SizeClass< 8,  2,  4,  4>,
    SizeClass<16,  8,  8, 16>, Larger...>;
// clang-format on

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

  static constexpr bool kRefines = false, kInverts = false;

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

  template <int kCount>
  JAXSOLVE_INLINE bool check(T (&y)[kCount][kSlots], const SmallCriteria<R, N>& criteria) {
    T(&probe)[kSlots] = y[kCount - 1];
    R starts[kSlots];
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      // The exponent alone gives the root to a factor of two, which is enough.
      const R root = Binary<R>::power(Binary<R>::exponent_of(diagonal_[slot]) >> 1);
      probe[slot] = starts[slot] = criteria.probe[Layout::row(slot)] * root;
    }
    solve(y);
    R squared_length = 0, overlap = 0;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      squared_length += real(probe[slot] * diagonal_[slot] * conj(probe[slot]));
      overlap += starts[slot] * real(probe[slot]);
    }
    const Status verdict = criteria.judge_cholesky(Lanes::sum(squared_length), Lanes::sum(overlap));
    if (status == kOk) status = verdict;
    return true;
  }

  JAXSOLVE_INLINE void finish(T (&)[kSlots], SideScale<T>) const {}
  JAXSOLVE_INLINE int target_row(int slot) const { return Layout::row(slot); }

  // Leaves L in the tile too, below U.
  JAXSOLVE_INLINE void share_factors() {
    Lanes::sync();
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int i = Layout::row(slot), end = (slot + 1) * kLanes;
      T row[N];
      factors_.upper.read(i, row, 0, end);
#pragma unroll
      for (int j = 0; j < end; ++j) row[j] = j < i ? factors_.rows[slot][j] : row[j];
      factors_.upper.write(i, row, 0, end);
    }
  }

  JAXSOLVE_INLINE void solve(LaneColumns<Layout>& columns) {
    columns.template substitute<false>(factors_.upper, n_);
    columns.template substitute<true>(factors_.upper, n_);
  }

  static JAXSOLVE_INLINE SideScale<T> scale_for(int level) { return SideScale<T>(level); }
  JAXSOLVE_INLINE int row_of_b(int i) const { return i; }
  JAXSOLVE_INLINE int row_of_x(int i) const { return i; }
  JAXSOLVE_INLINE bool has_shifts() const { return false; }
  JAXSOLVE_INLINE int shift_of_b(int) const { return 0; }
  JAXSOLVE_INLINE int shift_of_x(int) const { return 0; }

  // Leaves the factor that has square roots in the tile, with zeros in its other triangle.
  JAXSOLVE_INLINE void take_roots(bool upper) {
    auto& tile = factors_.upper;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int i = Layout::row(slot), begin = slot * kLanes;
      T(&row)[N] = factors_.rows[slot];
      tile.read(i, row, begin, N);
      const R root = std::sqrt(real(tile.at(i, i)));
      const Divisor<R> divisor(root);
#pragma unroll
      for (int j = 0; j < N; ++j) {
        const bool is_above = j >= begin + kLanes || (j > begin && j > i);
        row[j] = is_above ? divisor.divide(row[j]) : T(j >= begin && j == i ? root : 0);
      }
    }
    Lanes::sync();
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (upper) {
        tile.write(Layout::row(slot), factors_.rows[slot], 0, N);
        continue;
      }
#pragma unroll
      for (int j = 0; j < N; ++j) tile.at(j, Layout::row(slot)) = conj(factors_.rows[slot][j]);
    }
  }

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
      row[k] = divisor.divide(row[k]);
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
