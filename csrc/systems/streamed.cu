// The whole of a solve with stored factors in one launch, where they pass through the chip a tile
// at a time. For few matrices of middling order, launches would cost more than the work.
#include "device/shared_layout.h"
#include "systems/failures.h"
#include "systems/stored_lu.h"
#include "triangular/bands.h"

namespace jaxsolve {
namespace {

constexpr int kSlots = kMaxStreamedOrder / kWarpSize;

template <typename T>
struct Storage {
  Tile<T> tiles;  // two, which take turns
  Divisor<T>* diagonal;
  T* vectors;

  constexpr Storage(SharedLayout& layout, int n)
      : tiles(layout.take_tile<T>(2 * kBand<T>, kBand<T>)),
        diagonal(layout.take<Divisor<T>>(kBand<T>)),
        vectors(layout.take<T>(kChainColumns * padded(n))) {}

  JAXSOLVE_INLINE Tile<T> tile(int step) const { return tiles.from(step % 2 * kBand<T>, 0); }
};

// A warp without a column has no vector, and only helps to fetch.
template <typename T, bool kBackward>
JAXSOLVE_INLINE void substitute_bands(const Storage<T>& storage, Bands<T, kBackward> bands,
                                      T* vector) {
  const auto adapt = [&] {
    if (vector == nullptr || !bands.conjugates) return;
    for (int i = warp_lane(); i < bands.triangular.matrices.rows; i += kWarpSize)
      vector[i] = bands.adapt(vector[i]);
  };
  adapt();
  simt::sync_block();
  bands.fetch(storage.tile(0), 0, 0);
#pragma unroll 1
  for (int step = 0, turn = 0, earlier = 0; turn <= bands.last_turn(); ++step) {
    const bool is_diagonal = earlier == turn;
    const int next_turn = turn + is_diagonal, next_earlier = is_diagonal ? 0 : earlier + 1;
    const int top = bands.start(turn), height = bands.length(turn);
    const Tile<T> tile = storage.tile(step);
    await_tiles();
    if (next_turn <= bands.last_turn())
      bands.fetch(storage.tile(step + 1), next_turn, next_earlier);
    if (is_diagonal) {
      invert_diagonal(tile, height, storage.diagonal);
      simt::sync_block();
      const TileTriangle<T> triangle = {tile, storage.diagonal, bands.triangular.unit_diagonal};
      if (vector != nullptr) substitute_vector<kBackward>(triangle, height, vector + top);
    } else if (vector != nullptr) {
      for (int i = warp_lane(); i < height; i += kWarpSize) {
        vector[top + i] = vector[top + i] - row_times(tile, i, vector + bands.start(earlier), 0,
                                                      padded(bands.length(earlier)));
      }
    }
    turn = next_turn;
    earlier = next_earlier;
  }
  adapt();
}

// A block takes a member, and a warp a column.
template <typename T>
__global__ void __launch_bounds__(kChainColumns* kWarpSize, 1)
    streamed_kernel(SquareFactors<T> factors, Form form, Sides<T> sides) {
  const int n = sides.x.rows, column = warp_in_block();
  const int64_t member = simt::block();
  const auto storage = SharedLayout::place<Storage<T>>(n);
  const bool has_column = column < sides.x.columns;
  T* vector = has_column ? storage.vectors + column * padded(n) : nullptr;
  const auto row_for = [&](Form permuted, int i) {
    return form == permuted ? source_row(factors, member, i) : i;
  };
  const auto shifts = [&](int i) {
    return form == Form::kCholesky ? LineShifts{} : factors.shifts[member * n + i];
  };
  const auto shift_of_side = [&](int i) { return shift_in(form, shifts(row_for(Form::kLu, i))); };

  int level = 0;
  for (int i = warp_lane(); has_column && i < padded(n); i += kWarpSize) {
    vector[i] = i < n ? sides.b.row(member, row_for(Form::kLu, i))[column] : T(0);
    if (i < n) level = std::max(level, SideScale<T>::level(vector[i], shift_of_side(i)));
  }
  const SideScale<T> scale(Team<kWarpSize>::max(float(level)));
  for (int i = warp_lane(); has_column && i < n; i += kWarpSize) {
    vector[i] = scale.in(vector[i], shift_of_side(i));
  }

  const bool is_lu = form == Form::kLu, is_transposed = form == Form::kTransposedLu;
  const Reading lower = is_lu           ? Reading::kPlain
                        : is_transposed ? Reading::kTransposed
                                        : Reading::kAdjoint;
  const Reading upper = is_transposed ? Reading::kTransposed : Reading::kPlain;
  substitute_bands<T, false>(storage, {{factors.triangles, !is_lu, lower, is_lu}, member}, vector);
  substitute_bands<T, true>(
      storage, {{factors.triangles, !is_transposed, upper, is_transposed}, member}, vector);
  if (!has_column) return;

  FinitenessProbe<T> probe;
  for (int i = warp_lane(); i < n; i += kWarpSize) {
    probe.see(vector[i] =
                  scale.out(vector[i], shift_out(form, shifts(row_for(Form::kTransposedLu, i)))));
  }
  Status status = factors.status[member];
  if (Team<kWarpSize>::any(probe.tripped()) && status == kOk) status = kNotFinite;
  const auto x = [&](int i) -> T& {
    return sides.x.row(member, row_for(Form::kTransposedLu, i))[column];
  };
  for (int i = warp_lane(); i < n; i += kWarpSize) x(i) = vector[i];
  if (status == kOk && form != Form::kCholesky) {
    status = refine_if_needed(Lines<kSlots>{{kWarpSize}, n}, StoredMember<T>{factors, member},
                              solved_column(factors.a, sides, form, member, column));
  }
  for (int i = warp_lane(); status != kOk && i < n; i += kWarpSize) x(i) = not_a_number<T>();
  if (warp_lane() == 0) report_column(sides, member, column, status);
}

}  // namespace

template <typename T>
void solve_streamed(simt::Stream stream, SquareFactors<T> factors, Form form, Sides<T> sides) {
  if (sides.x.rows > kMaxStreamedOrder || sides.x.columns > kChainColumns) {
    throw std::invalid_argument("the streamed solve does not take so many rows or columns");
  }
  const simt::Shape shape = {sides.x.count, kChainColumns * kWarpSize,
                             SharedLayout::bytes<Storage<T>>(sides.x.rows)};
  launch_by_columns(stream, sides,
                    [&] { simt::launch(streamed_kernel<T>, shape, stream, factors, form, sides); });
}

#define INSTANTIATE(T) template void solve_streamed(simt::Stream, SquareFactors<T>, Form, Sides<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
