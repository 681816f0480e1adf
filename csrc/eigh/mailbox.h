// How the blocks of one matrix add up their parts of a product, without a barrier.
//
// A reader polls each word until its upper half is no longer all ones, which finite input never
// gives. Each step of a panel has its own vectors, in two sets: one is emptied while the other is
// in use. The barrier between panels keeps those two apart.
#pragma once

#include <cstring>

#include "eigh/reduction_layout.h"

namespace jaxsolve {

inline constexpr uint8_t kEmptyByte = 0xff;

template <typename T>
class Mailbox {
 public:
  static constexpr int parts_of(WorkerGrid blocks) { return blocks.rows() + blocks.columns(); }

  static constexpr int size(int n, const EighPlan& plan) {
    return 2 * plan.panel * parts_of(WorkerGrid(plan.block_bits)) * tiles_along(n) * kTile;
  }

  JAXSOLVE_INLINE Mailbox(T* memory, int n, const EighPlan& plan)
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
    simt::Message message;
    std::memcpy(&message, &chunk, sizeof chunk);
    simt::post(open_ + place, message);
    simt::post(closed_ + place, {{kEmpty, kEmpty}});
  }

  // Waits for all parts. Every block adds them in the same order.
  JAXSOLVE_INLINE Chunk<T> sum(int step, int i) const {
    constexpr int kAtOnce = 4;
    const T* source = open_ + step * parts_ * length_ + i;
    Chunk<T> total = {};
#pragma unroll 1
    for (int left = parts_; left > 0; left -= kAtOnce, source += kAtOnce * length_) {
      simt::Message messages[kAtOnce] = {};
      while (true) {
        bool is_missing = false;
#pragma unroll
        for (int p = 0; p < kAtOnce; ++p) {
          if (p < left) messages[p] = simt::poll(source + p * length_);
        }
#pragma unroll
        for (const simt::Message& message : messages) {
          is_missing |=
              uint32_t(message.words[0] >> 32) == ~0u || uint32_t(message.words[1] >> 32) == ~0u;
        }
        if (!is_missing) break;
        simt::let_others_run();
      }
#pragma unroll
      for (const simt::Message& message : messages) {
        Chunk<T> chunk;
        std::memcpy(&chunk, &message, sizeof chunk);
#pragma unroll
        for (int c = 0; c < kChunkSize<T>; ++c) total[c] += chunk[c];
      }
    }
    return total;
  }

 private:
  static constexpr uint64_t kEmpty = ~uint64_t{0};

  T *open_, *closed_;
  int length_, parts_;
};

}  // namespace jaxsolve
