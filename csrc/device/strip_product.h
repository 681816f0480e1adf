// A warp's product of two strips of 32 lines by 128 bytes, on the tensor cores.
//
// Lane 4 g + t has rows 4 g to 4 g + 3 of the left strip, and four columns of the right one from
// 16 (g % 2) + 4 (g / 2) on. It has a quarter of their depths: any, if it is the same in both. Of
// the product it gets the same rows, in the four columns from 4 t on and the four from 16 + 4 t on.
#pragma once

#include "device/team.h"

namespace jaxsolve {

inline constexpr int kStripLines = 32, kLaneLines = 4, kLaneResults = 8;

template <typename T>
inline constexpr int kStripDepth = 128 / sizeof(T);

template <typename T>
struct StripShare {
  T lines[kLaneLines][kStripDepth<T> / 4];
};

template <typename T>
using StripSums = T[kLaneLines][kLaneResults];

template <typename T>
class StripOperand;

template <>
class StripOperand<double> {
 public:
  static constexpr double kUnitOfSums = 1;

  JAXSOLVE_INLINE explicit StripOperand(const StripShare<double>& share) : share_(share) {}

  JAXSOLVE_INLINE void add_product(const StripOperand& right, StripSums<double>& sums) const {
#pragma unroll
    for (int i = 0; i < kLaneLines; i += 2) {
#pragma unroll
      for (int j = 0; j < kLaneLines; ++j) {
        double pieces[4] = {};
#pragma unroll
        for (int k = 0; k < kStripDepth<double> / 4; ++k) {
          simt::multiply_doubles(pieces, share_.lines[i][k], share_.lines[i + 1][k],
                                 right.share_.lines[j][k]);
        }
#pragma unroll
        for (int c = 0; c < 4; ++c) sums[i + c / 2][j + c % 2 * kLaneLines] += pieces[c];
      }
    }
  }

 private:
  StripShare<double> share_;
};

JAXSOLVE_INLINE void split_into_halves(float x, float y, simt::Halves& high, simt::Halves& low) {
  high = simt::Halves::nearest(x, y);
  low = simt::Halves::nearest(x - high.first(), y - high.second());
}

// A float is the sum of two halves, to within its last bit or 2^-38. Three products of halves then
// give nearly all of its digits. The tensor cores round towards zero, so their sums are kept short.
template <>
class StripOperand<float> {
  static constexpr int kPairs = kStripDepth<float> / 8;

 public:
  static constexpr float kScale = 0x1p13f;  // keeps the low halves clear of underflow
  static constexpr float kUnitOfSums = 1 / (kScale * kScale);

  JAXSOLVE_INLINE explicit StripOperand(const StripShare<float>& share) {
#pragma unroll
    for (int i = 0; i < kLaneLines; ++i) {
#pragma unroll
      for (int p = 0; p < kPairs; ++p) {
        split_into_halves(share.lines[i][2 * p] * kScale, share.lines[i][2 * p + 1] * kScale,
                          high_[i][p], low_[i][p]);
      }
    }
  }

  JAXSOLVE_INLINE void add_product(const StripOperand& right, StripSums<float>& sums) const {
#pragma unroll
    for (int i = 0; i < kLaneLines; i += 2) {
      float pieces[kLaneLines][4] = {};
      const auto add = [&](const Parts& mine, const Parts& theirs) {
#pragma unroll
        for (int p = 0; p < kPairs; p += 2) {
#pragma unroll
          for (int j = 0; j < kLaneLines; ++j) {
            simt::multiply_halves(pieces[j], mine[i] + p, mine[i + 1] + p, theirs[j] + p);
          }
        }
      };
      add(low_, right.high_);
      add(high_, right.low_);
      add(high_, right.high_);
#pragma unroll
      for (int c = 0; c < kLaneResults; ++c) {
        sums[i][c] += pieces[c % kLaneLines][c / kLaneLines];
        sums[i + 1][c] += pieces[c % kLaneLines][2 + c / kLaneLines];
      }
    }
  }

 private:
  using Parts = simt::Halves[kLaneLines][kPairs];

  Parts high_, low_;
};

}  // namespace jaxsolve
