// From XLA's buffers to the operands of kernels/dense, with their shapes checked.
#pragma once

#include "ffi/buffers.h"
#include "kernels/dense/dense.h"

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

template <typename T>
Sides<T> sides(int64_t batch, int given_rows, int found_rows, Input b, Output x, Output status) {
  const int64_t problems = StackShape(b).count;
  const Sides<T> all = {joined_stack<const T>(b, batch, given_rows),
                        joined_stack<T>(*x, batch, found_rows), data<Status>(*status, problems),
                        int(problems / batch)};
  require(all.b.columns == all.x.columns);
  return all;
}

template <typename T>
Sides<T> square_sides(Stack<const T> a, Input b, Output x, Output status) {
  return sides<T>(a.count, a.rows, a.rows, b, x, status);
}

template <typename T>
CholeskyFactors<T> cholesky_factors(Input upper, Input status) {
  const Stack<T> triangles = square_stack<T>(upper);
  return {triangles, data<Status>(status, triangles.count)};
}

template <typename T>
LuFactors<T> lu_factors(Input lu, Input order, Input shifts, Input status) {
  const Stack<T> triangles = square_stack<T>(lu);
  const int64_t rows = triangles.count * triangles.rows;
  return {triangles, data<int>(order, rows), data<LineShifts>(shifts, rows),
          data<Status>(status, triangles.count)};
}

template <typename T>
LuFactors<T> with_matrices(LuFactors<T> factors, Input a) {
  factors.a = stack_like<const T>(a, factors.triangles).data;
  return factors;
}

// In the form that the solves take.
template <typename T>
LuFactors<T> cholesky_as_lu(Input upper, Input status) {
  const CholeskyFactors<T> factors = cholesky_factors<T>(upper, status);
  return {factors.triangles, nullptr, nullptr, factors.status};
}

template <typename T>
Real<T>* lengths_for(const LuFactors<T>& factors, Input lengths) {
  return data<Real<T>>(lengths, factors.triangles.count * factors.triangles.rows);
}

template <typename T>
QrFactors<T> qr_factors(Input packed, Input overlaps) {
  const QrFactors<T> factors = {stack<T>(packed), stack<T>(overlaps)};
  const int n = factors.packed.columns;
  require(factors.packed.rows >= n && factors.overlaps.count == factors.packed.count &&
          factors.overlaps.rows == n && factors.overlaps.columns == std::min(n, kPanelWidth<T>));
  return factors;
}

}  // namespace jaxsolve
