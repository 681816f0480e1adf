// A blocked algorithm's launches take turns at waiting for arithmetic, for memory and for each
// other. Two halves of a batch, on two streams, fill each other's gaps.
#pragma once

#include <algorithm>

#include "device/simt.h"
#include "device/stack.h"
#include "device/workspace.h"

namespace jaxsolve {

// Some members of a batch, and where to work on them.
struct BatchPart {
  simt::Stream stream;
  const Workspace& workspace;
  int64_t first, count;

  template <typename Members>
  Members of(const Members& all) const {
    return all.members(first, count);
  }
};

// Calls `work(beside)` with a second stream, which starts after `stream` and is awaited by it.
template <typename Work>
void with_stream_beside(simt::Stream stream, simt::Urgency urgency, Work work) {
  const simt::Stream beside = simt::stream_beside(stream, urgency);
  simt::wait_for(beside, stream);
  try {
    work(beside);
  } catch (...) {
    simt::wait_for(stream, beside);
    throw;
  }
  simt::wait_for(stream, beside);
}

// Few matrices leave room to factor the next panels beside the products of the last ones.
inline bool looks_ahead(int64_t batch) {
  return 2 * batch < simt::current_device().multiprocessors;
}

// Calls `work(part)` for the whole batch of `a`, or for each half. `stream` waits for both.
template <typename T, typename Work>
void in_halves(simt::Stream stream, const Workspace& workspace, Stack<T> a, Work work) {
  // Fewer or smaller matrices wait for the launches themselves, and would wait for twice as many.
  const simt::Device device = simt::current_device();
  const int64_t bytes = a.count * a.rows * a.columns * sizeof(T);
  if (a.count <= std::max(device.multiprocessors, 3) || bytes < device.cache_bytes) {
    return work(BatchPart{stream, workspace, 0, a.count});
  }
  with_stream_beside(stream, simt::Urgency::kUsual, [&](simt::Stream beside) {
    // Memory is free only in the order of `stream`, to which another thread may be adding work.
    const Workspace shared([&](size_t size) {
      void* memory = workspace.take<char>(size);
      simt::wait_for(beside, stream);
      return memory;
    });
    const int64_t half = a.count / 2;
    work(BatchPart{beside, shared, 0, half});
    work(BatchPart{stream, workspace, half, a.count - half});
  });
}

}  // namespace jaxsolve
