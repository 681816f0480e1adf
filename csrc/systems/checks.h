// The tests of a factorisation that jaxsolve/dense/systems/_factor_checks.py explains, with its
// constants.
#pragma once

#include "device/lines.h"
#include "device/scaling.h"
#include "device/status.h"

namespace jaxsolve {

// Numbers in [-1/2, 1] with no pattern that a null vector might be orthogonal to. Their mean is for
// the commonest one, whose entries all have one sign.
template <typename R>
constexpr R scattered_value(unsigned j) {
  unsigned bits = (j + 1) * 0x9e3779b9u;
  bits = (bits ^ bits >> 15) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return int32_t(bits) * R(0.75 * 0x1p-31) + R(0.25);
}

// The limits for matrices of one order. The host works them out.
template <typename R>
struct Criteria {
  Checks checks;
  R least_singular_value;
  R plain_image;          // the largest squared length of A^-1 g that needs no second look
  R plain_amplification;  // likewise the largest entry of L^-1 g
  R most_growth;

  Criteria(Checks wanted, int n) : checks(wanted) {
    least_singular_value = std::min<R>(4 + std::sqrt(R(n)) / 4, 32) * Limits<R>::epsilon();
    const R plain_length = 1 / (64 * least_singular_value);
    plain_image = checks == Checks::kAll ? plain_length * plain_length : Limits<R>::infinity();
    plain_amplification = std::max(n, 16);
    most_growth = 16 * plain_amplification;
  }

  // For x = A^-1 g, where A has a unit diagonal. `overlap` is g^H x.
  JAXSOLVE_INLINE Status judge_cholesky(R squared_length, R overlap) const {
    return least_singular_value * squared_length < std::fabs(overlap) ? kOk : kSingular;
  }

  JAXSOLVE_INLINE bool is_far_from_singular(R squared_length_of_y) const {
    return least_singular_value * least_singular_value * squared_length_of_y < 1;
  }

  // `noise` is |y|^T |L| |U| |x|, where y^H A x = 1.
  static JAXSOLVE_INLINE bool outweighs(R noise) { return 2 * Limits<R>::epsilon() * noise < 1; }
};

// For the small kernels, which cannot spare the time to work out their probe.
template <typename R, int kOrder>
struct SmallCriteria : Criteria<R> {
  R probe[kOrder] = {};

  SmallCriteria(Checks wanted, int n) : Criteria<R>(wanted, n) {
    for (int i = 0; i < n; ++i) probe[i] = scattered_value<R>(i);
  }
};

// Of a value that may have any size.
template <typename T>
JAXSOLVE_INLINE Real<T> modulus(T x) {
  if constexpr (kIsComplex<T>) {
    return std::hypot(x.re, x.im);
  } else {
    return std::fabs(x);
  }
}

// The second look at the packed factors `at(i, j)` of a matrix whose columns had these `lengths`.
// x is any multiple of A^-1 g. Only a matrix that `is_amplified` can have grown.
template <typename T, int kSlots, typename At>
JAXSOLVE_INLINE Status review_lu(Lines<kSlots> lines, At at, const Criteria<Real<T>>& criteria,
                                 const Real<T> (&lengths)[kSlots], T (&x)[kSlots],
                                 bool is_amplified) {
  using R = Real<T>;
  bool has_grown = false;
  lines.own([&](int slot, int j) {
#pragma unroll 1
    for (int k = 0; is_amplified && k <= j; ++k) {
      has_grown |= largest_part(at(k, j)) > criteria.most_growth * lengths[slot];
    }
  });
  has_grown = lines.group.ballot(has_grown);
  if (criteria.checks != Checks::kAll) return has_grown ? kUnstable : kOk;

  T y[kSlots] = {};
  const auto scaled = [&](int slot) { return x[slot] * lengths[slot]; };
  const R down = unit_scale(
      lines.template total<R>(Larger(), [&](int slot) { return largest_part(scaled(slot)); }));
  const R inverse_length = 1 / std::sqrt(lines.template total<R>(Add(), [&](int slot) {
                             return norm_squared(scaled(slot) * down);
                           }));
  R sizes[kSlots] = {};
  lines.own([&](int slot, int) {
    y[slot] = conj(scaled(slot) * down) * inverse_length * lengths[slot];
    sizes[slot] = modulus(x[slot]) * down * inverse_length;
  });
#pragma unroll 1
  for (int turn = 0; turn < 2; ++turn) {
    lines.substitute([&](int i, int k) { return at(k, i); }, turn == 1, turn == 1, y);
  }
  const bool is_far = criteria.is_far_from_singular(
      lines.template total<R>(Add(), [&](int slot) { return norm_squared(y[slot]); }));
  if (simt::ballot(!has_grown && !is_far) == 0) return has_grown ? kUnstable : kOk;

  R left[kSlots] = {}, right[kSlots] = {};
  lines.across(sizes, [&](int slot, int k, int j, R size) {
    if (j >= k) right[slot] += modulus(at(k, j)) * size;
  });
  lines.own([&](int slot, int) { left[slot] = sizes[slot] = modulus(y[slot]); });
  lines.across(sizes, [&](int slot, int k, int i, R size) {
    if (i > k) left[slot] += modulus(at(i, k)) * size;
  });
  const R noise =
      lines.template total<R>(Add(), [&](int slot) { return left[slot] * right[slot]; });
  return has_grown ? kUnstable : is_far || criteria.outweighs(noise) ? kOk : kSingular;
}

}  // namespace jaxsolve
