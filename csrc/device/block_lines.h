// `Lines` for a matrix of any order, dealt round a block. Its vectors are in memory.
#pragma once

#include "device/block_totals.h"
#include "device/lines.h"

namespace jaxsolve {

template <typename T>
struct Strided {
  T* data;
  int pitch;

  JAXSOLVE_INLINE T& operator[](int i) const { return data[int64_t{i} * pitch]; }
};

// Line i has the slot i. All threads call each method together.
struct BlockLines {
  static constexpr bool kSharesMatrix = true;
  static constexpr int kColumns = 1;

  int n;
  bool exists = true;  // always, unlike a column of `StripLines`

  static constexpr int threads_for(int n) { return vector_threads(n); }
  static JAXSOLVE_INLINE int column() { return 0; }
  static JAXSOLVE_INLINE bool leads() { return simt::thread() == 0; }

  template <typename Visit>
  JAXSOLVE_INLINE void own(Visit visit) const {
    for_each_in_block(n, [&](int i) { visit(i, i); });
  }

  // As `load_ahead`.
  template <typename Load, typename Use>
  JAXSOLVE_INLINE void stream(Load load, Use use) const {
    load_ahead(simt::thread(), n, simt::threads(), load, use);
  }

  template <typename R, typename Combine>
  JAXSOLVE_INLINE R join(R value, Combine combine) const {
    return block_total(value, combine);
  }

  JAXSOLVE_INLINE bool anywhere(bool of_block) const { return of_block; }

  // A warp takes a row.
  template <typename T, typename At, typename Take>
  JAXSOLVE_INLINE void multiply(At at, Strided<T> x, Take take) const {
    simt::sync_block();
    for (int i = warp_in_block(); i < n; i += warps_in_block()) {
      T product = 0;
      Real<T> terms = 0;
#pragma unroll 4
      for (int j = warp_lane(); j < n; j += kWarpSize) add_term(at(i, j), x[j], product, terms);
      product = Warp::sum(product), terms = Warp::sum(terms);
      if (warp_lane() == 0) take(i, i, product, terms);
    }
    simt::sync_block();
  }

  // By bands: the warps subtract what is known from a band's rows, and the first solves for them.
  template <typename T, typename At>
  JAXSOLVE_INLINE void substitute(At at, bool backward, bool unit_diagonal, Strided<T> x) const {
    const int bands = ceil_div(n, kWarpSize);
    simt::sync_block();
#pragma unroll 1
    for (int turn = 0; turn < bands; ++turn) {
      const int top = (backward ? bands - 1 - turn : turn) * kWarpSize;
      const int end = std::min(n, top + kWarpSize);
      for (int i = top + warp_in_block(); i < end; i += warps_in_block()) {
        T known = 0;
#pragma unroll 4
        for (int k = (backward ? end : 0) + warp_lane(); k < (backward ? n : top); k += kWarpSize)
          known = multiply_add(at(i, k), x[k], known);
        known = Warp::sum(known);
        if (warp_lane() == 0) x[i] = x[i] - known;
      }
      simt::sync_block();
      if (warp_in_block() == 0) {
        const Lines<1> band = {{kWarpSize}, end - top};
        T values[1] = {};
        band.own([&](int, int i) { values[0] = x[top + i]; });
        band.substitute([&](int i, int k) { return at(top + i, top + k); }, backward, unit_diagonal,
                        values);
        band.own([&](int, int i) { x[top + i] = values[0]; });
      }
      simt::sync_block();
    }
  }

 private:
  using Warp = Team<kWarpSize>;
};

}  // namespace jaxsolve
