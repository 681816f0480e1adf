// Row-major matrices at equal distances, or the same part of each.
#pragma once

#include <cstdint>
#include <type_traits>

namespace jaxsolve {

template <typename T>
struct Stack {
  T* data = nullptr;
  int64_t count = 0;
  int rows = 0, columns = 0;
  int pitch = columns;
  int64_t stride = int64_t{rows} * columns;

  constexpr T* row(int64_t member, int i) const {
    return data + member * stride + int64_t{i} * pitch;
  }

  constexpr Stack part(int top, int left, int height, int width) const {
    return {row(0, top) + left, count, height, width, pitch, stride};
  }

  constexpr Stack from(int top, int left) const {
    return part(top, left, rows - top, columns - left);
  }

  constexpr Stack members(int64_t first, int64_t number) const {
    return {row(first, 0), number, rows, columns, pitch, stride};
  }

  template <typename U, typename = std::enable_if_t<std::is_same_v<U, const T>>>
  constexpr operator Stack<U>() const {
    return {data, count, rows, columns, pitch, stride};
  }
};

// How a matrix is read. jaxsolve/dense/triangular/_routines.py holds the same values.
enum class Reading : int32_t { kPlain, kTransposed, kAdjoint };

}  // namespace jaxsolve
