// Householder reduction A = Q T Q^H of a small Hermitian matrix by one team, with T real.
#pragma once

#include "device/householder.h"
#include "eigh/column_layout.h"

namespace jaxsolve {

template <int kStrip, typename T, int kRows>
JAXSOLVE_INLINE Pack<T, kStrip> read_strip(const Pack<T, kRows>* packs) {
  static_assert(kStrip % kRows == 0);
  Pack<T, kStrip> strip;
#pragma unroll
  for (int p = 0; p < kStrip / kRows; ++p) {
    const Pack<T, kRows> pack = packs[p];
#pragma unroll
    for (int r = 0; r < kRows; ++r) strip[p * kRows + r] = pack[r];
  }
  return strip;
}

template <int kStrip, typename T, int kRows>
JAXSOLVE_INLINE void write_strip(Pack<T, kRows>* packs, const Pack<T, kStrip>& strip) {
#pragma unroll
  for (int p = 0; p < kStrip / kRows; ++p) {
    Pack<T, kRows> pack;
#pragma unroll
    for (int r = 0; r < kRows; ++r) pack[r] = strip[p * kRows + r];
    packs[p] = pack;
  }
}

// A sum of products, in four parts if it is long, by their places in a strip. In one long sum, the
// rounding errors of equal terms would add up.
template <typename T, int kTerms>
class ShortSums {
 public:
  JAXSOLVE_INLINE void add(int place, T x, T y) {
    parts_[place % kParts] = multiply_add(x, y, parts_[place % kParts]);
  }
  JAXSOLVE_INLINE T total() const {
    if constexpr (kParts == 1) {
      return parts_[0];
    } else {
      return (parts_[0] + parts_[1]) + (parts_[2] + parts_[3]);
    }
  }

 private:
  static constexpr int kParts = kTerms >= 16 ? 4 : 1;
  T parts_[kParts] = {};
};

// H = I - scale v v^H, with v one in the row of its head and zero above.
template <typename Layout>
struct Reflector {
  typename Layout::RowPack v;
  typename Layout::Scalar scale;
  Real<typename Layout::Scalar> image;  // what H^H leaves of the column from that row on
};

template <typename Layout>
JAXSOLVE_INLINE Reflector<Layout> make_reflector(const Layout& matrix, int head_row, int k) {
  using T = typename Layout::Scalar;
  using R = Real<T>;
  typename Layout::RowPack v = matrix.my_rows(k);
  const T head = matrix.at(head_row, k);
  R tail = 0;
#pragma unroll
  for (int r = 0; r < Layout::kRows; ++r) {
    if (Layout::row(r) > head_row) tail += norm_squared(v[r]);
  }
  tail = Layout::Lanes::sum(tail);
  const Householder<T> h(head, tail,
                         tail + imag(head) * imag(head) >= WorkingRange<R>::kLeastSquare);
#pragma unroll
  for (int r = 0; r < Layout::kRows; ++r) {
    const int i = Layout::row(r);
    v[r] = i > head_row ? v[r] * h.tail_factor : T(i == head_row ? 1 : 0);
  }
  return {v, h.scale, real(h.image)};
}

// Turns column k into the reflector for its entries from `head_row` on.
template <typename Layout>
JAXSOLVE_INLINE Reflector<Layout> store_reflector(const Layout& matrix, int head_row, int k) {
  using Lanes = typename Layout::Lanes;
  const Reflector<Layout> h = make_reflector(matrix, head_row, k);
  Lanes::sync();
  matrix.my_rows(k) = h.v;
  if (Lanes::lane() == 0) matrix.reflector_scale(k) = h.scale;
  Lanes::sync();
  return h;
}

// A <- H^H A H = A - v w^H - w v^H past row and column k. Column k already holds v.
template <typename Layout>
JAXSOLVE_INLINE void reflect_both_sides(const Layout& matrix, const Reflector<Layout>& h, int k) {
  using T = typename Layout::Scalar;
  constexpr int kRows = Layout::kRows, kStrip = Layout::kStrip;
  ShortSums<T, Layout::kOrder> products[kRows];
  const int first = unsigned(k + 1) / kStrip * kStrip;
#pragma unroll 1
  for (int base = first; base < matrix.n; base += kStrip) {
    const auto v = read_strip<kStrip>(matrix.rows_from(base, k));
#pragma unroll
    for (int s = 0; s < kStrip; ++s) {
      const auto column = matrix.my_rows(base + s);
#pragma unroll
      for (int r = 0; r < kRows; ++r) products[r].add(s, column[r], v[s]);
    }
  }
  typename Layout::RowPack w;
  T overlap = T(0);
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    w[r] = Layout::row(r) > k ? products[r].total() * h.scale : T(0);
    overlap = multiply_add(conj(w[r]), h.v[r], overlap);
  }
  const T correction = Layout::Lanes::sum(overlap) * h.scale * Real<T>(-0.5);
#pragma unroll
  for (int r = 0; r < kRows; ++r) w[r] = multiply_add(correction, h.v[r], w[r]);
  matrix.my_update() = w;
  Layout::Lanes::sync();

#pragma unroll 1
  for (int base = first; base < matrix.n; base += kStrip) {
    const auto v_strip = read_strip<kStrip>(matrix.rows_from(base, k));
    const auto w_strip = read_strip<kStrip>(matrix.update_from(base));
    typename Layout::RowPack columns[kStrip];
#pragma unroll
    for (int s = 0; s < kStrip; ++s) columns[s] = matrix.my_rows(base + s);
#pragma unroll
    for (int s = 0; s < kStrip; ++s) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const T partial = multiply_add(-w[r], conj(v_strip[s]), columns[s][r]);
        columns[s][r] = multiply_add(-h.v[r], conj(w_strip[s]), partial);
      }
      if (base + s > k) matrix.my_rows(base + s) = columns[s];
    }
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
    const Reflector<Layout> h = store_reflector(matrix, k + 1, k);
    coupling = h.image;
    // The last reflector only turns a complex entry real.
    if (kIsComplex<T> || k < matrix.n - 2) reflect_both_sides(matrix, h, k);
    Lanes::sync();
  }
  Lanes::sync();
}

