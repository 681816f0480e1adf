// The small kernel for many right-hand sides: a lane keeps whole columns in its registers.
#pragma once

#include "systems/lu_refinement.h"
#include "systems/small_solve.h"

namespace jaxsolve {

// Up to `kSlots` neighbouring columns of b and of x.
template <typename T>
struct LaneSides {
  const T* b;  // or null, for the identity
  T* x;
  unsigned byte_pitch;
  int first_column, count, n;

  template <typename U>
  JAXSOLVE_INLINE U* row(U* data, unsigned i) const {
    return simt::advanced(data, i, byte_pitch);
  }

  JAXSOLVE_INLINE T side(int i, int slot) const {
    return b == nullptr ? T(i == first_column + slot) : row(b, i)[slot];
  }
};

template <typename Layout>
class LaneColumns {
 public:
  using T = typename Layout::Scalar;
  using Matrix = typename Layout::Matrix;
  static constexpr int N = Layout::kOrder;
  // The code for two columns of the largest order would not fit in the instruction cache.
  static constexpr int kSlots = N > 16 ? 1 : Layout::kSlots;
  static constexpr int kOfTeam = kSlots * Layout::kLanes;

  template <typename Source>
  JAXSOLVE_INLINE void load_identity(int first_column, Source source) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot)
        rows_[i][slot] = T(source(i) == first_column + slot);
    }
  }

  JAXSOLVE_INLINE void store(Matrix& tile) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) tile.at(i, column(slot)) = rows_[i][slot];
    }
  }

  static JAXSOLVE_INLINE int column(int slot) { return Layout::Lanes::lane() * kSlots + slot; }

  // Row i comes from row `source(i)` of `data`, which is b or x.
  template <typename Source>
  JAXSOLVE_INLINE void load(const LaneSides<T>& sides, const T* data, Source source) {
    if (data == nullptr)
      return load_identity(sides.count > 0 ? sides.first_column : -kSlots, source);
    if (kSlots > 1 && has_whole_rows(sides, data)) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const int row = source(i);
        rows_[i] = row < sides.n ? *reinterpret_cast<const Row*>(sides.row(data, row)) : Row{};
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int row = source(i);
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        rows_[i][slot] = row < sides.n && slot < sides.count ? sides.row(data, row)[slot] : T(0);
      }
    }
  }

  template <typename Target>
  JAXSOLVE_INLINE void store(const LaneSides<T>& sides, Target target) const {
    if (kSlots > 1 && has_whole_rows(sides, sides.x)) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const int row = target(i);
        if (row < sides.n) *reinterpret_cast<Row*>(sides.row(sides.x, row)) = rows_[i];
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int row = target(i);
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        if (row < sides.n && slot < sides.count) sides.row(sides.x, row)[slot] = rows_[i][slot];
      }
    }
  }

  JAXSOLVE_INLINE bool is_in_range() const {
    bool is_plain = true;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      int largest = 0;
#pragma unroll
      for (const Row& row : rows_) largest = std::max(largest, size_key(row[slot]));
      using B = Binary<Real<T>>;
      const Real<T> size = largest == 0 ? 0 : B::power((largest >> B::kKeyFraction) - B::kBias);
      is_plain &= SideScale<T>(SideScale<T>::level(size)).is_one();
      if (sizeof(Real<T>) == 8 && largest == 0) {  // as the key of a tiny subnormal is
#pragma unroll
        for (const Row& row : rows_) is_plain &= size_bits(row[slot]) == 0;
      }
    }
    return is_plain;
  }

  // Bit `slot` is set if that column may be graded.
  JAXSOLVE_INLINE unsigned graded_slots(int n) const {
    unsigned slots = 0;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      GradingProbe<T> grading;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < n) grading.see(rows_[i][slot]);
      }
      slots |= unsigned{grading.tripped()} << slot;
    }
    return slots;
  }

  JAXSOLVE_INLINE void show(FinitenessProbe<T>& probe) const {
#pragma unroll
    for (const Row& row : rows_) {
#pragma unroll
      for (const T& entry : row.values) probe.see(entry);
    }
  }

  // With the tile's upper triangle, or its lower one and a unit diagonal; or with a transpose.
  template <bool kUpper, bool kTransposed = false>
  JAXSOLVE_INLINE void substitute(Matrix& a, int n) {
    Layout::Lanes::sync();  // keeps the compiler from holding the factors in registers
    constexpr bool kBackward = kUpper != kTransposed;
#pragma unroll
    for (int step = 0; step < N; ++step) {
      const int i = kBackward ? N - 1 - step : step;
      if (kSkipsPadding && i >= n) continue;
      T entries[N];
      a.read(i, entries, kUpper ? i : 0, kUpper ? N : i);
      if (kUpper && kTransposed) divide(i, entries[i]);
#pragma unroll
      for (int turn = 0; turn < N; ++turn) {
        const int k = kBackward ? N - 1 - turn : turn;
        if (kUpper ? k <= i : k >= i) continue;
        Row &changed = rows_[kTransposed ? k : i], &known = rows_[kTransposed ? i : k];
#pragma unroll
        for (int slot = 0; slot < kSlots; ++slot) {
          changed[slot] = multiply_add(-entries[k], known[slot], changed[slot]);
        }
      }
      if (kUpper && !kTransposed) divide(i, entries[i]);
    }
  }

 private:
  using Row = Pack<T, kSlots>;
  // Only steps this long repay the branch.
  static constexpr bool kSkipsPadding = kIsComplex<T> && N > 16;

  static JAXSOLVE_INLINE bool has_whole_rows(const LaneSides<T>& sides, const T* data) {
    return sides.count == kSlots &&
           (reinterpret_cast<uintptr_t>(data) | sides.byte_pitch) % alignof(Row) == 0;
  }

  JAXSOLVE_INLINE void divide(int i, T pivot) {
    const Divisor<T> divisor(pivot);
#pragma unroll
    for (T& entry : rows_[i].values) entry = divisor.divide(entry);
  }

  Row rows_[N];
};

