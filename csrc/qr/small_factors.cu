// Q and R of a small matrix by one team, whose lanes keep whole columns in their registers.
#include "device/householder.h"
#include "device/size_classes.h"
#include "device/team_tile.h"
#include "qr/householder.h"

namespace jaxsolve {
namespace {

template <typename T, int kRows, int kColumns, int kLanes>
class TeamQr {
 public:
  using R = Real<T>;
  using Lanes = Team<kLanes>;
  static constexpr int kSlots = kColumns / kLanes;
  using Matrix = TeamTile<T, kRows, kColumns, kLanes>;

  struct Tile {
    Matrix matrices[Lanes::kPerWarp];
    TeamTile<T, kColumns, kRows, kLanes> vectors[Lanes::kPerWarp];
  };

  // Leaves R in the tile, and tells whether it is finite.
  JAXSOLVE_INLINE bool reduce(int steps) {
    const R lift = Binary<R>::power(kHouseholderLift<R>);
    R sizes[kSlots];
    FinitenessProbe<T> probe;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      R largest = 0;
      each_row([&](int i) {
        probe.see(columns_[slot][i] = matrix_.at(i, column(slot)));
        largest = std::fmax(largest, largest_part(columns_[slot][i]));
      });
      const R down = unit_scale(largest);
      sizes[slot] = unit_scale(down);
      each_row([&](int i) { columns_[slot][i] = columns_[slot][i] * down * lift; });
    }
    T diagonal[kSlots] = {};
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
#pragma unroll 1
      for (int k = slot * kLanes; k < std::min(steps, (slot + 1) * kLanes); ++k) {
        if (column(slot) == k) vectors_.write(k, columns_[slot], slot * kLanes, kRows);
        const Householder<T> reflector = make_vector(k, slot * kLanes);
        if (column(slot) == k) diagonal[slot] = reflector.image, scales_[slot] = reflector.scale;
        reflect(k, slot, conj(reflector.scale));
      }
    }
    const R drop = Binary<R>::power(-kHouseholderLift<R>);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int j = column(slot);
      each_row([&](int i) {
        const T entry = i > j || i >= steps ? T(0) : i == j ? diagonal[slot] : columns_[slot][i];
        probe.see(matrix_.at(i, j) = entry * drop * sizes[slot]);
      });
    }
    return !Lanes::any(probe.tripped());
  }

  // Leaves the first columns of Q in the tile.
  JAXSOLVE_INLINE void expand(int steps) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot)
      each_row([&](int i) { columns_[slot][i] = T(i == column(slot)); });
#pragma unroll
    for (int slot = kSlots - 1; slot >= 0; --slot) {
#pragma unroll 1
      for (int k = std::min(steps, (slot + 1) * kLanes) - 1; k >= slot * kLanes; --k) {
        reflect(k, slot, Lanes::broadcast(scales_[slot], k % kLanes));
      }
    }
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot)
      each_row([&](int i) { matrix_.at(i, column(slot)) = columns_[slot][i]; });
  }

 private:
  static JAXSOLVE_INLINE int column(int slot) { return slot * kLanes + Lanes::lane(); }

  template <typename Visit>
  static JAXSOLVE_INLINE void each_row(Visit visit) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) visit(i);
  }

  // Turns column k into its reflector's vector, from row `top` on.
  JAXSOLVE_INLINE Householder<T> make_vector(int k, int top) {
    constexpr int kShare = kRows / kLanes;
    Lanes::sync();
    const T head = vectors_.at(k, k);
    T tail[kShare];
    R square = 0;
    bool has_tail = false;
#pragma unroll
    for (int s = top / kLanes; s < kShare; ++s) {
      tail[s] = column(s) > k ? vectors_.at(k, column(s)) : T(0);
      square += norm_squared(tail[s]);
      has_tail |= size_bits(tail[s]) != 0;
    }
    square = Lanes::sum(square);
    const bool is_needed = Lanes::any(has_tail) || imag(head) != 0;
    const Householder<T> reflector(head, square, is_needed && is_worth_reflecting(head, square));
    Lanes::sync();
#pragma unroll
    for (int s = top / kLanes; s < kShare; ++s) {
      vectors_.at(k, column(s)) = column(s) == k ? T(1) : tail[s] * reflector.tail_factor;
    }
    Lanes::sync();
    return reflector;
  }

  // x <- x - scale v v^H x, for the columns from `first_slot` on. Their earlier rows stay.
  JAXSOLVE_INLINE void reflect(int k, int first_slot, T scale) {
    const int top = first_slot * kLanes;
    T v[kRows], weights[kSlots];
    vectors_.read(k, v, top, kRows);
#pragma unroll
    for (int slot = first_slot; slot < kSlots; ++slot) {
      constexpr int kSums = kRows < 16 ? 1 : 4;
      T sums[kSums] = {};
#pragma unroll
      for (int i = top; i < kRows; ++i)
        sums[i % kSums] = multiply_add(conj(v[i]), columns_[slot][i], sums[i % kSums]);
      if constexpr (kSums == 4) sums[0] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
      weights[slot] = scale * sums[0];
    }
    if constexpr (sizeof v > 256) {  // too large to keep
      Lanes::sync();
      vectors_.read(k, v, top, kRows);
    }
#pragma unroll
    for (int slot = first_slot; slot < kSlots; ++slot) {
#pragma unroll
      for (int i = top; i < kRows; ++i)
        columns_[slot][i] = multiply_add(-v[i], weights[slot], columns_[slot][i]);
    }
  }

  Matrix& matrix_ = WarpTiles<Tile>::mine().matrices[Lanes::index()];
  TeamTile<T, kColumns, kRows, kLanes>& vectors_ = WarpTiles<Tile>::mine().vectors[Lanes::index()];
  T columns_[kSlots][kRows], scales_[kSlots] = {};
};

