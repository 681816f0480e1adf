#include "cholesky/chip.h"
#include "cholesky/cholesky.h"
#include "systems/chip_kernel.h"

namespace jaxsolve {
namespace {

template <typename T>
JAXSOLVE_APART Status judge_symmetry_by_warp(const T* a, int n) {
  return judge_symmetry<T>(Lines<kChipSlots<T>>{{kWarpSize}, n},
                           [&](int i, int j) { return a[i * n + j]; });
}

template <typename T>
struct FreshCholesky {
  static constexpr Form kForm = Form::kCholesky;
  Stack<const T> a;
  Triangle triangle;
  CholeskyFactors<T> kept = {};
  Part part = Part::kUpper;  // the lower one is the adjoint of U
  bool is_leaf = false;
  int earlier_pivots = 0;

  JAXSOLVE_INLINE Status fill(const Chip<T>& chip, int64_t member) const {
    const Part read = triangle == Triangle::kBoth    ? Part::kAll
                      : triangle == Triangle::kLower ? Part::kLower
                                                     : Part::kUpper;
    stage(chip.tile, a, member, Reading::kPlain, read);
    await_tiles();
    int pivot;
    const bool is_plain = ChipCholesky<T>(chip).factor(triangle, pivot);
    Status status = pivot == 0 ? kOk : at_pivot(kNotPositiveDefinite, earlier_pivots + pivot);
    if (!is_leaf && !is_plain && warp_in_block() == 0) {
      const Status of_input = triangle == Triangle::kBoth
                                  ? judge_symmetry_by_warp(a.row(member, 0), chip.n)
                                  : kNotFinite;
      if (of_input != kOk) status = of_input;
    }
    if (kept.status != nullptr) {
      store_triangles(chip, kept.triangles, member, part);
      if (simt::thread() == 0 && (!is_leaf || kept.status[member] == kOk)) {
        kept.status[member] = status;
      }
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
                    CholeskyFactors<T> factors, Checks checks, bool upper) {
  const FreshCholesky<T> source = {a, triangle, factors, upper ? Part::kUpper : Part::kLower};
  launch_on_chip<T>(stream, source, a, {}, checks, nullptr,
                    checks == Checks::kNone ? nullptr : factors.status);
}

template <typename T>
void factor_leaf(simt::Stream stream, CholeskyFactors<T> leaf, int earlier_pivots) {
  const Stack<const T> a = leaf.triangles;
  launch_on_chip(
      stream, FreshCholesky<T>{a, Triangle::kUpper, leaf, Part::kUpper, true, earlier_pivots}, a);
}

#define INSTANTIATE(T)                                                                             \
  template void posv_on_chip(simt::Stream, Stack<const T>, Triangle, Checks, Sides<T>);            \
  template void factor_on_chip(simt::Stream, Stack<const T>, Triangle, CholeskyFactors<T>, Checks, \
                               bool);                                                              \
  template void factor_leaf(simt::Stream, CholeskyFactors<T>, int);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
