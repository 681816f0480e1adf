// How the blocks of one matrix add up their parts of a product, without a barrier.
//
// Each step of a panel has its own vectors of bare messages, in two sets: one is emptied while the
// other is in use. The barrier between panels keeps those two apart.
#pragma once

#include "device/messages.h"
#include "eigh/reduction_layout.h"

namespace jaxsolve {

template <typename T>
class PartialSums {
 public:
  static constexpr int parts_of(WorkerGrid blocks) { return blocks.rows() + blocks.columns(); }

  static constexpr int size(int n, const EighPlan& plan) {
    return 2 * plan.panel * parts_of(WorkerGrid(plan.block_bits)) * tiles_along(n) * kTile;
  }

  JAXSOLVE_INLINE PartialSums(T* memory, int n, const EighPlan& plan)
      : open_(memory),
        closed_(memory + size(n, plan) / 2),
        length_(tiles_along(n) * kTile),
        parts_(parts_of(WorkerGrid(plan.block_bits))) {}

  JAXSOLVE_INLINE void end_panel() {
    T* const emptied = closed_;
    closed_ = open_;
    open_ = emptied;
  }

  JAXSOLVE_INLINE void post(int step, int part, int i, Chunk<T> chunk) const {
    const int place = (step * parts_ + part) * length_ + i;
    send_bare(open_ + place, chunk);
    empty_box(closed_ + place);
  }

  // Waits for all parts. Every block adds them in the same order.
  JAXSOLVE_INLINE Chunk<T> sum(int step, int i) const {
    constexpr int kAtOnce = 4;
    const T* source = open_ + step * parts_ * length_ + i;
    Chunk<T> total = {};
#pragma unroll 1
    for (int left = parts_; left > 0; left -= kAtOnce, source += kAtOnce * length_) {
      Chunk<T> chunks[kAtOnce];
      await_bare(source, length_, left, chunks);
#pragma unroll
      for (const Chunk<T>& chunk : chunks) {
#pragma unroll
        for (int c = 0; c < kChunkSize<T>; ++c) total[c] = total[c] + chunk[c];
      }
    }
    return total;
  }

 private:
  T *open_, *closed_;
  int length_, parts_;
};

}  // namespace jaxsolve