// Solves for a lane's columns, and returns its `graded_slots`. Columns that need scaling pass
// through x on their way in and out, in short loops.
template <typename Method, typename T>
JAXSOLVE_INLINE unsigned solve_lane_sides(Method& method, const LaneSides<T>& sides,
                                          FinitenessProbe<T>& probe) {
  const auto scale_of = [&](int slot) {
    int level = 0;
#pragma unroll 4
    for (int i = 0; i < sides.n; ++i) {
      level = std::max(level, SideScale<T>::level(sides.side(i, slot), method.shift_of_b(i)));
    }
    return Method::scale_for(level);
  };
  const auto for_each_scaled = [&](auto visit) {
#pragma unroll 1
    for (int slot = 0; slot < sides.count; ++slot) {
      const SideScale<T> scale = scale_of(slot);
#pragma unroll 2
      for (int i = 0; i < sides.n; ++i) visit(scale, i, slot, sides.row(sides.x, i)[slot]);
    }
  };
  LaneColumns<typename Method::Layout> columns;
  bool shifts = method.has_shifts();
#pragma unroll 1
  for (;; shifts = true) {
    if (shifts) {
      for_each_scaled([&](SideScale<T> scale, int i, int slot, T& x) {
        x = scale.in(sides.side(i, slot), method.shift_of_b(i));
      });
    }
    columns.load(sides, shifts ? sides.x : sides.b, [&](int i) { return method.row_of_b(i); });
    if (shifts || sides.b == nullptr || columns.is_in_range()) break;
  }
  method.solve(columns);
  columns.store(sides, [&](int i) { return method.row_of_x(i); });
  if (shifts) {
    for_each_scaled([&](SideScale<T> scale, int i, int, T& x) {
      probe.see(x = scale.out(x, method.shift_of_x(i)));
    });
  }
  columns.show(probe);
  return Method::kRefines ? columns.graded_slots(sides.n) : 0;
}

// The usual inverse, which leaves through the tile in whole lines. Tells whether the warp has done
// that, and has not left the work to `solve_lane_sides`.
template <typename Method, typename T>
JAXSOLVE_INLINE bool invert_in_tile(Method& method, const SmallSystems<T>& systems, int64_t first) {
  using Layout = typename Method::Layout;
  const int team = Layout::Lanes::index(), n = systems.n;
  const bool exists = first + team < systems.batch;
  LaneColumns<Layout> columns;
  columns.load_identity(columns.column(0), [&](int i) { return method.row_of_b(i); });
  auto& tiles = WarpTiles<typename Layout::Tile>::mine().matrices;
  columns.template substitute<false>(tiles[team], n);
  columns.template substitute<true>(tiles[team], n);
  FinitenessProbe<T> probe;
  columns.show(probe);
  const bool is_odd = method.has_shifts() || probe.tripped() || columns.graded_slots(n) != 0;
  if (simt::ballot(exists && is_odd && method.status == kOk) != 0) return false;
  simt::sync_warp();
  columns.store(tiles[team]);
  spoil_tile(tiles[team], exists && method.status != kOk);
  store_matrices(tiles, Stack<T>{systems.x, systems.batch, n, n}, first);
  if (exists && Layout::Lanes::lane() == 0) systems.status[first + team] = method.status;
  return true;
}

