// A square system that one block holds in shared memory, and the solve with its factors.
#pragma once

#include "systems/checks.h"
#include "systems/lu_refinement.h"
#include "systems/pivoting.h"

namespace jaxsolve {

// The lines that a lane has when one warp takes the largest matrix.
template <typename T>
inline constexpr int kChipSlots = sizeof(T) == 4   ? 8
                                  : sizeof(T) == 8 ? 6
                                                   : 4;

template <typename T>
struct Chip {
  using R = Real<T>;

  int n;
  Tile<T> tile;  // the matrix, and then a lower and an upper triangle
  Divisor<T>* diagonal;
  int* order;
  LineShifts* shifts;
  R* lengths;      // as `check_and_solve` takes them
  Status* status;  // that of the factorisation, and then the verdict on its factors
  T* vectors;      // one for each warp
  PivotedPanel<T, kStep> panel;

  static constexpr int threads_for(int n) { return round_up(n, kWarpSize); }

  constexpr Chip(SharedLayout& layout, int order_of_matrix)
      : n(order_of_matrix),
        tile(layout.take_tile<T>(n, n)),
        diagonal(layout.take<Divisor<T>>(padded(n))),
        order(layout.take<int>(padded(n))),
        shifts(layout.take<LineShifts>(padded(n))),
        lengths(layout.take<R>(padded(n))),
        status(layout.take<Status>(2)),
        vectors(layout.take<T>(threads_for(n) / kWarpSize * padded(n))),
        panel(layout, threads_for(n) / kWarpSize, 1) {}
};

// Calls `subtract(part, k)` to take the terms of each step before `end` from zeros. Where entries
// are equal they all round alike, so a rounding for each term could hide a singular matrix.
template <typename T, typename Subtract>
JAXSOLVE_INLINE void subtract_by_steps(T (&values)[kStep], int end, Subtract subtract) {
#pragma unroll 1
  for (const int k : Steps<>{0, end}) {
    T part[kStep] = {};
    subtract(part, k);
#pragma unroll
    for (int r = 0; r < kStep; ++r) values[r] = values[r] + part[r];
  }
}

// Takes the rows above `first` from the next rows of a column of U.
template <typename T>
JAXSOLVE_INLINE void subtract_rows_above(T (&values)[kStep], TileColumn<T> column, int first) {
  subtract_by_steps(values, first, [&](T(&part)[kStep], int k) {
    subtract_known(part, column.tile.from(first, 0), column, k, k + kStep);
  });
}

// Writes the rows [first, first + kStep) of U's column j to the lower triangle.
template <typename T>
JAXSOLVE_INLINE void mirror(Tile<T> tile, const T (&values)[kStep], int first, int j) {
  T conjugates[kStep];
#pragma unroll
  for (int r = 0; r < kStep; ++r) conjugates[r] = conj(values[r]);
  if (j >= first + kStep) return tile.from(0, first).write(j, conjugates);
#pragma unroll
  for (int r = 0; r < kStep; ++r) {
    if (first + r < j) tile.at(j, first + r) = conjugates[r];
  }
}

template <typename T>
JAXSOLVE_INLINE void mirror_column(Tile<T> tile, int j) {
#pragma unroll 1
  for (int first = 0; first < j; first += kStep) {
    T values[kStep];
#pragma unroll
    for (int r = 0; r < kStep; ++r) values[r] = first + r < j ? tile.at(first + r, j) : T(0);
    mirror(tile, values, first, j);
  }
}

template <typename T>
JAXSOLVE_INLINE void store_triangles(const Chip<T>& chip, Stack<T> target, int64_t member,
                                     Part part) {
  const auto store = [&](auto unit) {
    using Unit = decltype(unit);
    constexpr int kSize = sizeof(Unit) / sizeof(T);
    for_each_place(chip.n, chip.n / kSize, [&](int i, int index) {
      const int j = index * kSize;
      Unit entries = reinterpret_cast<const Unit&>(chip.tile.at(i, j));
#pragma unroll
      for (int c = 0; c < kSize; ++c) {
        if (part == Part::kUpper && j + c < i) entries[c] = T(0);
      }
      reinterpret_cast<Unit&>(target.row(member, i)[j]) = entries;
    });
  };
  kChunkSize<T> > 1 && has_whole_chunks(target) ? store(Chunk<T>{}) : store(Pack<T, 1>{});
}

// Solves for the vector of this thread's warp, and returns the largest of the lane's entries
// halfway.
template <typename T, Form kForm>
JAXSOLVE_APART Real<T> solve_vector(int n) {
  const auto chip = SharedLayout::place<Chip<T>>(n);
  T* vector = chip.vectors + warp_in_block() * padded(n);
  substitute_vector<false, T>({chip.tile, chip.diagonal, kForm == Form::kLu}, n, vector);
  Real<T> largest = 0;
  for (int i = warp_lane(); kForm == Form::kLu && i < n; i += kWarpSize)
    largest = std::fmax(largest, largest_part(vector[i]));
  substitute_vector<true, T>({chip.tile, chip.diagonal, kForm == Form::kTransposedLu}, n, vector);
  return largest;
}

// What a thread saw of the column that it wrote.
struct ColumnFindings {
  bool is_finite, may_be_graded;
};

template <typename T, Form kForm>
class ChipSolver {
 public:
  // `is_scaled` tells whether any line has a shift.
  JAXSOLVE_INLINE ChipSolver(int n, bool is_scaled)
      : chip_(SharedLayout::place<Chip<T>>(n)), is_scaled_(is_scaled) {}

