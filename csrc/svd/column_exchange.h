// How the blocks of one matrix add up their column sums and learn the head row, without a barrier.
//
// Steps take turns at two sets of boxes. No block gets two steps ahead of another, since each step
// needs the sums of all.
#pragma once

#include "device/lane_group.h"
#include "device/messages.h"

namespace jaxsolve {

// A vector travels as units of one message's payload.
template <typename R>
class ColumnExchange {
 public:
  using Unit = Pack<R, kPayloadBytes / sizeof(R)>;

  // A set has each block's sums, their totals, and the head row.
  static constexpr int boxes(int blocks, int units) { return 2 * (blocks + 2) * units; }

  JAXSOLVE_INLINE ColumnExchange(simt::Message* mail, int blocks, int rank, int units, int step)
      : parts_(mail + step % 2 * (blocks + 2) * units),
        blocks_(blocks),
        rank_(rank),
        units_(units),
        stamp_(step + 1) {}

  JAXSOLVE_INLINE void send_sum(int unit, Unit sum) const { send(rank_, unit, sum); }
  JAXSOLVE_INLINE void send_head(int unit, Unit entries) const { send(blocks_ + 1, unit, entries); }

  // Many blocks first add up a few units each, from unit `first` on. Every warp must call this.
  JAXSOLVE_INLINE void add_own_units(int first) const {
    if (blocks_ <= kAtOnce) return;
    const int share_bits = simt::highest_bit((blocks_ - 1) / kAtOnce) + 1,
              width = kWarpSize >> share_bits;
    const int first_part = (warp_lane() >> (5 - share_bits)) * kAtOnce;
    for (int left = first + (warp_in_block() * blocks_ + rank_) * width; left < units_;
         left += warps_in_block() * blocks_ * width) {
      const int unit = left + (warp_lane() & (width - 1));
      Unit sum = add_up(first_part, unit < units_ ? blocks_ - first_part : 0, unit);
#pragma unroll
      for (R& entry : sum.values) entry = LaneGroup{kWarpSize}.reduce(entry, Add(), width);
      if (unit < units_ && warp_lane() < width) send(blocks_, unit, sum);
    }
  }

  // Every block gets the same bits.
  JAXSOLVE_INLINE void receive(int unit, Unit& total, Unit& head) const {
    const simt::Message* head_box = box(blocks_ + 1, unit);
    const simt::Message early = simt::poll(head_box);  // comes while the sums are awaited
    total = blocks_ <= kAtOnce ? add_up(0, blocks_, unit) : add_up(blocks_, 1, unit);
    has_stamp(early, stamp_) ? open_stamped(early, &head, 0)
                             : await_stamped(head_box, stamp_, &head, 0);
  }

  static constexpr int kAtOnce = 8, kMostBlocks = kAtOnce * kWarpSize;

 private:
  JAXSOLVE_INLINE simt::Message* box(int part, int unit) const {
    return parts_ + (part * units_ + unit);
  }

  JAXSOLVE_INLINE void send(int part, int unit, Unit entries) const {
    send_stamped(box(part, unit), stamp_, &entries, 0);
  }

  JAXSOLVE_INLINE Unit add_up(int first_part, int count, int unit) const {
    simt::Message messages[kAtOnce] = {};
    while (true) {
      bool is_missing = false;
#pragma unroll
      for (int p = 0; p < kAtOnce; ++p) {
        if (p < count) messages[p] = simt::poll(box(first_part + p, unit));
      }
#pragma unroll
      for (int p = 0; p < kAtOnce; ++p) is_missing |= p < count && !has_stamp(messages[p], stamp_);
      if (!is_missing) break;
      simt::let_others_run();
    }
    Unit sum = {};
#pragma unroll
    for (const simt::Message& message : messages) {
      Unit part;
      open_stamped(message, &part, 0);
#pragma unroll
      for (unsigned c = 0; c < sizeof(Unit) / sizeof(R); ++c) sum[c] += part[c];
    }
    return sum;
  }

  simt::Message* const parts_;
  const int blocks_, rank_, units_;
  const unsigned stamp_;
};

}  // namespace jaxsolve
