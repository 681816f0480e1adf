// How the blocks of one matrix add up their parts of a product, without a barrier.
//
// Each step of a panel has its own vectors of bare messages, in two sets: one is emptied while the
// other is in use. The barrier between panels keeps those two apart.
//
// With many blocks, each chunk is added up by one of them, and sent on as one more part.
#pragma once

#include "device/messages.h"
#include "eigh/reduction_layout.h"

namespace jaxsolve {

template <typename T>
class PartialSums {
 public:
  static constexpr int parts_of(WorkerGrid blocks) { return blocks.rows() + blocks.columns(); }

  static constexpr int size(int n, const EighPlan& plan) {
    return 2 * plan.panel * (parts_of(WorkerGrid(plan.block_bits)) + 1) * tiles_along(n) * kTile;
  }

  JAXSOLVE_INLINE PartialSums(T* memory, int n, const EighPlan& plan)
      : open_(memory),
        closed_(memory + size(n, plan) / 2),
        length_(tiles_along(n) * kTile),
        parts_(parts_of(WorkerGrid(plan.block_bits))),
        is_relayed_(plan.relays_sums) {}

  JAXSOLVE_INLINE void end_panel() {
    T* const emptied = closed_;
    closed_ = open_;
    open_ = emptied;
  }

  JAXSOLVE_INLINE void post(int step, int part, int i, Chunk<T> chunk) const {
    const int place = (step * (parts_ + 1) + part) * length_ + i;
    send_bare(open_ + place, chunk);
    empty_box(closed_ + place);
  }

  // A warp takes a chunk, and a lane a part of it.
  JAXSOLVE_INLINE void relay(int step, int length, int block_bits, int rank) const {
    for (int i = ((warp_in_block() << block_bits) + rank) * kChunkSize<T>;
         is_relayed_ && i < length; i += (warps_in_block() << block_bits) * kChunkSize<T>) {
      Chunk<T> parts[1];
      await_bare(open_ + (step * (parts_ + 1) + warp_lane()) * length_ + i, 0, warp_lane() < parts_,
                 parts);
#pragma unroll
      for (T& entry : parts[0].values) entry = Team<kWarpSize>::sum(entry);
      if (warp_lane() == 0) post(step, parts_, i, parts[0]);
    }
  }

  // Waits for all parts. Every block adds them in the same order.
  JAXSOLVE_INLINE Chunk<T> sum(int step, int i) const {
    constexpr int kAtOnce = 4;
    const T* source = open_ + (step * (parts_ + 1) + (is_relayed_ ? parts_ : 0)) * length_ + i;
    Chunk<T> total = {};
#pragma unroll 1
    for (int left = is_relayed_ ? 1 : parts_; left > 0;
         left -= kAtOnce, source += kAtOnce * length_) {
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
  bool is_relayed_;
};

}  // namespace jaxsolve
