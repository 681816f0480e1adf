// Blocks that share a panel too tall for one, and how they tell each other what they found.
#pragma once

#include "device/limits.h"
#include "device/messages.h"
#include "device/post_office.h"
#include "device/tile.h"

namespace jaxsolve {

struct Peers {
  int count = 1;
  simt::Message* boxes = nullptr;
  unsigned round = 0;

  JAXSOLVE_INLINE int index() const { return unsigned(simt::block()) % count; }
  JAXSOLVE_INLINE int64_t group() const { return unsigned(simt::block()) / count; }

  // Copies each peer's record, from and to shared memory. No block gets two rounds ahead of
  // another, so two sets of boxes are enough.
  template <typename Record>
  JAXSOLVE_INLINE void gather(const Record& mine, Record* all) {
    constexpr int kMessages = sizeof(Record) / kPayloadBytes;
    constexpr int kBoxes = PostOffice::kMessagesPerBlock;
    static_assert(sizeof(Record) % kPayloadBytes == 0 && 2 * kMessages <= kBoxes);
    ++round;
    simt::Message* open = boxes + group() * count * kBoxes + round % 2 * kMessages;
    if (const int i = simt::thread(); i < kMessages) {
      send_stamped(open + index() * kBoxes + i, round, &mine, i);
    }
#pragma unroll 1
    for (unsigned i = simt::thread(); i < unsigned(count * kMessages); i += simt::threads()) {
      await_stamped(open + i / kMessages * kBoxes + i % kMessages, round, all, i);
    }
    simt::sync_block();
  }
};

// Calls `launch(first_member, members, rows_per_block, peers)` until the batch is covered. Peers
// must all be on the device at once, so then there is a launch for each few members.
template <typename T, typename Launch>
void share_panels(simt::Stream stream, PostOffice& post, int64_t batch, int rows, Launch launch) {
  if (rows <= kPanelRows<T>) return launch(0, batch, round_up(rows, kWarpSize), Peers{});
  const int multiprocessors = simt::current_device().multiprocessors;
  const int least = ceil_div(rows, kPanelRows<T>);
  if (least > std::min(kMaxPeers, multiprocessors)) {
    throw std::invalid_argument("this GPU cannot hold a panel of " + std::to_string(rows) +
                                " rows");
  }
  // A shorter block takes its steps sooner.
  const int wanted = std::min<int64_t>({ceil_div(rows, 256), 16, multiprocessors / batch});
  const int rows_per_block = round_up(ceil_div(rows, std::max(least, wanted)), kWarpSize);
  const int count = ceil_div(rows, rows_per_block), members = multiprocessors / count;
  for (int64_t first = 0; first < batch; first += members) {
    launch(first, std::min<int64_t>(members, batch - first), rows_per_block,
           Peers{count, post.boxes(stream), post.take_rounds(kPanelWidth<T>)});
  }
}

}  // namespace jaxsolve
