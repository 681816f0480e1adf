// Handlers for the routines of solvers/dense.h, which take workspace and may call the vendor.
#include "ffi/stacks.h"
#include "ffi/targets.h"
#include "solvers/dense.h"

namespace jaxsolve {
namespace {

ffi::Error handle_cholesky(simt::Stream stream, Input a, Output upper, Output status,
                           ffi::ScratchAllocator scratch, int32_t triangle) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    require(a.dimensions() == upper->dimensions());
    factor_cholesky(stream, workspace_of(scratch), stack<const T>(a), Triangle{triangle},
                    cholesky_factors<T>(*upper, *status));
  });
}

ffi::Error handle_lu(simt::Stream stream, Input a, Output lu, Output order, Output shifts,
                     Output status, Output lengths, ffi::ScratchAllocator scratch) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    require(a.dimensions() == lu->dimensions());
    const auto factors = lu_factors<T>(*lu, *order, *shifts, *status);
    factor_lu(stream, workspace_of(scratch), stack<const T>(a), factors,
              lengths_for(factors, *lengths));
  });
}

template <typename T>
void check_alone(simt::Stream stream, ffi::ScratchAllocator& scratch, LuFactors<T> factors,
                 Input lengths, int32_t checks, Output verdicts) {
  check_and_solve(stream, workspace_of(scratch), factors, lengths_for(factors, lengths),
                  Checks{checks}, data<Status>(*verdicts, factors.triangles.count));
}

template <typename T>
void checked_solve(simt::Stream stream, ffi::ScratchAllocator& scratch, LuFactors<T> factors,
                   Input lengths, int32_t checks, Input b, Output x, Output status) {
  check_and_solve(stream, workspace_of(scratch), factors, lengths_for(factors, lengths),
                  Checks{checks}, nullptr, square_sides<T>(factors.triangles, b, x, status));
}

ffi::Error handle_cholesky_check(simt::Stream stream, Input upper, Input factor_status,
                                 Input lengths, Output verdicts, ffi::ScratchAllocator scratch,
                                 int32_t checks) {
  return dispatch(upper, [&](auto zero) {
    check_alone(stream, scratch, cholesky_as_lu<decltype(zero)>(upper, factor_status), lengths,
                checks, verdicts);
  });
}

ffi::Error handle_lu_check(simt::Stream stream, Input lu, Input order, Input shifts,
                           Input factor_status, Input lengths, Output verdicts,
                           ffi::ScratchAllocator scratch, int32_t checks) {
  return dispatch(lu, [&](auto zero) {
    check_alone(stream, scratch, lu_factors<decltype(zero)>(lu, order, shifts, factor_status),
                lengths, checks, verdicts);
  });
}

ffi::Error handle_cholesky_checked_solve(simt::Stream stream, Input upper, Input factor_status,
                                         Input lengths, Input b, Output x, Output status,
                                         ffi::ScratchAllocator scratch, int32_t checks) {
  return dispatch(upper, [&](auto zero) {
    checked_solve(stream, scratch, cholesky_as_lu<decltype(zero)>(upper, factor_status), lengths,
                  checks, b, x, status);
  });
}

