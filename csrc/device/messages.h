// Messages between blocks, which need no fence because each word tells whether it has arrived.
//
// A stamped message takes any bits, and spends half of each word on the stamp. A bare one carries
// twice as much, but only finite numbers, and its box must be emptied before it is used again.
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

JAXSOLVE_INLINE bool has_stamp(const simt::Message& message, unsigned stamp) {
  return message.words[0] >> 32 == stamp && message.words[1] >> 32 == stamp;
}

JAXSOLVE_INLINE void open_stamped(const simt::Message& message, void* target, int i) {
  Pack<uint32_t, 2> payload = {{uint32_t(message.words[0]), uint32_t(message.words[1])}};
  std::memcpy(static_cast<decltype(payload)*>(target) + i, &payload, kPayloadBytes);
}

JAXSOLVE_INLINE void await_stamped(const simt::Message* box, unsigned stamp, void* target, int i) {
  simt::Message message = simt::poll(box);
  while (!has_stamp(message, stamp)) {
    simt::let_others_run();
    message = simt::poll(box);
  }
  open_stamped(message, target, i);
}

// The upper half of a word of finite numbers is never all ones.
inline constexpr uint8_t kEmptyByte = 0xff;

template <typename T>
JAXSOLVE_INLINE void send_bare(T* box, Chunk<T> chunk) {
  simt::Message message;
  std::memcpy(&message, &chunk, sizeof chunk);
  simt::post(box, message);
}

JAXSOLVE_INLINE void empty_box(void* box) { simt::post(box, {{~uint64_t{0}, ~uint64_t{0}}}); }

// Waits for the first `count` boxes at once. The chunks beyond them are zero.
template <int kMost, typename T>
JAXSOLVE_INLINE void await_bare(const T* boxes, int stride, int count, Chunk<T> (&chunks)[kMost]) {
  simt::Message messages[kMost] = {};
  while (true) {
    bool is_missing = false;
#pragma unroll
    for (int p = 0; p < kMost; ++p) {
      if (p < count) messages[p] = simt::poll(boxes + p * stride);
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
  for (int p = 0; p < kMost; ++p) std::memcpy(&chunks[p], &messages[p], sizeof(Chunk<T>));
}

}  // namespace jaxsolve
