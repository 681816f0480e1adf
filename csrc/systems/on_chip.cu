// Solves with stored factors that fit in shared memory.
#include "systems/chip_kernel.h"

namespace jaxsolve {
namespace {

template <typename T>
struct StoredCholesky {
  static constexpr Form kForm = Form::kCholesky;
  SquareFactors<T> factors;

  JAXSOLVE_INLINE Status fill(const Chip<T>& chip, int64_t member) const {
    stage<T>(chip.tile, factors.triangles, member, Reading::kPlain, Part::kUpper);
    const Status status = factors.status[member];
    await_tiles();
    if (simt::thread() < chip.n) mirror_column(chip.tile, simt::thread());
    invert_diagonal(chip.tile, chip.n, chip.diagonal);
    return status;
  }
};

template <typename T, Form kStoredForm>
struct StoredLu {
  static constexpr Form kForm = kStoredForm;
  SquareFactors<T> factors;

  JAXSOLVE_INLINE const T* matrices() const { return factors.a; }

  JAXSOLVE_INLINE Status fill(const Chip<T>& chip, int64_t member) const {
    stage<T>(chip.tile, factors.triangles, member,
             kForm == Form::kLu ? Reading::kPlain : Reading::kTransposed);
    if (const int i = simt::thread(); i < padded(chip.n)) {
      chip.order[i] = i < chip.n ? source_row(factors, member, i) : i;
      chip.shifts[i] = i < chip.n ? factors.shifts[member * chip.n + i] : LineShifts{};
    }
    const Status status = factors.status[member];
    await_tiles();
    invert_diagonal(chip.tile, chip.n, chip.diagonal);
    return status;
  }
};

}  // namespace

// Python's routes must never send a matrix that is too large.
template <typename T>
constexpr bool fits(const int (&orders)[3], int kilobytes) {
  const int n = limit_for<T>(orders);
  return n <= kChipSlots<T> * kWarpSize && SharedLayout::bytes<Chip<T>>(n) <= kilobytes * 1024;
}

template <typename T>
bool fits_on_chip(int n, int64_t batch) {
  static_assert(fits<T>(limits::kLargeChipOrder, limits::kChipKilobytes[0]) &&
                fits<T>(limits::kMiddleChipOrder, limits::kChipKilobytes[1]) &&
                fits<T>(limits::kSmallChipOrder, limits::kChipKilobytes[2]));
  // Many matrices are faster blocked than with only one block on each multiprocessor.
  constexpr int kHalfOfMost = limits::kChipKilobytes[1] * 1024;
  const simt::Device device = simt::current_device();
  const int room = batch <= device.multiprocessors ? device.shared_bytes
                                                   : std::min(kHalfOfMost, device.shared_bytes);
  return n <= kChipSlots<T> * kWarpSize && SharedLayout::bytes<Chip<T>>(n) <= room;
}

template <typename T>
void solve_on_chip(simt::Stream stream, SquareFactors<T> factors, Form form, Sides<T> sides) {
  const auto launch = [&](auto source) {
    launch_on_chip<T>(stream, source, factors.triangles, sides);
  };
  if (form == Form::kCholesky) launch(StoredCholesky<T>{factors});
  if (form == Form::kLu) launch(StoredLu<T, Form::kLu>{factors});
  if (form == Form::kTransposedLu) launch(StoredLu<T, Form::kTransposedLu>{factors});
}

template <typename T>
void check_on_chip(simt::Stream stream, SquareFactors<T> factors, const Real<T>* lengths,
                   Checks checks, Status* verdicts, Sides<T> sides) {
  const auto launch = [&](auto source) {
    launch_on_chip<T>(stream, source, factors.triangles, sides, checks, lengths, verdicts);
  };
  factors.is_lu() ? launch(StoredLu<T, Form::kLu>{factors}) : launch(StoredCholesky<T>{factors});
}

#define INSTANTIATE(T)                                                                         \
  template void check_on_chip(simt::Stream, SquareFactors<T>, const Real<T>*, Checks, Status*, \
                              Sides<T>);                                                       \
  template bool fits_on_chip<T>(int, int64_t);                                                 \
  template void solve_on_chip(simt::Stream, SquareFactors<T>, Form, Sides<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
