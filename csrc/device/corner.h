#pragma once

#include "device/arithmetic.h"
#include "device/stack.h"

namespace jaxsolve {

// The part of one member from some entry on.
template <typename T>
struct Corner {
  T* data;
  int pitch, rows, columns;

  JAXSOLVE_INLINE Corner from(int row, int column) const {
    return {data + int64_t{row} * pitch + column, pitch, rows - row, columns - column};
  }

  template <typename U, typename = std::enable_if_t<std::is_same_v<U, const T>>>
  JAXSOLVE_INLINE operator Corner<U>() const {
    return {data, pitch, rows, columns};
  }

  JAXSOLVE_INLINE bool has_whole_chunks() const {
    return (reinterpret_cast<uintptr_t>(data) / sizeof(T) | pitch | columns) % kChunkSize<T> == 0;
  }
};

template <typename T>
JAXSOLVE_INLINE Corner<T> corner_of(const Stack<T>& stack, int64_t member) {
  return {stack.row(member, 0), stack.pitch, stack.rows, stack.columns};
}

}  // namespace jaxsolve
