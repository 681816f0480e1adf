#include "ffi/stacks.h"
#include "ffi/targets.h"
#include "triangular/triangular.h"

namespace jaxsolve {
namespace {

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

XLA_FFI_DEFINE_HANDLER(
    kSubstitute, handle_substitute,
    (bind_with_scratch<2, 1>().Attr<bool>("upper").Attr<int32_t>("reading").Attr<bool>(
        "unit_diagonal")));

}  // namespace

Targets triangular_targets() {
  return {{"jaxsolve_substitute", reinterpret_cast<void*>(kSubstitute)}};
}

}  // namespace jaxsolve
