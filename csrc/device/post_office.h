#pragma once

#include <utility>

#include "device/simt.h"
#include "device/workspace.h"

namespace jaxsolve {

// Deals out boxes for stamped messages, and stamps that they have not held. One serves a whole
// factorisation.
class PostOffice {
 public:
  static constexpr int kMessagesPerBlock = 128;

  explicit PostOffice(const Workspace& workspace) : workspace_(workspace) {}

  simt::Message* boxes(simt::Stream stream) {
    if (boxes_ == nullptr) {
      const size_t count = simt::current_device().multiprocessors * kMessagesPerBlock;
      boxes_ = workspace_.take<simt::Message>(count);
      simt::fill_bytes(stream, boxes_, 0, count * sizeof(simt::Message));
    }
    return boxes_;
  }

  // Returns the number of rounds that were taken before.
  unsigned take_rounds(unsigned count) { return std::exchange(rounds_, rounds_ + count); }

 private:
  const Workspace& workspace_;
  simt::Message* boxes_ = nullptr;
  unsigned rounds_ = 0;
};

}  // namespace jaxsolve