template <typename Qr, typename T>
__global__ void __launch_bounds__(WarpTiles<typename Qr::Tile>::kThreads)
    small_qr_kernel(Stack<const T> a, Stack<T> q, Stack<T> r, Status* status) {
  using Lanes = typename Qr::Lanes;
  using Tiles = WarpTiles<typename Qr::Tile>;
  const int64_t first = Tiles::warp_in_grid() * Lanes::kPerWarp, member = first + Lanes::index();
  if (first >= a.count) return;
  auto& matrices = Tiles::mine().matrices;
  stage_matrices(matrices, a, first);
  simt::await_copies();
  simt::sync_warp();
  const int steps = std::min(a.rows, a.columns);
  Qr qr;
  const bool is_finite = qr.reduce(steps);
  if (member < a.count && Lanes::lane() == 0) status[member] = is_finite ? kOk : kNotFinite;
  const auto store = [&](Stack<T> target) {
    spoil_tile(matrices[Lanes::index()], !is_finite);
    store_matrices(matrices, target, first);
  };
  store(r);
  if (q.data == nullptr) return;
  qr.expand(steps);
  store(q);
}

template <typename T, int N, int kLanes>
using Square = TeamQr<T, N, N, kLanes>;
template <typename T, int N, int kLanes>
using Tall = TeamQr<T, limits::kSmallQrSide, N, kLanes>;

// clang-format off
using SquareSizes = SizeClasses<
    SizeClass< 4,  1,  2,  4>,
    SizeClass< 8,  4,  4,  8>,
    SizeClass<16,  8, 16, 16>>;
using TallSizes = SizeClasses<
    SizeClass< 8,  8,  8,  0>,
    SizeClass<16, 16, 16, 16>,
    SizeClass<32, 32, 32, 32>>;
// clang-format on

}  // namespace

template <typename T>
void small_qr(simt::Stream stream, Stack<const T> a, Stack<T> q, Stack<T> r, Status* status) {
  const auto launch = [&](auto* layout) {
    using Qr = std::remove_pointer_t<decltype(layout)>;
    using Tiles = WarpTiles<typename Qr::Tile>;
    simt::launch(small_qr_kernel<Qr, T>, ceil_div(a.count, Qr::Lanes::kPerWarp * Tiles::kWarps),
                 Tiles::kThreads, stream, a, q, r, status);
  };
  const int columns = std::max(a.columns, q.columns), side = std::max(a.rows, columns);
  if (side <= SquareSizes::kLargest<T>) return SquareSizes::choose<Square, T>(side, launch);
  TallSizes::choose<Tall, T>(a.rows <= limits::kSmallQrSide ? columns : side, launch);
}

#define INSTANTIATE(T) \
  template void small_qr(simt::Stream, Stack<const T>, Stack<T>, Stack<T>, Status*);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
