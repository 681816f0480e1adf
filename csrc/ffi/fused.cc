// Handlers for the fused kernels. They only launch, so XLA may record them in command buffers.
#include "ffi/buffers.h"
#include "ffi/targets.h"
#include "kernels/small.h"

namespace jaxsolve {
namespace {

// A result that the caller may have left out, or null.
template <typename T>
T* optional_result(ffi::RemainingRets results, size_t index, int64_t count) {
  if (index >= results.size()) return nullptr;
  auto result = results.get<ffi::AnyBuffer>(index);
  if (result.has_error()) throw std::invalid_argument(result.error().message());
  return data<T>(**result, count);
}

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

// The optional results are the eigenvectors and then the status.
ffi::Error handle_eigh(simt::Stream stream, Input a, Output values, ffi::RemainingRets optional,
                       int32_t triangle, bool vectors) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const StackShape shape(a);
    const int64_t size = shape.count * shape.rows * shape.rows;
    const SmallEigenproblems<T> problems = {
        data<T>(a, size),
        data<Real<T>>(*values, shape.count * shape.rows),
        vectors ? optional_result<T>(optional, 0, size) : nullptr,
        optional_result<Status>(optional, vectors ? 1 : 0, shape.count),
        shape.count,
        checked_int(shape.rows, "the order")};
    small_eigh(stream, problems, Triangle{triangle});
  });
}

auto bind_matrix() {
  return ffi::Ffi::Bind().Ctx<ffi::PlatformStream<simt::Stream>>().Arg<Input>();
}
auto bind_systems() { return bind_matrix().Arg<Input>().Ret<ffi::AnyBuffer>().RemainingRets(); }

XLA_FFI_DEFINE_HANDLER(kPosv, handle_posv, bind_systems().Attr<int32_t>("triangle"),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kGesv, handle_gesv, bind_systems().Attr<bool>("transpose"),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kEigh, handle_eigh,
                       bind_matrix()
                           .Ret<ffi::AnyBuffer>()
                           .RemainingRets()
                           .Attr<int32_t>("triangle")
                           .Attr<bool>("vectors"),
                       {ffi::Traits::kCmdBufferCompatible});

}  // namespace

Targets fused_targets() {
  return {{"jaxsolve_small_posv", reinterpret_cast<void*>(kPosv)},
          {"jaxsolve_small_gesv", reinterpret_cast<void*>(kGesv)},
          {"jaxsolve_small_eigh", reinterpret_cast<void*>(kEigh)}};
}

}  // namespace jaxsolve
