// The rows, or the columns, of a matrix, dealt round a group of lanes. This is for work that few
// matrices need, so its loops are hardly unrolled and it takes few registers.
#pragma once

#include "device/lane_group.h"

namespace jaxsolve {

// One step of a row's product with a vector, and of the sum of the sizes of its terms.
template <typename T>
JAXSOLVE_INLINE void add_term(T entry, T value, T& product, Real<T>& terms) {
  product = multiply_add(entry, value, product);
  terms += largest_part(entry) * largest_part(value);
}

// A vector is an array with a value for each slot. All lanes of a warp call each method together.
template <int kSlots>
struct Lines {
  static constexpr bool kSharesMatrix = false;  // with the other groups that share its loops

  LaneGroup group;
  int n;

  JAXSOLVE_INLINE int index(int slot) const { return slot * group.lanes + group.lane(); }

  // Calls `visit(slot, i)` for this lane's lines.
  template <typename Visit>
  JAXSOLVE_INLINE void own(Visit visit) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (index(slot) < n) visit(slot, index(slot));
    }
  }

  // Calls `visit(slot, i, j, values_j)` for this lane's lines i, and all the lines j.
  template <typename V, typename Visit>
  JAXSOLVE_INLINE void across(const V (&values)[kSlots], Visit visit) const {
#pragma unroll 2
    for (int j = 0; j < n; ++j) {
      const V value = entry(values, j);
      own([&](int slot, int i) { visit(slot, i, j, value); });
    }
  }

  // Calls `take(slot, i, product, terms)` for row i of the matrix `at(i, j)` times x.
  template <typename T, typename At, typename Take>
  JAXSOLVE_INLINE void multiply(At at, const T (&x)[kSlots], Take take) const {
    T products[kSlots] = {};
    Real<T> terms[kSlots] = {};
    across(x, [&](int slot, int i, int j, T value) {
      add_term(at(i, j), value, products[slot], terms[slot]);
    });
    own([&](int slot, int i) { take(slot, i, products[slot], terms[slot]); });
  }

  // Whether any group that shares this one's loops says so.
  JAXSOLVE_INLINE bool anywhere(bool of_group) const { return simt::ballot(of_group) != 0; }

  template <typename R, typename Combine>
  JAXSOLVE_INLINE R join(R value, Combine combine) const {
    return group.reduce(value, combine);
  }

  // Joins `term(slot)` over all lines. None is negative.
  template <typename R, typename Combine, typename Term>
  JAXSOLVE_INLINE R total(Combine combine, Term term) const {
    R joined = 0;
    own([&](int slot, int) { joined = combine(joined, R(term(slot))); });
    return group.reduce(joined, combine);
  }

  // x <- T^-1 x to a few ulps, for the triangle whose entries are `at(i, k)`.
  template <typename T, typename At>
  JAXSOLVE_INLINE void substitute(At at, bool backward, bool unit_diagonal, T (&x)[kSlots]) const {
    Divisor<T> diagonal[kSlots] = {};
    own([&](int slot, int i) { diagonal[slot] = Divisor<T>(unit_diagonal ? T(1) : at(i, i)); });
#pragma unroll 2
    for (int step = 0; step < n; ++step) {
      const int k = backward ? n - 1 - step : step;
      T entries[kSlots] = {};
      own([&](int slot, int i) {
        entries[slot] = at(i, k);
        if (i == k) x[slot] = diagonal[slot].estimate(x[slot]);
      });
      const T known = entry(x, k);
      own([&](int slot, int i) {
        if (backward ? i < k : i > k) x[slot] = multiply_add(-entries[slot], known, x[slot]);
      });
    }
  }

 private:
  template <typename V>
  JAXSOLVE_INLINE V entry(const V (&values)[kSlots], int j) const {
    V value = values[0];
#pragma unroll
    for (int slot = 1; slot < kSlots; ++slot) {
      if (j >= slot * group.lanes) value = values[slot];
    }
    return group.broadcast(value, j & (group.lanes - 1));
  }
};

}  // namespace jaxsolve
