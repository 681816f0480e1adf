// For kernels in which a block takes a square of the upper triangle, and its mirror image.
#pragma once

#include "triangular/substitution.h"

namespace jaxsolve {

// The squares are numbered by folding the triangle into a rectangle.
struct FoldedSquare {
  static constexpr int kSide = 32, kWarps = 4, kThreads = kWarps * kWarpSize;
  static constexpr int kSlots = kSide / kWarps;  // the rows that a thread has

  unsigned member;
  int top, left;

  static constexpr unsigned count(int n) {
    const unsigned squares = ceil_div(n, kSide);
    return squares * (squares + 1) / 2;
  }

  static JAXSOLVE_INLINE FoldedSquare of_block(int n) {
    const unsigned squares = unsigned(n + kSide - 1) / kSide, width = squares | 1;
    const unsigned per_member = squares * (squares + 1) / 2;
    const unsigned index = unsigned(simt::block()) % per_member;
    const unsigned down = index / width, across = index % width, length = squares - down;
    const unsigned row = across < length ? down : squares - (width - length);
    const unsigned column = across < length ? down + across : row + across - length;
    return {unsigned(simt::block()) / per_member, int(row * kSide), int(column * kSide)};
  }
};

}  // namespace jaxsolve
