// A triangle too large for shared memory, cut into bands of rows that take turns at substitution.
#pragma once

#include "triangular/substitution.h"
#include "triangular/triangular.h"

namespace jaxsolve {

template <typename T>
inline constexpr int kBand = sizeof(T) <= 8 ? 64 : 32;

template <typename T>
JAXSOLVE_INLINE void stage_triangle(Tile<T> tile, const Triangular<T>& triangular, int64_t member,
                                    int first, int order) {
  stage(tile, triangular.matrices.part(first, first, order, order), member, triangular.reading,
        triangular.upper ? Part::kUpper : Part::kLower);
}

template <typename T, bool kBackward>
struct Bands {
  Triangular<T> triangular;
  int64_t member;
  bool conjugates;

  // A copy that conjugates cannot run in the background, so an adjoint's vectors are conjugated.
  JAXSOLVE_INLINE Bands(Triangular<T> stored, int64_t index)
      : triangular(stored),
        member(index),
        conjugates(kIsComplex<T> && stored.reading == Reading::kAdjoint) {
    if (conjugates) triangular.reading = Reading::kTransposed;
  }

  // For entries of the vector, on their way in and on their way out.
  JAXSOLVE_INLINE T adapt(T value) const { return conjugates ? conj(value) : value; }

  JAXSOLVE_INLINE int last_turn() const { return (triangular.matrices.rows - 1) / kBand<T>; }
  JAXSOLVE_INLINE int start(int turn) const {
    return (kBackward ? last_turn() - turn : turn) * kBand<T>;
  }
  JAXSOLVE_INLINE int length(int turn) const {
    return std::min(+kBand<T>, triangular.matrices.rows - start(turn));
  }

  // Starts copying the entries that join a band to itself, or to an earlier one.
  JAXSOLVE_INLINE void fetch(Tile<T> tile, int turn, int earlier) const {
    const int top = start(turn), height = length(turn);
    if (earlier == turn) return stage_triangle(tile, triangular, member, top, height);
    const Stack<const T>& all = triangular.matrices;
    stage(tile,
          triangular.reading == Reading::kPlain
              ? all.part(top, start(earlier), height, length(earlier))
              : all.part(start(earlier), top, length(earlier), height),
          member, triangular.reading);
  }
};

}  // namespace jaxsolve
