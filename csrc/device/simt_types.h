// The types that simt.h shares with its stand-in for the host.
#pragma once

#include <cstdint>

namespace jaxsolve::simt {

// A launch with dynamic shared memory. Blocks may wait for each other in consecutive groups of
// `together`. If that is more than one, the whole grid must fit on the device at once.
struct Shape {
  int64_t blocks;
  int threads;
  int64_t shared_bytes;
  int together = 1;
};

struct Device {
  int multiprocessors;
  int shared_bytes;               // the most for one block
  int cache_bytes;                // of the second level
  bool has_fast_doubles = false;  // on the tensor cores, as fast as floats are without
};

// The blocks of an urgent stream take the next places that come free.
enum class Urgency { kUsual, kUrgent };

// 16 bytes that other blocks may be writing or reading meanwhile. Each word moves whole, but
// nothing else is ordered.
struct alignas(16) Message {
  uint64_t words[2];
};

}  // namespace jaxsolve::simt
