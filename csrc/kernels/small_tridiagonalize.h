// Householder reduction A = Q T Q^H of a small Hermitian matrix by one team, with T real.
#pragma once

#include "kernels/column_layout.h"

namespace jaxsolve {

// H = I - scale v v^H, with v zero down to row k and one in row k + 1.
template <typename Layout>
struct Reflector {
  typename Layout::RowPack v;
  typename Layout::Scalar scale;
  Real<typename Layout::Scalar> image;  // what H^H leaves of column k below the diagonal
};

template <typename Layout>
JAXSOLVE_INLINE Reflector<Layout> make_reflector(const Layout& matrix, int k) {
  using T = typename Layout::Scalar;
  using R = Real<T>;
  Reflector<Layout> h = {matrix.my_rows(k), T(0), 0};
  const T head = matrix.at(k + 1, k);
  R tail = 0;
#pragma unroll
  for (int r = 0; r < Layout::kRows; ++r) {
    if (Layout::row(r) > k + 1) tail += norm_squared(h.v[r]);
  }
  tail = Layout::Lanes::sum(tail);
  const bool needed = tail + imag(head) * imag(head) >= WorkingRange<R>::kLeastSquare;
  h.image = needed ? -std::copysign(std::sqrt(norm_squared(head) + tail), real(head)) : real(head);
  const Divisor<T> length(head - T(h.image));
  if (needed) h.scale = Divisor<T>(T(h.image)).divide(T(h.image) - head);
#pragma unroll
  for (int r = 0; r < Layout::kRows; ++r) {
    const int i = Layout::row(r);
    h.v[r] = needed && i > k + 1 ? length.divide(h.v[r]) : T(i == k + 1 ? 1 : 0);
  }
  return h;
}

// A <- H^H A H = A - v w^H - w v^H past row and column k. Column k already holds v.
template <typename Layout>
JAXSOLVE_INLINE void reflect_both_sides(const Layout& matrix, const Reflector<Layout>& h, int k) {
  using T = typename Layout::Scalar;
  constexpr int kRows = Layout::kRows;
  typename Layout::RowPack w = {};
#pragma unroll 4
  for (int j = k + 1; j < matrix.n; ++j) {
    const auto column = matrix.my_rows(j);
    const T v_j = matrix.at(j, k);
#pragma unroll
    for (int r = 0; r < kRows; ++r) w[r] = multiply_add(column[r], v_j, w[r]);
  }
  T overlap = T(0);
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    w[r] = Layout::row(r) > k ? w[r] * h.scale : T(0);
    overlap = multiply_add(conj(w[r]), h.v[r], overlap);
  }
  const T correction = Layout::Lanes::sum(overlap) * h.scale * Real<T>(-0.5);
#pragma unroll
  for (int r = 0; r < kRows; ++r) w[r] = multiply_add(correction, h.v[r], w[r]);
  matrix.my_update() = w;
  Layout::Lanes::sync();

  // Loads run a column ahead, since the compiler may not move them across the store.
  auto column = matrix.my_rows(k + 1);
  T v_j = T(1), w_j = matrix.update(k + 1);
#pragma unroll 2
  for (int j = k + 1; j < matrix.n; ++j) {
    const int next = std::min(j + 1, matrix.n - 1);
    const auto next_column = matrix.my_rows(next);
    const T next_v = matrix.at(next, k), next_w = matrix.update(next);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      column[r] = multiply_add(-h.v[r], conj(w_j), multiply_add(-w[r], conj(v_j), column[r]));
    }
    matrix.my_rows(j) = column;
    column = next_column;
    v_j = next_v;
    w_j = next_w;
  }
}

// Leaves T in `swept`, and reflector k in column k.
template <typename Layout>
JAXSOLVE_INLINE void tridiagonalize(const Layout& matrix) {
  using T = typename Layout::Scalar;
  using Lanes = typename Layout::Lanes;
  Real<T> coupling = 0;
  for (int k = 0; k < matrix.n; ++k) {
    if (Lanes::lane() == 0) matrix.swept(k) = {real(matrix.at(k, k)), coupling};
    if (k == matrix.n - 1) break;
    const Reflector<Layout> h = make_reflector(matrix, k);
    coupling = h.image;
    Lanes::sync();
    matrix.my_rows(k) = h.v;
    if (Lanes::lane() == 0) matrix.reflector_scale(k) = h.scale;
    Lanes::sync();
    // The last reflector only turns a complex entry real.
    if (kIsComplex<T> || k < matrix.n - 2) reflect_both_sides(matrix, h, k);
    Lanes::sync();
  }
  Lanes::sync();
}

// Replaces the reflectors by their product Q, last one first. Here a lane takes whole columns.
template <typename Layout>
JAXSOLVE_INLINE void form_q(const Layout& matrix) {
  using T = typename Layout::Scalar;
  using Lanes = typename Layout::Lanes;
  constexpr int kRows = Layout::kRows;
  const int packs = (matrix.n + kRows - 1) / kRows;
  for (int first = matrix.n - 1; first >= 0; --first) {
    typename Layout::RowPack unit;
#pragma unroll
    for (int r = 0; r < kRows; ++r) unit[r] = T(Layout::row(r) == first ? 1 : 0);
    matrix.my_rows(first) = unit;
    Lanes::sync();
    if (first == 0) break;
    const int k = first - 1;
    const T scale = matrix.reflector_scale(k);
    for (int j = first + Lanes::lane(); j < matrix.n; j += Layout::kLanes) {
      T overlap = T(0);
#pragma unroll 2
      for (int p = first / kRows; p < packs; ++p) {
        const auto v = matrix.pack(p, k), column = matrix.pack(p, j);
#pragma unroll
        for (int r = 0; r < kRows; ++r) overlap = multiply_add(conj(v[r]), column[r], overlap);
      }
      const T weight = -(scale * overlap);
#pragma unroll 2
      for (int p = first / kRows; p < packs; ++p) {
        const auto v = matrix.pack(p, k);
        auto column = matrix.pack(p, j);
#pragma unroll
        for (int r = 0; r < kRows; ++r) column[r] = multiply_add(v[r], weight, column[r]);
        matrix.pack(p, j) = column;
      }
    }
    Lanes::sync();
  }
}

}  // namespace jaxsolve