  JAXSOLVE_INLINE ColumnFindings solve_by_thread(Column<const T> b, Column<T> x) const {
    int level = 0;
    if (is_scaled_) {
#pragma unroll 4
      for (int i = 0; i < chip_.n; ++i)
        level = std::max(level, Scale::level(b.get(i), shift_of_b(i)));
    } else {
      Bits<T> size = 0;
#pragma unroll 1
      for (const int first : Steps<>{0, chip_.n}) {
        T values[kStep];
        load_step(values, b, first);
#pragma unroll
        for (const T& value : values) size = std::max(size, size_bits(value));
      }
      level = Scale::level(T(from_bits(size)));
    }
    const Scale scale(level);
    const bool shifts = is_scaled_ || !scale.is_one();
    const Target target = {*this, x};
    if (shifts) {
#pragma unroll 4
      for (int i = 0; i < chip_.n; ++i)
        target.set(i, scale.in(b.get(source_row(i)), shift_of_b(source_row(i))));
    }
    substitute_column<false>(lower(), chip_.n, Source{*this, shifts ? x.read_only() : b, shifts},
                             target);
    FinitenessProbe<T> probe;
    GradingProbe<T> grading;
    substitute_column<true>(upper(), chip_.n, target, WatchedTarget{target, probe, grading});
    if (shifts) {
#pragma unroll 4
      for (int i = 0; i < chip_.n; ++i) {
        const T value = scale.out(target.get(i), shift_of_x(i));
        target.set(i, value);
        probe.see(value);
      }
    }
    return {!probe.tripped(), kIsLu && grading.tripped()};
  }

  JAXSOLVE_INLINE ColumnFindings solve_by_warp(Column<const T> b, Column<T> x) const {
    const int end = padded(chip_.n);
    T* vector = chip_.vectors + warp_in_block() * end;
    int level = 0;
    for (int i = warp_lane(); i < end; i += kWarpSize) {
      vector[i] = b.get(source_row(i));
      level = std::max(level, Scale::level(vector[i], shift_of_b(source_row(i))));
    }
    const Scale scale(Team<kWarpSize>::max(float(level)));
    for (int i = warp_lane(); i < end; i += kWarpSize)
      vector[i] = scale.in(vector[i], shift_of_b(source_row(i)));
    solve_vector<T, kForm>(chip_.n);
    FinitenessProbe<T> probe;
    GradingProbe<T> grading;
    for (int i = warp_lane(); i < chip_.n; i += kWarpSize) {
      const T value = scale.out(vector[i], shift_of_x(i));
      x.set(target_row(i), value);
      probe.see(value);
      if (kIsLu) grading.see(value);
    }
    return {!probe.tripped(), kIsLu && grading.template tripped_in<Team<kWarpSize>>()};
  }

