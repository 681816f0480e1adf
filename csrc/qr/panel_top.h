// R and the first rows of the reflectors, as one team works with them. A lane holds an entry of
// each vector, and lanes past the last column hold zero.
#pragma once

#include "qr/householder.h"
#include "systems/checks.h"

namespace jaxsolve {

template <typename T>
class PanelTop {
 public:
  using R = Real<T>;

  JAXSOLVE_INLINE PanelTop(LaneGroup team, Tile<T> packed, int n)
      : team_(team), packed_(packed), n_(n), j_(team.lane()), diagonal_(pivot()) {}

  // R^-1 y, or R^-H y.
  template <bool kAdjoint>
  JAXSOLVE_INLINE T solve(T y) const {
    const auto divide = [&](T value) {
      return kAdjoint ? conj(diagonal_.divide(conj(value))) : diagonal_.divide(value);
    };
#pragma unroll 2
    for (int step = 0; step < n_ - 1; ++step) {
      const int k = kAdjoint ? step : n_ - 1 - step;
      const T known = team_.broadcast(divide(y), k);
      if (kAdjoint ? j_ > k && j_ < n_ : j_ < k) y = multiply_add(-entry<kAdjoint>(k), known, y);
    }
    return divide(y);
  }

  // V y or V^H y, for the unit lower triangle V.
  template <bool kAdjoint>
  JAXSOLVE_INLINE T multiply(T y) const {
    T sum = y;
#pragma unroll 2
    for (int k = 0; k < n_; ++k) {
      const T term = team_.broadcast(y, k);
      if (kAdjoint ? j_ < k : j_ > k && j_ < n_) sum = multiply_add(entry<kAdjoint>(k), term, sum);
    }
    return sum;
  }

  // The first two tests of jaxsolve/dense/qr/_rank.py. The third is for errors in R that grow with
  // the rows, which those of one panel do not.
  JAXSOLVE_INLINE Status judge_rank(R tolerance) const {
    const bool exists = j_ < n_;
    R squared = 0;
#pragma unroll 2
    for (int k = 0; k < n_; ++k) squared += exists && k <= j_ ? norm_squared(packed_.at(k, j_)) : 0;
    const R length = std::sqrt(squared);
    const R distance = !exists ? 1 : length > 0 ? std::sqrt(norm_squared(pivot()) / squared) : 0;
    const R least = team_.reduce(distance, [](R a, R b) { return std::fmin(a, b); });

    const T image = solve<true>(T(scattered_value<R>(j_) * length));
    const R image_size = std::sqrt(team_.reduce(norm_squared(image), Add()));
    const T z = solve<false>(image * (1 / image_size)) * length;
    const R z_size = std::sqrt(team_.reduce(norm_squared(z), Add()));

    const R suspect = std::fmax(least, std::sqrt(Limits<T>::epsilon()));
    const int first =
        team_.reduce(distance <= suspect ? j_ : n_, [](int a, int b) { return std::min(a, b); });
    if (!(team_.reduce(squared, Add()) <= Limits<T>::max())) return kNotFinite;
    const bool is_weak = tolerance > 0 && !(tolerance * z_size < 1 && z_size > 0);
    if (least > tolerance && !is_weak) return kOk;
    return at_pivot(kRankDeficient, first + 1);
  }

 private:
  JAXSOLVE_INLINE T pivot() const { return j_ < n_ ? packed_.at(j_, j_) : T(1); }

  template <bool kAdjoint>
  JAXSOLVE_INLINE T entry(int k) const {
    return kAdjoint ? conj(packed_.at(k, j_)) : packed_.at(j_, k);
  }

  LaneGroup team_;
  Tile<T> packed_;
  int n_, j_;
  Divisor<T> diagonal_;
};

}  // namespace jaxsolve