ffi::Error handle_lu_checked_solve(simt::Stream stream, Input a, Input lu, Input order,
                                   Input shifts, Input factor_status, Input lengths, Input b,
                                   Output x, Output status, ffi::ScratchAllocator scratch,
                                   int32_t checks) {
  return dispatch(lu, [&](auto zero) {
    const auto factors = lu_factors<decltype(zero)>(lu, order, shifts, factor_status);
    checked_solve(stream, scratch, with_matrices(factors, a), lengths, checks, b, x, status);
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

ffi::Error handle_qr(simt::Stream stream, Input a, Output packed, Output overlaps,
                     ffi::ScratchAllocator scratch) {
  return dispatch(a, [&](auto zero) {
    start_as(stream, a, packed);
    factor_qr(stream, workspace_of(scratch), qr_factors<decltype(zero)>(*packed, *overlaps));
  });
}

ffi::Error handle_apply_q(simt::Stream stream, Input packed, Input overlaps, Input b, Output x,
                          ffi::ScratchAllocator scratch, bool adjoint) {
  return dispatch(b, [&](auto zero) {
    using T = decltype(zero);
    const auto factors = qr_factors<T>(packed, overlaps);
    start_as(stream, b, x);
    apply_q(stream, workspace_of(scratch), factors, adjoint,
            joined_stack<T>(*x, factors.packed.count, factors.packed.rows));
  });
}

// The triangle is in the first rows of a matrix that may be tall.
ffi::Error handle_substitute(simt::Stream stream, Input a, Input b, Output x,
                             ffi::ScratchAllocator scratch, bool upper, int32_t reading,
                             bool unit_diagonal) {
  return dispatch(b, [&](auto zero) {
    using T = decltype(zero);
    const auto matrices = stack<const T>(a);
    const int n = matrices.columns;
    require(matrices.rows >= n);
    start_as(stream, b, x);
    substitute<T>(stream, workspace_of(scratch),
                  {matrices.part(0, 0, n, n), upper, Reading{reading}, unit_diagonal},
                  joined_stack<T>(*x, matrices.count, n));
  });
}

template <int kOperands, int kResults>
auto bind_with_scratch() {
  return bind<kOperands, kResults>().template Ctx<ffi::ScratchAllocator>();
}

XLA_FFI_DEFINE_HANDLER(kCholesky, handle_cholesky,
                       (bind_with_scratch<1, 2>().Attr<int32_t>("triangle")));
XLA_FFI_DEFINE_HANDLER(kLu, handle_lu, (bind_with_scratch<1, 5>()));
XLA_FFI_DEFINE_HANDLER(kCholeskyCheck, handle_cholesky_check,
                       (bind_with_scratch<3, 1>().Attr<int32_t>("checks")));
XLA_FFI_DEFINE_HANDLER(kLuCheck, handle_lu_check,
                       (bind_with_scratch<5, 1>().Attr<int32_t>("checks")));
XLA_FFI_DEFINE_HANDLER(kCholeskyCheckedSolve, handle_cholesky_checked_solve,
                       (bind_with_scratch<4, 2>().Attr<int32_t>("checks")));
XLA_FFI_DEFINE_HANDLER(kLuCheckedSolve, handle_lu_checked_solve,
                       (bind_with_scratch<7, 2>().Attr<int32_t>("checks")));
XLA_FFI_DEFINE_HANDLER(kIsSingular, handle_is_singular,
                       (bind_with_scratch<3, 1>().Attr<int32_t>("triangle")));
XLA_FFI_DEFINE_HANDLER(kQr, handle_qr, (bind_with_scratch<1, 2>()));
XLA_FFI_DEFINE_HANDLER(kApplyQ, handle_apply_q, (bind_with_scratch<3, 1>().Attr<bool>("adjoint")));
XLA_FFI_DEFINE_HANDLER(
    kSubstitute, handle_substitute,
    (bind_with_scratch<2, 1>().Attr<bool>("upper").Attr<int32_t>("reading").Attr<bool>(
        "unit_diagonal")));

}  // namespace

Targets blocked_targets() {
  return {{"jaxsolve_cholesky", reinterpret_cast<void*>(kCholesky)},
          {"jaxsolve_lu", reinterpret_cast<void*>(kLu)},
          {"jaxsolve_cholesky_check", reinterpret_cast<void*>(kCholeskyCheck)},
          {"jaxsolve_lu_check", reinterpret_cast<void*>(kLuCheck)},
          {"jaxsolve_cholesky_checked_solve", reinterpret_cast<void*>(kCholeskyCheckedSolve)},
          {"jaxsolve_lu_checked_solve", reinterpret_cast<void*>(kLuCheckedSolve)},
          {"jaxsolve_cholesky_is_singular", reinterpret_cast<void*>(kIsSingular)},
          {"jaxsolve_qr", reinterpret_cast<void*>(kQr)},
          {"jaxsolve_apply_q", reinterpret_cast<void*>(kApplyQ)},
          {"jaxsolve_substitute", reinterpret_cast<void*>(kSubstitute)}};
}

}  // namespace jaxsolve