  // Tests the factors, by one warp.
  JAXSOLVE_INLINE Status check(const Criteria<Real<T>>& criteria) const {
    using Warp = Team<kWarpSize>;
    const int n = chip_.n;
    T* vector = chip_.vectors + warp_in_block() * padded(n);
    const auto start = [&](int i) {
      return scattered_value<R>(i) * (kForm == Form::kCholesky ? chip_.lengths[i] : 1);
    };
    for (int i = warp_lane(); i < padded(n); i += kWarpSize) vector[i] = i < n ? start(i) : 0;
    const R amplified = solve_vector<T, kForm>(n);
    R squared_length = 0, overlap = 0;
    for (int i = warp_lane(); i < n; i += kWarpSize) {
      squared_length += norm_squared(vector[i] * chip_.lengths[i]);
      overlap += start(i) * real(vector[i]);
    }
    squared_length = Warp::sum(squared_length);
    if (kForm == Form::kCholesky)
      return criteria.judge_cholesky(squared_length, Warp::sum(overlap));
    const bool is_amplified = Warp::any(amplified > criteria.plain_amplification);
    if (!is_amplified && squared_length <= criteria.plain_image) return kOk;
    return n <= 2 * kWarpSize   ? review<2>(vector, criteria, is_amplified)
           : n <= 4 * kWarpSize ? review<4>(vector, criteria, is_amplified)
                                : review<kChipSlots<T>>(vector, criteria, is_amplified);
  }

 private:
  using R = Real<T>;
  using Scale = SideScale<T>;
  static constexpr bool kIsLu = kForm != Form::kCholesky;

  template <int kSlots>
  JAXSOLVE_INLINE Status review(const T* image, const Criteria<R>& criteria,
                                bool is_amplified) const {
    const Lines<kSlots> lines = {{kWarpSize}, chip_.n};
    R lengths[kSlots] = {};
    T x[kSlots] = {};
    lines.own([&](int slot, int i) { lengths[slot] = chip_.lengths[i], x[slot] = image[i]; });
    const auto at = [&](int i, int j) { return chip_.tile.at(i, j); };
    return review_lu(lines, at, criteria, lengths, x, is_amplified);
  }

  // Reads b, or else x if that already holds the shifted b.
  struct Source {
    const ChipSolver& solver;
    Column<const T> column;
    bool is_x;

    JAXSOLVE_INLINE T get(int i) const {
      // Both are read, since a branch would keep a step's loads from being in flight together.
      const int of_x = solver.target_row(i), of_b = solver.source_row(i);
      return column.get(of_b + is_x * (of_x - of_b));
    }
  };

  struct Target {
    const ChipSolver& solver;
    Column<T> x;

    JAXSOLVE_INLINE T get(int i) const { return x.get(solver.target_row(i)); }
    JAXSOLVE_INLINE void set(int i, T value) const { x.set(solver.target_row(i), value); }
  };

  struct WatchedTarget : Target {
    FinitenessProbe<T>& probe;
    GradingProbe<T>& grading;

    JAXSOLVE_INLINE void set(int i, T value) const {
      Target::set(i, value);
      probe.see(value);
      if (kIsLu && i < this->solver.chip_.n) grading.see(value);
    }
  };

  JAXSOLVE_INLINE TileTriangle<T> lower() const {
    return {chip_.tile, chip_.diagonal, kForm == Form::kLu};
  }
  JAXSOLVE_INLINE TileTriangle<T> upper() const {
    return {chip_.tile, chip_.diagonal, kForm == Form::kTransposedLu};
  }

  JAXSOLVE_INLINE int source_row(int i) const { return kForm == Form::kLu ? chip_.order[i] : i; }
  JAXSOLVE_INLINE int target_row(int i) const {
    return kForm == Form::kTransposedLu ? chip_.order[i] : i;
  }

  // The first takes a row of b, and the second a row of the factors.
  JAXSOLVE_INLINE int shift_of_b(int i) const {
    return kForm == Form::kCholesky ? 0 : shift_in(kForm, chip_.shifts[i]);
  }
  JAXSOLVE_INLINE int shift_of_x(int i) const {
    return kForm == Form::kCholesky ? 0 : shift_out(kForm, chip_.shifts[target_row(i)]);
  }

  const Chip<T> chip_;
  bool is_scaled_;
};

}  // namespace jaxsolve
