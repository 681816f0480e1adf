// Handlers for the SVD. The optional results are V^H, and then U.
#include "device/limits.h"
#include "ffi/stacks.h"
#include "ffi/targets.h"
#include "svd/svd.h"

namespace jaxsolve {
namespace {

template <typename T>
SvdProblems<T> svd_problems(Input a, Output values, Output status, ffi::RemainingRets vectors) {
  const auto tall = stack<const T>(a);
  const int64_t batch = tall.count;
  const int m = tall.rows, n = tall.columns;
  require(m >= n);
  Stack<T> u;
  if (vectors.size() > 1) {
    u = stack<T>(*vectors.get<ffi::AnyBuffer>(1).value());
    require(u.count == batch && u.rows == m && (u.columns == n || u.columns == m));
  }
  return {tall,
          data<Real<T>>(*values, batch * n),
          data<Status>(*status, batch),
          {optional_result<T>(vectors, 0, batch * n * n), batch, n, n},
          u};
}

ffi::Error handle_small(simt::Stream stream, Input a, Output values, Output status,
                        ffi::RemainingRets vectors) {
  return dispatch(a, [&](auto zero) {
    small_svd(stream, svd_problems<decltype(zero)>(a, values, status, vectors));
  });
}

ffi::Error handle_large(simt::Stream stream, Input a, Output values, Output status,
                        ffi::RemainingRets vectors, int32_t copies, ffi::ScratchAllocator scratch) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto problems = svd_problems<T>(a, values, status, vectors);
    const int n = problems.a.columns;
    require(problems.a.rows == n && n > limits::kSmallSvdSide);
    large_svd(stream, workspace_of(scratch), problems,
              plan_svd<T>(problems.a.count, n, copies, simt::current_device()));
  });
}

ffi::Error handle_echelon(simt::Stream stream, Input shifts, Input noise, Input a, Output basis,
                          Output order, ffi::ScratchAllocator scratch) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto matrices = square_stack<const T>(a);
    const int64_t rows = matrices.count * matrices.rows;
    echelon_form<T>(stream, workspace_of(scratch),
                    {matrices, data<int32_t>(shifts, rows), data<Real<T>>(noise, rows),
                     stack_like<T>(*basis, matrices), data<int32_t>(*order, rows)});
  });
}

XLA_FFI_DEFINE_HANDLER(kEchelon, handle_echelon, (bind_with_scratch<3, 2>()));
XLA_FFI_DEFINE_HANDLER(kSmall, handle_small, (bind<1, 2>().RemainingRets()),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(
    kLarge, handle_large,
    (bind<1, 2>().RemainingRets().Attr<int32_t>("copies").Ctx<ffi::ScratchAllocator>()));

}  // namespace

Targets svd_targets() {
  return {{"jaxsolve_small_svd", reinterpret_cast<void*>(kSmall)},
          {"jaxsolve_large_svd", reinterpret_cast<void*>(kLarge)},
          {"jaxsolve_echelon_form", reinterpret_cast<void*>(kEchelon)}};
}

}  // namespace jaxsolve
