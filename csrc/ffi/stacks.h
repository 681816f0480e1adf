// From XLA's buffers to stacks of matrices, with their shapes checked.
#pragma once

#include "device/stack.h"
#include "ffi/buffers.h"

namespace jaxsolve {

inline void require(bool holds) {
  if (!holds) throw std::invalid_argument("the operands' shapes do not match, or one is empty");
}

template <typename T>
int checked_columns(int64_t columns) {
  checked_int(columns * sizeof(T), "the number of bytes in a row");
  return columns;
}

template <typename T>
Stack<T> stack(Input buffer) {
  const StackShape shape(buffer);
  require(shape.size() > 0);
  return {data<T>(buffer, shape.size()), shape.count, checked_int(shape.rows, "the number of rows"),
          checked_columns<T>(shape.columns)};
}

template <typename T>
Stack<T> square_stack(Input buffer) {
  const Stack<T> matrices = stack<T>(buffer);
  require(matrices.rows == matrices.columns);
  return matrices;
}

template <typename T, typename U>
Stack<T> stack_like(Input buffer, Stack<U> model) {
  const Stack<T> matrices = stack<T>(buffer);
  require(matrices.count == model.count && matrices.rows == model.rows &&
          matrices.columns == model.columns);
  return matrices;
}

// The lowering lays the blocks of right-hand sides that share a matrix side by side.
template <typename T>
Stack<T> joined_stack(Input buffer, int64_t batch, int rows) {
  const Stack<T> blocks = stack<T>(buffer);
  require(blocks.rows == rows && blocks.count % batch == 0);
  return {blocks.data, batch, rows, checked_columns<T>(blocks.count / batch * blocks.columns)};
}

}  // namespace jaxsolve
