// One root of the secular equation f(x) = 1 / rho + sum of weight^2 / (position - x) = 0.
//
// The poles ascend and lie apart, and they and rho are in the middle of the range. A step solves a
// model of f with the two poles nearest to the root and a constant, as in R.-C. Li's method for
// LAPACK.
#pragma once

#include "device/arithmetic.h"

namespace jaxsolve {

template <typename T>
struct alignas(2 * sizeof(T)) Pole {
  T position, weight;
};

// With `kSquares` a position stands for its square, which is never rounded by itself. That is what
// keeps small singular values right.
template <bool kSquares, typename T>
JAXSOLVE_INLINE T distance(T from, T to) {
  return kSquares ? (to - from) * (to + from) : to - from;
}

// Held as an offset from the nearest pole, so that its distance to every pole has all its digits.
template <typename T, bool kSquares>
struct alignas(2 * sizeof(T)) Root {
  T origin, offset;

  JAXSOLVE_INLINE T distance_to(T position) const {
    return distance<kSquares>(origin, position) - offset;
  }

  JAXSOLVE_INLINE T position() const {
    return kSquares ? std::sqrt(std::fma(origin, origin, offset)) : origin + offset;
  }
};

template <typename T>
struct PoleSum {
  T value = 0, slope = 0;

  template <bool kSquares>
  JAXSOLVE_INLINE void add(Pole<T> pole, Root<T, kSquares> x) {
    const T ratio = pole.weight * simt::normal_reciprocal(x.distance_to(pole.position));
    value = std::fma(pole.weight, ratio, value);
    slope = std::fma(ratio, ratio, slope);
  }
};

// The root of c x^2 - a x + b that lies between the model's poles, or else the one beyond them.
template <typename T>
JAXSOLVE_INLINE T quadratic_root(T a, T b, T c, bool beyond) {
  const T radical = std::sqrt(std::fabs(a * a - 4 * b * c)), term = beyond ? radical : -radical;
  const bool cancels = beyond ? a < 0 : a > 0;
  return (cancels ? 2 * b : a + term) / (cancels ? a - term : 2 * c);
}

// constant + lower_weight / (lower - offset) + upper_weight / (upper - offset)
template <typename T>
struct TwoPoleModel {
  T constant, lower, upper, lower_weight, upper_weight;

  // One of the poles is at 0. `f` and `slope` are the model's at `offset`.
  JAXSOLVE_INLINE T root(T offset, T f, T slope, bool beyond) const {
    const T afresh = quadratic_root(constant * (lower + upper) + lower_weight + upper_weight,
                                    lower_weight * upper + upper_weight * lower, constant, beyond);
    if (!(std::fabs(afresh - offset) < std::fabs(offset) / 4)) return afresh;
    // Near the end a correction is more accurate, since it vanishes with f.
    const T left = lower - offset, right = upper - offset;
    return offset + quadratic_root((left + right) * f - left * right * slope, left * right * f,
                                   constant, beyond);
  }
};

// Holds the root's offset. Both ends have its sign, and the inner one may be 0.
template <typename T>
struct Bracket {
  T least, most;

  JAXSOLVE_INLINE bool holds(T offset) const { return offset > least && offset < most; }

  JAXSOLVE_INLINE T middle() const {
    const T outer = std::fmax(-least, most), inner = std::fmax(least, -most);
    if (4 * inner > outer) return mean(least, most);
    const T ratio = std::fmax(inner / outer, Limits<T>::epsilon());
    return std::copysign(outer * std::sqrt(ratio), least + most);
  }
};

// Finds the root that follows pole `index`, and tells whether it converged. The weights' squares
// sum to at most 2, but for rounding.
template <typename T, bool kSquares>
JAXSOLVE_INLINE bool find_root(const Pole<T>* poles, int count, T rho, int index,
                               Root<T, kSquares>& x) {
  constexpr T kEpsilon = Limits<T>::epsilon();
  constexpr int kPatience = 12, kMaxSteps = 200;
  x.origin = poles[index].position;
  if (count == 1) {
    x.offset = rho * poles[0].weight * poles[0].weight;
    return true;
  }
  const bool is_last = index == count - 1;
  const int lower = index - is_last;
  const Pole<T> lower_pole = poles[lower], upper_pole = poles[lower + 1];
  const T gap = distance<kSquares>(lower_pole.position, upper_pole.position), inverse_rho = 1 / rho;
  Bracket<T> bracket = {0, is_last ? T(2.25) * rho : gap};
  x.offset = bracket.most / 2;

  bool origin_is_upper = is_last, origin_keeps_weight = true;
  T previous_f = 0;
  for (int step = 0; step < kMaxSteps; ++step) {
    PoleSum<T> left, right, at_lower, at_upper;
    // From the far ends, where the terms are small.
#pragma unroll 4
    for (int i = 0; i < lower; ++i) left.add(poles[i], x);
#pragma unroll 4
    for (int i = count - 1; i > lower + 1; --i) right.add(poles[i], x);
    at_lower.add(lower_pole, x);
    at_upper.add(upper_pole, x);
    const T rest = inverse_rho + left.value + right.value,
            f = rest + at_lower.value + at_upper.value;
    const T noise = 2 * kEpsilon *
                    (inverse_rho - left.value + right.value + std::fabs(at_lower.value) +
                     std::fabs(at_upper.value));

    if (step == 0 && !is_last && f < 0) {
      x = {upper_pole.position, -gap / 2};
      bracket = {-gap, 0};
      origin_is_upper = true;
    }
    (f < 0 ? bracket.least : bracket.most) = x.offset;

    // The other poles' slope goes to the model's poles: all to the one that is not the origin, or
    // to each from its own side. Where one way is slow the other is fast. The first guess has none.
    if (step > 1 && (f < 0) == (previous_f < 0) && 10 * std::fabs(f) > std::fabs(previous_f)) {
      origin_keeps_weight = !origin_keeps_weight;
    }
    previous_f = f;
    T lower_share = step == 0 ? 0 : left.slope, upper_share = step == 0 ? 0 : right.slope;
    if (origin_keeps_weight) {
      const T both = lower_share + upper_share;
      lower_share = origin_is_upper ? both : 0;
      upper_share = origin_is_upper ? 0 : both;
    }
    const T to_lower = x.distance_to(lower_pole.position),
            to_upper = x.distance_to(upper_pole.position);
    const T lower_slope = at_lower.slope + lower_share, upper_slope = at_upper.slope + upper_share;
    const TwoPoleModel<T> model = {rest - to_lower * lower_share - to_upper * upper_share,
                                   origin_is_upper ? -gap : 0, origin_is_upper ? 0 : gap,
                                   to_lower * lower_slope * to_lower,
                                   to_upper * upper_slope * to_upper};
    const T next = model.root(x.offset, f, lower_slope + upper_slope, is_last);

    // No pole is nearer than the origin, so a relative step s leaves an error of about s^2.
    const T relative_step = (next - x.offset) / x.offset;
    const bool is_settled = std::fabs(f) <= noise || !bracket.holds(bracket.middle()) ||
                            (step > 0 && 16 * relative_step * relative_step <= kEpsilon);
    if (is_settled) {
      if (step > 0 && bracket.holds(next) && std::fabs(relative_step) < T(0.01)) x.offset = next;
      return true;
    }
    const bool is_trusted = step < kPatience || step % 2 == 0;
    x.offset = is_trusted && bracket.holds(next) ? next : bracket.middle();
  }
  return false;
}

}  // namespace jaxsolve
