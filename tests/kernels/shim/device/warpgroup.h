// Stands in for csrc/device/warpgroup.h.
#pragma once

#include "device/simt.h"

#define JAXSOLVE_HAS_WARPGROUPS
#define JAXSOLVE_WARPGROUP_BOUNDS(threads)

namespace jaxsolve::simt {

template <typename Kernel>
bool has_warpgroups(Kernel) {
  return !host::dry_run;
}

template <typename Storage>
Storage& shared_for_products() {
  return *static_cast<Storage*>(
      host::shared_bytes(0));  // no limit, as our halves are twice as large
}

template <int kLeft>
void give_up_registers() {}
template <int kWanted>
void take_registers() {}

class PhaseBarrier {
 public:
  void start(unsigned arrivals) { each_phase_ = arrivals, arrived_ = 0; }
  void arrive() { ++arrived_, host::note_progress(); }
  void await(unsigned parity) {
    while (arrived_ / each_phase_ % 2 == parity) let_others_run();
  }

 private:
  unsigned each_phase_, arrived_;
};

// Each term is rounded towards zero, as the hardware does.
template <int... kTerms>
void multiply_lines(float (&sums)[16][4], const void* left, const void* right) {
  const auto chunk = [](const void* lines, int line, int c) {
    return static_cast<const float*>(lines) + 64 * line + 8 * (c ^ line % 8);
  };
  for (int e = 0; e < 64; ++e) {
    const int row = thread() % 128 / 32 * 16 + thread() % 32 / 4 + e / 2 % 2 * 8;
    const int column = e / 4 * 8 + thread() % 4 * 2 + e % 2;
    float sum = 0;
    for (int term : {kTerms...}) {
      double exact = sum;
      for (int c = 0; c < 2; ++c) {
        const float *x = chunk(left, row, term / 8 + c), *y = chunk(right, column, term % 8 + c);
        for (int k = 0; k < 8; ++k) exact += double{x[k]} * y[k];
      }
      sum = towards_zero(exact);
    }
    sums[e / 4][e % 4] = sum;
  }
}

}  // namespace jaxsolve::simt