// x <- x - scale v v^H x for the columns after k and before `end`, where v is column k and is zero
// above `head_row`. Here a lane takes whole columns.
template <typename Layout, typename T>
JAXSOLVE_INLINE void reflect_later_columns(const Layout& matrix, int head_row, int k, int end,
                                           T scale) {
  constexpr int kStrip = Layout::kStrip;
  const int top = unsigned(head_row) / kStrip * kStrip;
  for (int j = k + 1 + Layout::Lanes::lane(); j < end; j += Layout::kLanes) {
    ShortSums<T, Layout::kOrder> overlap;
#pragma unroll 1
    for (int base = top; base < matrix.n; base += kStrip) {
      const auto v = read_strip<kStrip>(matrix.rows_from(base, k));
      const auto column = read_strip<kStrip>(matrix.rows_from(base, j));
#pragma unroll
      for (int s = 0; s < kStrip; ++s) overlap.add(s, conj(v[s]), column[s]);
    }
    const T weight = -(scale * overlap.total());
#pragma unroll 1
    for (int base = top; base < matrix.n; base += kStrip) {
      const auto v = read_strip<kStrip>(matrix.rows_from(base, k));
      auto column = read_strip<kStrip>(matrix.rows_from(base, j));
#pragma unroll
      for (int s = 0; s < kStrip; ++s) column[s] = multiply_add(v[s], weight, column[s]);
      write_strip(matrix.rows_from(base, j), column);
    }
  }
  Layout::Lanes::sync();
}

// Replaces the reflectors by their product Q, last one first.
template <typename Layout>
JAXSOLVE_INLINE void form_q(const Layout& matrix) {
  for (int first = matrix.n - 1; first >= 0; --first) {
    matrix.my_rows(first) = Layout::unit_column(first);
    Layout::Lanes::sync();
    if (first == 0) break;
    reflect_later_columns(matrix, first, first - 1, matrix.n, matrix.reflector_scale(first - 1));
  }
}

}  // namespace jaxsolve
