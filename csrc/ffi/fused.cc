// Handlers for the fused solvers. They only launch, so XLA may record them in command buffers.
#include "ffi/buffers.h"
#include "ffi/targets.h"
#include "kernels/small.h"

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
                       int32_t triangle) {
  return dispatch(a, [&](auto zero) {
    small_posv(stream, small_systems<decltype(zero)>(a, b, x, status), Triangle{triangle});
  });
}

ffi::Error handle_gesv(simt::Stream stream, Input a, Input b, Output x, ffi::RemainingRets status,
                       bool transpose) {
  return dispatch(a, [&](auto zero) {
    small_gesv(stream, small_systems<decltype(zero)>(a, b, x, status), transpose);
  });
}

auto bind_systems() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::PlatformStream<simt::Stream>>()
      .Arg<Input>()
      .Arg<Input>()
      .Ret<ffi::AnyBuffer>()
      .RemainingRets();
}

XLA_FFI_DEFINE_HANDLER(kPosv, handle_posv, bind_systems().Attr<int32_t>("triangle"),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kGesv, handle_gesv, bind_systems().Attr<bool>("transpose"),
                       {ffi::Traits::kCmdBufferCompatible});

}  // namespace

Targets fused_targets() {
  return {{"jaxsolve_small_posv", reinterpret_cast<void*>(kPosv)},
          {"jaxsolve_small_gesv", reinterpret_cast<void*>(kGesv)}};
}

}  // namespace jaxsolve
