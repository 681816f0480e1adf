#include "device/flat_grid.h"
#include "systems/systems.h"

namespace jaxsolve {
namespace {

constexpr int kRowsEach = 16;  // for a warp

template <typename T>
__global__ void spoil_kernel(Stack<T> x, const Status* status) {
  const int64_t item = thread_in_grid() / kWarpSize, strips = ceil_div(x.rows, kRowsEach);
  const int64_t member = item / strips;
  if (member >= x.count || status[member] == kOk) return;
  const int top = item % strips * kRowsEach;
  for (int i = top; i < std::min(x.rows, top + kRowsEach); ++i) {
    for (int j = warp_lane(); j < x.columns; j += kWarpSize)
      x.row(member, i)[j] = not_a_number<T>();
  }
}

}  // namespace

template <typename T>
void spoil_members(simt::Stream stream, Stack<T> x, const Status* status) {
  launch_threads(spoil_kernel<T>, x.count * ceil_div(x.rows, kRowsEach) * kWarpSize, stream, x,
                 status);
}

#define INSTANTIATE(T) template void spoil_members(simt::Stream, Stack<T>, const Status*);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
