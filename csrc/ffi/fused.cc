// Handlers for the fused solvers. They only launch, so XLA may record them in command buffers.
#include "ffi/stacks.h"
#include "ffi/targets.h"
#include "kernels/small.h"
#include "solvers/dense.h"

namespace jaxsolve {
namespace {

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

ffi::Error handle_posv(simt::Stream stream, Input a, Input b, Output x, ffi::RemainingRets status,
                       int32_t triangle, int32_t checks) {
  return dispatch(a, [&](auto zero) {
    small_posv(stream, small_systems<decltype(zero)>(a, b, x, status), Triangle{triangle},
               Checks{checks});
  });
}

ffi::Error handle_gesv(simt::Stream stream, Input a, Input b, Output x, ffi::RemainingRets status,
                       bool transpose, int32_t checks) {
  return dispatch(a, [&](auto zero) {
    small_gesv(stream, small_systems<decltype(zero)>(a, b, x, status), transpose, Checks{checks});
  });
}

ffi::Error handle_chip_posv(simt::Stream stream, Input a, Input b, Output x, Output status,
                            int32_t triangle, int32_t checks) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto matrices = square_stack<const T>(a);
    posv_on_chip(stream, matrices, Triangle{triangle}, Checks{checks},
                 square_sides(matrices, b, x, status));
  });
}

ffi::Error handle_chip_gesv(simt::Stream stream, Input a, Input b, Output x, Output status,
                            int32_t checks) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto matrices = square_stack<const T>(a);
    gesv_on_chip(stream, matrices, Checks{checks}, square_sides(matrices, b, x, status));
  });
}

ffi::Error handle_cholesky_solve(simt::Stream stream, Input upper, Input factor_status, Input b,
                                 Output x, Output status) {
  return dispatch(upper, [&](auto zero) {
    using T = decltype(zero);
    const auto factors = cholesky_as_lu<T>(upper, factor_status);
    solve_factored<T>(stream, factors, Form::kCholesky,
                      square_sides<T>(factors.triangles, b, x, status));
  });
}

ffi::Error handle_lu_solve(simt::Stream stream, Input a, Input lu, Input order, Input shifts,
                           Input factor_status, Input b, Output x, Output status, bool transpose) {
  return dispatch(lu, [&](auto zero) {
    using T = decltype(zero);
    const auto factors = with_matrices(lu_factors<T>(lu, order, shifts, factor_status), a);
    solve_factored(stream, factors, transpose ? Form::kTransposedLu : Form::kLu,
                   square_sides<T>(factors.triangles, b, x, status));
  });
}

ffi::Error handle_gels(simt::Stream stream, Input a, Input b, Output x, Output status,
                       ffi::RemainingRets optional, int32_t fit, double tolerance) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto matrices = stack<const T>(a);
    const int m = matrices.rows, n = matrices.columns;
    const int given = Fit{fit} == Fit::kLeastSquares ? m : Fit{fit} == Fit::kLeastNorm ? n : m + n;
    const int found = Fit{fit} == Fit::kAugmented ? given : m + n - given;
    Real<T>* scales = optional_result<Real<T>>(optional, 0, matrices.count * n);
    require(scales != nullptr || Fit{fit} != Fit::kAugmented);
    small_gels(stream, matrices, Fit{fit}, tolerance,
               sides<T>(matrices.count, given, found, b, x, status), scales);
  });
}

ffi::Error handle_rank(simt::Stream stream, Input a, Input scales, Input packed, Output status,
                       double tolerance) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto tall = stack<const T>(a), r = stack<const T>(packed);
    require(tall.count == r.count && tall.columns == r.columns);
    judge_rank(stream, tall, data<Real<T>>(scales, r.count * r.columns), r, tolerance,
               data<Status>(*status, r.count));
  });
}

ffi::Error handle_settle(simt::Stream stream, Input failed, Input b, Input x, Output settled) {
  return dispatch(x, [&](auto zero) {
    using T = decltype(zero);
    start_as(stream, x, settled);
    const auto solutions = stack<T>(*settled);
    settle_failures(stream, data<bool>(failed, solutions.count), stack_like<const T>(b, solutions),
                    solutions);
  });
}

ffi::Error handle_gradient(simt::Stream stream, Input x, Input y, Output gradient, bool hermitian) {
  return dispatch(x, [&](auto zero) {
    using T = decltype(zero);
    const auto solutions = stack<const T>(x);
    const Stack<T> matrices = {nullptr, solutions.count, solutions.rows, solutions.rows};
    matrix_gradient(stream, solutions, stack_like<const T>(y, solutions), hermitian,
                    stack_like<T>(*gradient, matrices));
  });
}

auto bind_systems() { return bind<2, 1>().RemainingRets(); }

XLA_FFI_DEFINE_HANDLER(kPosv, handle_posv,
                       bind_systems().Attr<int32_t>("triangle").Attr<int32_t>("checks"),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kGesv, handle_gesv,
                       bind_systems().Attr<bool>("transpose").Attr<int32_t>("checks"),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kChipPosv, handle_chip_posv,
                       (bind<2, 2>().Attr<int32_t>("triangle").Attr<int32_t>("checks")),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kChipGesv, handle_chip_gesv, (bind<2, 2>().Attr<int32_t>("checks")),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kCholeskySolve, handle_cholesky_solve, (bind<3, 2>()),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kLuSolve, handle_lu_solve, (bind<6, 2>().Attr<bool>("transpose")),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(
    kGels, handle_gels,
    (bind<2, 2>().RemainingRets().Attr<int32_t>("fit").Attr<double>("tolerance")),
    {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kRank, handle_rank, (bind<3, 1>().Attr<double>("tolerance")),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kSettle, handle_settle, (bind<3, 1>()), {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kGradient, handle_gradient, (bind<2, 1>().Attr<bool>("hermitian")),
                       {ffi::Traits::kCmdBufferCompatible});

}  // namespace

Targets fused_targets() {
  return {{"jaxsolve_small_posv", reinterpret_cast<void*>(kPosv)},
          {"jaxsolve_small_gesv", reinterpret_cast<void*>(kGesv)},
          {"jaxsolve_small_gels", reinterpret_cast<void*>(kGels)},
          {"jaxsolve_rank", reinterpret_cast<void*>(kRank)},
          {"jaxsolve_chip_posv", reinterpret_cast<void*>(kChipPosv)},
          {"jaxsolve_chip_gesv", reinterpret_cast<void*>(kChipGesv)},
          {"jaxsolve_cholesky_solve", reinterpret_cast<void*>(kCholeskySolve)},
          {"jaxsolve_lu_solve", reinterpret_cast<void*>(kLuSolve)},
          {"jaxsolve_settle_failures", reinterpret_cast<void*>(kSettle)},
          {"jaxsolve_matrix_gradient", reinterpret_cast<void*>(kGradient)}};
}

}  // namespace jaxsolve
