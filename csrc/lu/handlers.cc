#include "ffi/targets.h"
#include "lu/lu.h"
#include "systems/operands.h"

namespace jaxsolve {
namespace {

template <typename T>
SquareFactors<T> with_matrices(SquareFactors<T> factors, Input a) {
  factors.a = stack_like<const T>(a, factors.triangles).data;
  return factors;
}

ffi::Error handle_gesv(simt::Stream stream, Input a, Input b, Output x, ffi::RemainingRets status,
                       bool transpose, int32_t checks) {
  return dispatch(a, [&](auto zero) {
    small_gesv(stream, small_systems<decltype(zero)>(a, b, x, status), transpose, Checks{checks});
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

ffi::Error handle_lu(simt::Stream stream, Input a, Output lu, Output order, Output shifts,
                     Output status, Output lengths, ffi::ScratchAllocator scratch, bool may_scale) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    require(a.dimensions() == lu->dimensions());
    const auto factors = lu_factors<T>(*lu, *order, *shifts, *status);
    factor_lu(stream, workspace_of(scratch), stack<const T>(a), factors,
              lengths_for(factors, *lengths), may_scale);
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

ffi::Error handle_lu_checked_solve(simt::Stream stream, Input a, Input lu, Input order,
                                   Input shifts, Input factor_status, Input lengths, Input b,
                                   Output x, Output status, ffi::ScratchAllocator scratch,
                                   int32_t checks) {
  return dispatch(lu, [&](auto zero) {
    const auto factors = lu_factors<decltype(zero)>(lu, order, shifts, factor_status);
    checked_solve(stream, scratch, with_matrices(factors, a), lengths, checks, b, x, status);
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

ffi::Error handle_blocked_solve(simt::Stream stream, Input a, Input lu, Input order, Input shifts,
                                Input factor_status, Input b, Output x, Output status,
                                ffi::ScratchAllocator scratch, bool transpose) {
  return dispatch(lu, [&](auto zero) {
    using T = decltype(zero);
    const auto factors = with_matrices(lu_factors<T>(lu, order, shifts, factor_status), a);
    solve_blocked(stream, workspace_of(scratch), factors,
                  transpose ? Form::kTransposedLu : Form::kLu,
                  square_sides<T>(factors.triangles, b, x, status));
  });
}

ffi::Error handle_packed(simt::Stream stream, Input a, Output lu, Output pivots, Output status,
                         ffi::RemainingRets order, ffi::ScratchAllocator scratch, int32_t checks) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto matrices = square_stack<const T>(a);
    const int64_t rows = matrices.count * matrices.rows;
    pack_lu<T>(stream, workspace_of(scratch), matrices, Checks{checks},
               {stack_like<T>(*lu, matrices), data<int>(*pivots, rows),
                optional_result<int>(order, 0, rows), data<Status>(*status, matrices.count)});
  });
}

ffi::Error handle_exchanges(simt::Stream stream, Input order, Output pivots) {
  return catch_errors([&] {
    const auto orders = stack<const int>(order);
    require(orders.rows == 1);
    find_exchanges(stream, orders, data<int>(*pivots, orders.count * orders.columns));
  });
}

ffi::Error handle_determinant(simt::Stream stream, Input a, Output values, Output status,
                              ffi::RemainingRets logarithms, ffi::ScratchAllocator scratch) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto matrices = square_stack<const T>(a);
    const int64_t batch = matrices.count;
    find_determinants<T>(stream, workspace_of(scratch), matrices,
                         {data<T>(*values, batch), optional_result<Real<T>>(logarithms, 0, batch),
                          data<Status>(*status, batch)});
  });
}

ffi::Error handle_inverse(simt::Stream stream, Input a, Output inverses, Output status,
                          ffi::ScratchAllocator scratch, int32_t checks) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto matrices = square_stack<const T>(a);
    invert(stream, workspace_of(scratch), matrices, Checks{checks},
           stack_like<T>(*inverses, matrices), data<Status>(*status, matrices.count));
  });
}

XLA_FFI_DEFINE_HANDLER(kBlockedSolve, handle_blocked_solve,
                       (bind_with_scratch<6, 2>().Attr<bool>("transpose")));
XLA_FFI_DEFINE_HANDLER(
    kPacked, handle_packed,
    (bind<1, 3>().RemainingRets().Ctx<ffi::ScratchAllocator>().Attr<int32_t>("checks")));
XLA_FFI_DEFINE_HANDLER(kExchanges, handle_exchanges, (bind<1, 1>()),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kDeterminant, handle_determinant,
                       (bind<1, 2>().RemainingRets().Ctx<ffi::ScratchAllocator>()));
XLA_FFI_DEFINE_HANDLER(kInverse, handle_inverse,
                       (bind_with_scratch<1, 2>().Attr<int32_t>("checks")));
XLA_FFI_DEFINE_HANDLER(kGesv, handle_gesv,
                       bind_systems().Attr<bool>("transpose").Attr<int32_t>("checks"),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kChipGesv, handle_chip_gesv, (bind<2, 2>().Attr<int32_t>("checks")),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kLu, handle_lu, (bind_with_scratch<1, 5>().Attr<bool>("may_scale")));
XLA_FFI_DEFINE_HANDLER(kLuCheck, handle_lu_check,
                       (bind_with_scratch<5, 1>().Attr<int32_t>("checks")));
XLA_FFI_DEFINE_HANDLER(kLuCheckedSolve, handle_lu_checked_solve,
                       (bind_with_scratch<7, 2>().Attr<int32_t>("checks")));
XLA_FFI_DEFINE_HANDLER(kLuSolve, handle_lu_solve, (bind<6, 2>().Attr<bool>("transpose")),
                       {ffi::Traits::kCmdBufferCompatible});

}  // namespace

Targets lu_targets() {
  return {{"jaxsolve_small_gesv", reinterpret_cast<void*>(kGesv)},
          {"jaxsolve_chip_gesv", reinterpret_cast<void*>(kChipGesv)},
          {"jaxsolve_lu", reinterpret_cast<void*>(kLu)},
          {"jaxsolve_lu_check", reinterpret_cast<void*>(kLuCheck)},
          {"jaxsolve_lu_checked_solve", reinterpret_cast<void*>(kLuCheckedSolve)},
          {"jaxsolve_lu_solve", reinterpret_cast<void*>(kLuSolve)},
          {"jaxsolve_lu_blocked_solve", reinterpret_cast<void*>(kBlockedSolve)},
          {"jaxsolve_lu_factor", reinterpret_cast<void*>(kPacked)},
          {"jaxsolve_lu_exchanges", reinterpret_cast<void*>(kExchanges)},
          {"jaxsolve_determinant", reinterpret_cast<void*>(kDeterminant)},
          {"jaxsolve_inverse", reinterpret_cast<void*>(kInverse)}};
}

}  // namespace jaxsolve
