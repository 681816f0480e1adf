#include "cholesky/chip.h"
#include "cholesky/cholesky.h"
#include "systems/chip_kernel.h"

namespace jaxsolve {
namespace {

template <typename T>
struct FreshCholesky {
  static constexpr Form kForm = Form::kCholesky;
  Stack<const T> a;
  Triangle triangle;
  SquareFactors<T> kept = {};

  JAXSOLVE_INLINE Status fill(const Chip<T>& chip, int64_t member) const {
    const Part read = triangle == Triangle::kBoth    ? Part::kAll
                      : triangle == Triangle::kLower ? Part::kLower
                                                     : Part::kUpper;
    stage(chip.tile, a, member, Reading::kPlain, read);
    await_tiles();
    int pivot;
    const bool is_plain = ChipCholesky<T>(chip).factor(triangle, pivot);
    Status status = pivot == 0 ? kOk : at_pivot(kNotPositiveDefinite, pivot);
    if (!is_plain && warp_in_block() == 0) {
      const Status of_input = triangle == Triangle::kBoth
                                  ? judge_input<kWarpSize, kChipSlots<T>>(a.row(member, 0), chip.n)
                                  : kNotFinite;
      if (of_input != kOk) status = of_input;
    }
    if (kept.status != nullptr) {
      store_triangles(chip, kept.triangles, member, Part::kUpper);
      if (simt::thread() == 0) kept.status[member] = status;
    }
    return status;
  }
};

}  // namespace

template <typename T>
void posv_on_chip(simt::Stream stream, Stack<const T> a, Triangle triangle, Checks checks,
                  Sides<T> sides) {
  launch_on_chip(stream, FreshCholesky<T>{a, triangle}, a, sides, checks);
}

template <typename T>
void factor_on_chip(simt::Stream stream, Stack<const T> a, Triangle triangle,
                    SquareFactors<T> factors) {
  launch_on_chip<T>(stream, FreshCholesky<T>{a, triangle, factors}, a);
}

#define INSTANTIATE(T)                                                                  \
  template void posv_on_chip(simt::Stream, Stack<const T>, Triangle, Checks, Sides<T>); \
  template void factor_on_chip(simt::Stream, Stack<const T>, Triangle, SquareFactors<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
