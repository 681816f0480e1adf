#include "cholesky/cholesky.h"
#include "ffi/targets.h"
#include "systems/operands.h"

namespace jaxsolve {
namespace {

ffi::Error handle_posv(simt::Stream stream, Input a, Input b, Output x, ffi::RemainingRets status,
                       int32_t triangle, int32_t checks) {
  return dispatch(a, [&](auto zero) {
    small_posv(stream, small_systems<decltype(zero)>(a, b, x, status), Triangle{triangle},
               Checks{checks});
  });
}

ffi::Error handle_chip_posv(simt::Stream stream, Input a, Input b, Output x, Output status,
                            int32_t triangle, int32_t checks) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto matrices = square_stack<const T>(a);
    posv_in_one_launch(stream, matrices, Triangle{triangle}, Checks{checks},
                       square_sides(matrices, b, x, status));
  });
}

ffi::Error handle_cholesky(simt::Stream stream, Input a, Output upper, Output status,
                           ffi::ScratchAllocator scratch, int32_t triangle) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    require(a.dimensions() == upper->dimensions());
    factor_cholesky(stream, workspace_of(scratch), stack<const T>(a), Triangle{triangle},
                    cholesky_factors<T>(*upper, *status));
  });
}

ffi::Error handle_finished(simt::Stream stream, Input a, Output factor, Output status,
                           ffi::ScratchAllocator scratch, int32_t triangle, int32_t checks,
                           bool upper, bool masks) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto factors = cholesky_factors<T>(*factor, *status);
    finished_cholesky(stream, workspace_of(scratch), stack_like<const T>(a, factors.triangles),
                      {Triangle{triangle}, upper, masks}, Checks{checks}, factors);
  });
}

ffi::Error handle_cholesky_check(simt::Stream stream, Input upper, Input factor_status,
                                 Input lengths, Output verdicts, ffi::ScratchAllocator scratch,
                                 int32_t checks) {
  return dispatch(upper, [&](auto zero) {
    check_alone(stream, scratch, cholesky_factors<decltype(zero)>(upper, factor_status), lengths,
                checks, verdicts);
  });
}

ffi::Error handle_cholesky_checked_solve(simt::Stream stream, Input upper, Input factor_status,
                                         Input lengths, Input b, Output x, Output status,
                                         ffi::ScratchAllocator scratch, int32_t checks) {
  return dispatch(upper, [&](auto zero) {
    checked_solve(stream, scratch, cholesky_factors<decltype(zero)>(upper, factor_status), lengths,
                  checks, b, x, status);
  });
}

ffi::Error handle_cholesky_solve(simt::Stream stream, Input upper, Input factor_status, Input b,
                                 Output x, Output status) {
  return dispatch(upper, [&](auto zero) {
    using T = decltype(zero);
    const auto factors = cholesky_factors<T>(upper, factor_status);
    solve_factored<T>(stream, factors, Form::kCholesky,
                      square_sides<T>(factors.triangles, b, x, status));
  });
}

ffi::Error handle_is_singular(simt::Stream stream, Input upper, Input status, Input a,
                              Output is_singular, ffi::ScratchAllocator scratch, int32_t triangle) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto factors = cholesky_factors<T>(upper, status);
    find_singular(stream, workspace_of(scratch), stack_like<const T>(a, factors.triangles),
                  Triangle{triangle}, factors, data<bool>(*is_singular, factors.triangles.count));
  });
}

XLA_FFI_DEFINE_HANDLER(kPosv, handle_posv,
                       bind_systems().Attr<int32_t>("triangle").Attr<int32_t>("checks"),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kChipPosv, handle_chip_posv,
                       (bind<2, 2>().Attr<int32_t>("triangle").Attr<int32_t>("checks")),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kCholesky, handle_cholesky,
                       (bind_with_scratch<1, 2>().Attr<int32_t>("triangle")));
XLA_FFI_DEFINE_HANDLER(kFinished, handle_finished,
                       (bind_with_scratch<1, 2>()
                            .Attr<int32_t>("triangle")
                            .Attr<int32_t>("checks")
                            .Attr<bool>("upper")
                            .Attr<bool>("masks")));
XLA_FFI_DEFINE_HANDLER(kCholeskyCheck, handle_cholesky_check,
                       (bind_with_scratch<3, 1>().Attr<int32_t>("checks")));
XLA_FFI_DEFINE_HANDLER(kCholeskyCheckedSolve, handle_cholesky_checked_solve,
                       (bind_with_scratch<4, 2>().Attr<int32_t>("checks")));
XLA_FFI_DEFINE_HANDLER(kCholeskySolve, handle_cholesky_solve, (bind<3, 2>()),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kIsSingular, handle_is_singular,
                       (bind_with_scratch<3, 1>().Attr<int32_t>("triangle")));

}  // namespace

Targets cholesky_targets() {
  return {{"jaxsolve_small_posv", reinterpret_cast<void*>(kPosv)},
          {"jaxsolve_chip_posv", reinterpret_cast<void*>(kChipPosv)},
          {"jaxsolve_cholesky", reinterpret_cast<void*>(kCholesky)},
          {"jaxsolve_cholesky_factor", reinterpret_cast<void*>(kFinished)},
          {"jaxsolve_cholesky_check", reinterpret_cast<void*>(kCholeskyCheck)},
          {"jaxsolve_cholesky_checked_solve", reinterpret_cast<void*>(kCholeskyCheckedSolve)},
          {"jaxsolve_cholesky_solve", reinterpret_cast<void*>(kCholeskySolve)},
          {"jaxsolve_cholesky_is_singular", reinterpret_cast<void*>(kIsSingular)}};
}

}  // namespace jaxsolve
