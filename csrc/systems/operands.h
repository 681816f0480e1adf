// From XLA's buffers to factors and right-hand sides, with their shapes checked.
#pragma once

#include "ffi/stacks.h"
#include "systems/systems.h"

namespace jaxsolve {

template <typename T>
SmallSystems<T> small_systems(Input a, Input b, Output x, ffi::RemainingRets status) {
  const StackShape matrices(a), sides(b);
  const int64_t n = matrices.rows, problems = matrices.count ? sides.count / matrices.count : 0;
  const int64_t size = matrices.count * problems * n * sides.columns;
  return {data<T>(a, matrices.count * n * n),
          data<T>(b, size),
          data<T>(*x, size),
          optional_result<Status>(status, 0, sides.count),
          matrices.count,
          problems,
          sides.columns,
          checked_int(n, "the order")};
}

inline auto bind_systems() { return bind<2, 1>().RemainingRets(); }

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
SquareFactors<T> cholesky_factors(Input upper, Input status) {
  const Stack<T> triangles = square_stack<T>(upper);
  return {triangles, data<Status>(status, triangles.count)};
}

template <typename T>
SquareFactors<T> lu_factors(Input lu, Input order, Input shifts, Input status) {
  const Stack<T> triangles = square_stack<T>(lu);
  const int64_t rows = triangles.count * triangles.rows;
  return {triangles, data<Status>(status, triangles.count), data<int>(order, rows),
          data<LineShifts>(shifts, rows)};
}

template <typename T>
Real<T>* lengths_for(const SquareFactors<T>& factors, Input lengths) {
  return data<Real<T>>(lengths, factors.triangles.count * factors.triangles.rows);
}

template <typename T>
void check_alone(simt::Stream stream, ffi::ScratchAllocator& scratch, SquareFactors<T> factors,
                 Input lengths, int32_t checks, Output verdicts) {
  check_and_solve(stream, workspace_of(scratch), factors, lengths_for(factors, lengths),
                  Checks{checks}, data<Status>(*verdicts, factors.triangles.count));
}

template <typename T>
void checked_solve(simt::Stream stream, ffi::ScratchAllocator& scratch, SquareFactors<T> factors,
                   Input lengths, int32_t checks, Input b, Output x, Output status) {
  check_and_solve(stream, workspace_of(scratch), factors, lengths_for(factors, lengths),
                  Checks{checks}, nullptr, square_sides<T>(factors.triangles, b, x, status));
}

}  // namespace jaxsolve
