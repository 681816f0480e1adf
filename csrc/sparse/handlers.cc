// Handlers for sparse matrices. Values have shape (batch, entries), and vectors (batch, sides, n).
#include "sparse/sparse.h"

#include "ffi/buffers.h"
#include "ffi/targets.h"
#include "sparse/factor_cache.h"
#include "vendor/routines.h"

namespace jaxsolve {
namespace {

using Numbers = ffi::Span<const int32_t>;

const int32_t* indices(Input buffer) { return data<int32_t>(buffer, buffer.element_count()); }

template <typename T>
SparseStack<T> sparse_stack(Input offsets, Input columns, const ffi::AnyBuffer& values) {
  const StackShape shape(values);
  const int64_t rows = int64_t(offsets.element_count()) - 1;
  return {{indices(offsets), data<int32_t>(columns, shape.columns), rows, shape.columns},
          data<T>(values, shape.rows * shape.columns),
          shape.rows};
}

Levels levels_of(const Pattern& pattern, Input offsets, Input rows, Input diagonal) {
  return {indices(offsets), data<int32_t>(rows, pattern.rows),
          data<int32_t>(diagonal, pattern.rows)};
}

std::vector<LevelRun> runs_of(Numbers numbers) {
  std::vector<LevelRun> runs;
  for (size_t i = 0; i + 2 < numbers.size(); i += 3) {
    runs.push_back({numbers[i], numbers[i + 1], numbers[i + 2]});
  }
  return runs;
}

ffi::Error handle_multiply(simt::Stream stream, Input offsets, Input columns, Input values, Input x,
                           Output y) {
  return dispatch(values, [&](auto zero) {
    using T = decltype(zero);
    const auto a = sparse_stack<const T>(offsets, columns, values);
    const StackShape shape(x);
    const int64_t vectors = a.batch * shape.rows;
    multiply_vectors<T>(stream, a, shape.columns, shape.rows, data<T>(x, vectors * shape.columns),
                        data<T>(*y, vectors * a.pattern.rows));
  });
}

ffi::Error handle_multiply_rows(simt::Stream stream, Input left_offsets, Input left_columns,
                                Input right_offsets, Input right_columns, Input offsets,
                                Input columns, Input left_values, Input right_values,
                                Output values) {
  return dispatch(*values, [&](auto zero) {
    using T = decltype(zero);
    const auto left = sparse_stack<const T>(left_offsets, left_columns, left_values);
    const auto right = sparse_stack<const T>(right_offsets, right_columns, right_values);
    const auto result = sparse_stack<T>(offsets, columns, *values);
    if (left.batch != result.batch || right.batch != result.batch) {
      throw std::invalid_argument("the operands' batches do not match");
    }
    multiply_rows(stream, left, right, result);
  });
}

ffi::Error handle_ilu(simt::Stream stream, Input offsets, Input columns, Input level_offsets,
                      Input level_rows, Input diagonal, Input values, Output factors,
                      Numbers runs) {
  return dispatch(values, [&](auto zero) {
    const auto a = sparse_stack<decltype(zero)>(offsets, columns, *factors);
    start_as(stream, values, factors);
    factor_incompletely(stream, a, levels_of(a.pattern, level_offsets, level_rows, diagonal),
                        runs_of(runs));
  });
}

ffi::Error handle_ilu_solve(simt::Stream stream, Input offsets, Input columns, Input level_offsets,
                            Input level_rows, Input diagonal, Input values, Input b, Output x,
                            Numbers runs) {
  return dispatch(values, [&](auto zero) {
    using T = decltype(zero);
    const auto factors = sparse_stack<const T>(offsets, columns, values);
    const int64_t sides = StackShape(b).rows;
    start_as(stream, b, x);
    substitute_by_levels(
        stream, factors, levels_of(factors.pattern, level_offsets, level_rows, diagonal),
        runs_of(runs), sides, data<T>(*x, factors.batch * sides * factors.pattern.rows));
  });
}

// For one matrix, so its operands lack the batch axis.
ffi::Error handle_cudss(simt::Stream stream, Input offsets, Input columns, Input values, Input b,
                        Output x, Output status, ffi::ScratchAllocator scratch,
                        std::string_view digest, int32_t method) {
  return dispatch(values, [&](auto zero) {
    using T = decltype(zero);
    const StackShape shape(b);
    const int64_t n = shape.columns, entries = values.element_count();
    const Pattern pattern = {data<int32_t>(offsets, n + 1), data<int32_t>(columns, entries), n,
                             entries};
    solve_cached(
        stream, workspace_of(scratch), digest,
        {pattern, data<T>(values, entries), Vendor<T>::kType, sizeof(T), SparseMethod(method)},
        data<T>(b, shape.size()), data<T>(*x, shape.size()), shape.rows, data<Status>(*status, 1));
  });
}

// Our kernels only launch, so XLA may record them in a CUDA graph with their neighbours.
constexpr auto kRecordable = ffi::Traits::kCmdBufferCompatible;
XLA_FFI_DEFINE_HANDLER(kMultiply, handle_multiply, (bind<4, 1>()), {kRecordable});
XLA_FFI_DEFINE_HANDLER(kMultiplyRows, handle_multiply_rows, (bind<8, 1>()), {kRecordable});
XLA_FFI_DEFINE_HANDLER(kIlu, handle_ilu, (bind<6, 1>().Attr<Numbers>("runs")), {kRecordable});
XLA_FFI_DEFINE_HANDLER(kIluSolve, handle_ilu_solve, (bind<7, 1>().Attr<Numbers>("runs")),
                       {kRecordable});
XLA_FFI_DEFINE_HANDLER(
    kCudss, handle_cudss,
    (bind<4, 2>().Ctx<ffi::ScratchAllocator>().Attr<std::string_view>("digest").Attr<int32_t>(
        "method")));

}  // namespace

Targets sparse_targets() {
  return {{"jaxsolve_sparse_multiply", reinterpret_cast<void*>(kMultiply)},
          {"jaxsolve_sparse_multiply_rows", reinterpret_cast<void*>(kMultiplyRows)},
          {"jaxsolve_ilu", reinterpret_cast<void*>(kIlu)},
          {"jaxsolve_ilu_solve", reinterpret_cast<void*>(kIluSolve)},
          {"jaxsolve_cudss", reinterpret_cast<void*>(kCudss)}};
}

}  // namespace jaxsolve
