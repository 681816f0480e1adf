// Eight bytes for another block. Each word travels with a stamp, so it needs no fence.
#pragma once

#include <cstring>

#include "device/arithmetic.h"

namespace jaxsolve {

inline constexpr int kPayloadBytes = 8;

// Sends the i-th payload of `source`. The box must not hold this stamp yet.
JAXSOLVE_INLINE void send_stamped(simt::Message* box, unsigned stamp, const void* source, int i) {
  Pack<uint32_t, 2> payload;
  std::memcpy(&payload, static_cast<const decltype(payload)*>(source) + i, kPayloadBytes);
  const uint64_t high = uint64_t{stamp} << 32;
  simt::post(box, {{high | payload[0], high | payload[1]}});
}

JAXSOLVE_INLINE void await_stamped(const simt::Message* box, unsigned stamp, void* target, int i) {
  simt::Message message = simt::poll(box);
  while (message.words[0] >> 32 != stamp || message.words[1] >> 32 != stamp) {
    simt::let_others_run();
    message = simt::poll(box);
  }
  Pack<uint32_t, 2> payload = {{uint32_t(message.words[0]), uint32_t(message.words[1])}};
  std::memcpy(static_cast<decltype(payload)*>(target) + i, &payload, kPayloadBytes);
}

}  // namespace jaxsolve
