// Householder reduction A = U B V^H of a small tall matrix by one team, with B real and bidiagonal.
//
// `u` has A's height, and starts as A. `v` has its width.
#pragma once

#include "eigh/small_tridiagonalize.h"

namespace jaxsolve {

// x <- x - scale x v v^H for the rows of A from column k + 1 on, where v is column k of `v`.
template <typename Layout, typename T>
JAXSOLVE_INLINE void reflect_rows(const Layout& a, const Layout& v, int k, T scale) {
  constexpr int kRows = Layout::kRows, kStrip = Layout::kStrip;
  const int first = unsigned(k + 1) / kStrip * kStrip;
  ShortSums<T, Layout::kOrder> sums[kRows];
#pragma unroll 1
  for (int base = first; base < v.n; base += kStrip) {
    const auto strip = read_strip<kStrip>(v.rows_from(base, k));
#pragma unroll
    for (int s = 0; s < kStrip; ++s) {
      const auto column = a.my_rows(base + s);
#pragma unroll
      for (int r = 0; r < kRows; ++r) sums[r].add(s, column[r], strip[s]);
    }
  }
  T weights[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) weights[r] = -(sums[r].total() * scale);
#pragma unroll 1
  for (int base = first; base < v.n; base += kStrip) {
    const auto strip = read_strip<kStrip>(v.rows_from(base, k));
    typename Layout::RowPack columns[kStrip];
#pragma unroll
    for (int s = 0; s < kStrip; ++s) columns[s] = a.my_rows(base + s);
#pragma unroll
    for (int s = 0; s < kStrip; ++s) {
#pragma unroll
      for (int r = 0; r < kRows; ++r)
        columns[s][r] = multiply_add(weights[r], conj(strip[s]), columns[s][r]);
      if (base + s > k) a.my_rows(base + s) = columns[s];
    }
  }
  Layout::Lanes::sync();
}

// Leaves B in `v.swept`, and the k-th reflector of each side in column k of that side.
template <typename Layout>
JAXSOLVE_INLINE void bidiagonalize(const Layout& u, const Layout& v) {
  using T = typename Layout::Scalar;
  Real<T> coupling = 0;
  for (int k = 0; k < v.n; ++k) {
    const Reflector<Layout> left = store_reflector(u, k, k);
    if (Layout::Lanes::lane() == 0) v.swept(k) = {left.image, coupling};
    if (k == v.n - 1) break;
    reflect_later_columns(u, k, k, v.n, conj(left.scale));
    typename Layout::RowPack row;
#pragma unroll
    for (int r = 0; r < Layout::kRows; ++r) row[r] = conj(u.at(k, Layout::row(r)));
    v.my_rows(k) = row;
    Layout::Lanes::sync();
    const Reflector<Layout> right = store_reflector(v, k + 1, k);
    coupling = right.image;
    // The last reflector only turns a complex entry real.
    if (kIsComplex<T> || k < v.n - 2) reflect_rows(u, v, k, right.scale);
  }
  Layout::Lanes::sync();
}

// Replaces the `count` reflectors from the left by the first `columns` of their product.
template <typename Layout>
JAXSOLVE_INLINE void form_u(const Layout& u, int count, int columns) {
  for (int j = count; j < columns; ++j) u.my_rows(j) = Layout::unit_column(j);
  Layout::Lanes::sync();
  for (int k = count - 1; k >= 0; --k) {
    const auto scale = u.reflector_scale(k);
    reflect_later_columns(u, k, k, columns, scale);
    const auto vector = u.my_rows(k);
    auto column = Layout::unit_column(k);
#pragma unroll
    for (int r = 0; r < Layout::kRows; ++r) column[r] = multiply_add(-scale, vector[r], column[r]);
    u.my_rows(k) = column;
    Layout::Lanes::sync();
  }
}

}  // namespace jaxsolve
