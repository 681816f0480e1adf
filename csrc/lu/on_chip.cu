#include "lu/chip.h"
#include "lu/lu.h"
#include "systems/chip_kernel.h"

namespace jaxsolve {
namespace {

template <typename T>
JAXSOLVE_APART Status factor_lu_on_chip(int n, bool may_scale, int* pivots) {
  return ChipLu<T>(SharedLayout::place<Chip<T>>(n), pivots).factor(may_scale);
}

template <typename T>
struct FreshLu {
  static constexpr Form kForm = Form::kLu;
  Stack<const T> a;
  SquareFactors<T> kept = {};
  Real<T>* lengths = nullptr;
  bool may_scale = true;

  JAXSOLVE_INLINE const T* matrices() const { return a.data; }

  JAXSOLVE_INLINE Status fill(const Chip<T>& chip, int64_t member) const {
    stage(chip.tile, a, member);
    await_tiles();
    int* pivots = kept.pivots == nullptr ? nullptr : kept.pivots + member * chip.n;
    const Status status = factor_lu_on_chip<T>(chip.n, may_scale, pivots);
    if (kept.status != nullptr) {
      if (kept.triangles.pitch > 0) store_triangles(chip, kept.triangles, member, Part::kAll);
      if (const int i = simt::thread(); i < chip.n) {
        if (kept.triangles.pitch == 0) kept.triangles.row(member, i)[i] = chip.tile.at(i, i);
        kept.order[member * chip.n + i] = chip.order[i];
        kept.shifts[member * chip.n + i] = chip.shifts[i];
        lengths[member * chip.n + i] = chip.lengths[i];
      }
      if (simt::thread() == 0) kept.status[member] = status;
    }
    return status;
  }
};

}  // namespace

template <typename T>
void gesv_on_chip(simt::Stream stream, Stack<const T> a, Checks checks, Sides<T> sides) {
  launch_on_chip(stream, FreshLu<T>{a}, a, sides, checks);
}

template <typename T>
void factor_on_chip(simt::Stream stream, Stack<const T> a, SquareFactors<T> factors,
                    Real<T>* lengths, bool may_scale, Checks checks) {
  launch_on_chip<T>(stream, FreshLu<T>{a, factors, lengths, may_scale}, a, {}, checks, nullptr,
                    checks == Checks::kNone ? nullptr : factors.status);
}

#define INSTANTIATE(T)                                                                         \
  template void gesv_on_chip(simt::Stream, Stack<const T>, Checks, Sides<T>);                  \
  template void factor_on_chip(simt::Stream, Stack<const T>, SquareFactors<T>, Real<T>*, bool, \
                               Checks);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
