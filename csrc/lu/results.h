// From one member's factors to what the caller gets: LAPACK's form of them, or a determinant.
// `Factors` is as in systems/lu_refinement.h.
#pragma once

#include "device/lane_group.h"
#include "device/scaling.h"
#include "lu/lu.h"

namespace jaxsolve {

// The place that step k takes its row from. Row j has left its own by then if j < k.
template <typename Source>
JAXSOLVE_INLINE int exchange_at(int k, Source source) {
  int place = source(k);
  // The bounds are for the padding of a sharded batch, which need not hold a permutation.
  for (int steps = 0; place >= 0 && place < k && steps < k; ++steps) place = source(place);
  return place;
}

template <typename T, typename Factors>
JAXSOLVE_INLINE void write_pivot(const PackedLu<T>& results, const Factors& factors, Status status,
                                 int64_t member, int k, int exchange) {
  const int64_t place = member * results.triangles.rows + k;
  results.pivots[place] = status == kOk ? exchange : k;
  if (results.order != nullptr) results.order[place] = status == kOk ? factors.source(k) : k;
}

// Undoes the scaling of an entry, and tells whether it survives that. A multiplier counts beside 1,
// and an entry of U beside the `pivot` of its row.
template <typename T, typename Factors>
JAXSOLVE_INLINE bool unscale(const Factors& factors, int i, int j, T pivot, T& entry) {
  const int across = j < i ? factors.row_shift(factors.source(j)) : -factors.column_shift(j);
  const bool counts =
      largest_part(entry) > Limits<T>::epsilon() * (j < i ? 1 : largest_part(pivot));
  entry = shifted(entry, across - factors.row_shift(factors.source(i)));
  const Real<T> size = largest_part(entry);
  return size <= Limits<T>::max() && !(counts && size < Limits<T>::min());
}

// What a thread has seen of a matrix that may be a triangle.
template <typename T>
struct Occupancy {
  bool below = false, above = false;

  static JAXSOLVE_INLINE bool has_empty_corner(const T* a, int64_t n) {
    return size_bits(a[n - 1]) == 0 || size_bits(a[(n - 1) * n]) == 0;
  }

  // An entry that is not finite counts for both sides.
  JAXSOLVE_INLINE void see(int i, int j, T entry) {
    const Bits<T> size = size_bits(entry);
    const bool is_wild = size > magnitude_bits(Limits<T>::max());
    below |= is_wild || (j < i && size != 0);
    above |= is_wild || (j > i && size != 0);
  }
};

// size 2^exponent, which cannot overflow.
template <typename T>
struct SplitProduct {
  T size = T(1);
  int exponent = 0;

  JAXSOLVE_INLINE void multiply(T factor, int shift) {
    const SplitProduct split = of(factor, shift);
    *this = of(size * split.size, exponent + split.exponent);
  }

 private:
  static JAXSOLVE_INLINE SplitProduct of(T x, int shift) {
    using B = Binary<Real<T>>;
    const int level = std::clamp(B::exponent_of(largest_part(x)), 1 - B::kBias, B::kBias - 1);
    return {x * B::power(-level), shift + level};
  }
};

// By a group of lanes, which may have no member. `triangle` is the matrix if it is one: its
// determinant is then exact, however ill conditioned it is. The number of k for which `negates(k)`
// holds is odd if the permutation is.
template <typename T, typename Factors, typename Negates>
JAXSOLVE_INLINE void write_determinant(const Determinants<T>& results, const Factors& factors,
                                       Negates negates, Status status, const T* triangle,
                                       LaneGroup group, int n, int64_t member, bool exists) {
  using R = Real<T>;
  if (triangle != nullptr) status = kOk;
  SplitProduct<T> product;
#pragma unroll 1
  for (int k = group.lane(); exists && status == kOk && k < n; k += group.lanes) {
    if (triangle != nullptr) {
      product.multiply(triangle[k * (n + int64_t{1})], 0);
      continue;
    }
    const T pivot = factors.at(k, k);
    product.multiply(negates(k) ? -pivot : pivot, -factors.row_shift(k) - factors.column_shift(k));
  }
#pragma unroll 1
  for (int distance = group.lanes / 2; distance > 0; distance /= 2) {
    const auto partner = [&](auto x) { return group.broadcast(x, group.lane() ^ distance); };
    const T size = partner(product.size);
    product.multiply(size, partner(product.exponent));
  }
  if (!exists || group.lane() > 0) return;

  const bool is_zero = code_of(status) == kSingular || size_bits(product.size) == 0;
  if (is_zero) status = kOk;
  T value = T(0);
  R logarithm = -Limits<T>::infinity();
  if (!is_zero && results.logarithms == nullptr) {
    value = shifted(product.size, product.exponent);
    if (status == kOk && largest_part(value) > Limits<T>::max()) status = kNotFinite;
  } else if (!is_zero) {
    const R size =
        kIsComplex<T> ? std::sqrt(norm_squared(product.size)) : largest_part(product.size);
    value = kIsComplex<T> ? product.size * (1 / size) : T(std::copysign(R(1), real(product.size)));
    // Near a determinant of 1, the two terms must not cancel.
    const bool is_high = size > R(1.5);
    logarithm = std::fma(R(product.exponent + is_high), R(0.6931471805599453),
                         std::log(is_high ? size / 2 : size));
  }
  results.values[member] = status == kOk ? value : not_a_number<T>();
  if (results.logarithms != nullptr)
    results.logarithms[member] = status == kOk ? logarithm : not_a_number<R>();
  results.status[member] = status;
}

}  // namespace jaxsolve