// The `Method` of `small_solve_kernel` also has:
//   solve(columns)               for `LaneColumns`, after one call of `share_factors`
//   row_of_b(i), row_of_x(i)     where row i of those comes from, and goes to
//   has_shifts()                 whether the next two may be other than zero
//   shift_of_b(i), shift_of_x(i) the exponents that scale row i of those arrays
//   scale_for(level)             the scale of a column of b
//   kInverts                     whether b may be null
template <typename Method>
__global__ void __launch_bounds__(kSmallThreads<Method>, kSmallBlocks<Method>) small_wide_kernel(
    SmallSystems<typename Method::T> systems, WorkSplit split, typename Method::Option option,
    const __grid_constant__ SmallCriteria<typename Method::R, Method::N> criteria) {
  using Layout = typename Method::Layout;
  using T = typename Layout::Scalar;
  using Lanes = typename Layout::Lanes;
  using Columns = LaneColumns<Layout>;
  const int n = systems.n;
  const int64_t first_item = first_item_of_warp<Layout>();
  if (first_item >> split.bits() >= systems.batch) return;
  typename Layout::Tile& tile = WarpTiles<typename Layout::Tile>::mine();
  stage_matrices(tile.matrices, systems.matrices(), first_item, split.bits());
  const Share share = split.share_of(first_item + Lanes::index());
  Method method(tile, await_member<Layout>(systems.matrices(), share.member), option);
  test_factors(method, criteria);
  method.share_factors();
  if constexpr (Method::kInverts && Columns::kOfTeam == Method::N) {
    if (systems.b == nullptr && invert_in_tile(method, systems, first_item)) return;
  }

  const int64_t pitch = systems.columns;
  const int64_t columns = std::min(split.columns.length, pitch - share.column);
  const int64_t steps = share.member < systems.batch ? systems.problems - share.problem : 0;
  unsigned graded = 0;
#pragma unroll 1
  for (int64_t step = 0; step < split.problems.length; ++step) {
    const int64_t problem = share.member * systems.problems + share.problem + step;
    const int64_t first = problem * n * pitch + share.column, present = step < steps ? columns : 0;
    FinitenessProbe<T> probe;
#pragma unroll 1
    for (int64_t left = 0; left < split.columns.length; left += Columns::kOfTeam) {
      const int64_t j = left + Columns::column(0);
      const int count = std::clamp<int64_t>(present - j, 0, Columns::kSlots);
      const LaneSides<T> sides = {systems.b == nullptr ? nullptr : systems.b + first + j,
                                  systems.x + first + j,
                                  unsigned(pitch * sizeof(T)),
                                  int(share.column + j),
                                  count,
                                  n};
      graded |= solve_lane_sides(method, sides, probe) << j % Method::N;
    }
    Status status = method.status;
    if (Lanes::any(probe.tripped()) && status == kOk) status = kNotFinite;
    if (step < steps && systems.status != nullptr && share.column == 0 && Lanes::lane() == 0) {
      systems.status[problem] = status;
    }
    simt::sync_warp();
#pragma unroll 1
    for (int64_t j = Lanes::lane(); status != kOk && j < present; j += Layout::kLanes) {
#pragma unroll 1
      for (int i = 0; i < n; ++i) systems.x[first + i * pitch + j] = not_a_number<T>();
    }
  }
  if constexpr (Method::kRefines) method.refine(systems, split, graded);
}

template <typename Method, typename T>
void launch_small_wide(simt::Stream stream, const SmallSystems<T>& systems,
                       typename Method::Option option, Checks checks) {
  launch_shares<Method>(stream, small_wide_kernel<Method>, systems, option, checks, Method::N);
}

}  // namespace jaxsolve
