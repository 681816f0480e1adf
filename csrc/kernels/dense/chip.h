// A square system that one block holds in shared memory, and the solve with its factors.
#pragma once

#include "kernels/dense/pivoting.h"

namespace jaxsolve {

template <typename T>
struct Chip {
  using R = Real<T>;

  int n;
  Tile<T> tile;  // the matrix, and then a lower and an upper triangle
  Divisor<T>* diagonal;
  int* order;
  R* scales;
  Status* status;
  T* vectors;  // one for each warp
  PivotedPanel<T, kStep> panel;

  static constexpr int threads_for(int n) { return round_up(n, kWarpSize); }

  constexpr Chip(SharedLayout& layout, int order_of_matrix)
      : n(order_of_matrix),
        tile(layout.take_tile<T>(n, n)),
        diagonal(layout.take<Divisor<T>>(padded(n))),
        order(layout.take<int>(padded(n))),
        scales(layout.take<R>(padded(n))),
        status(layout.take<Status>(1)),
        vectors(layout.take<T>(threads_for(n) / kWarpSize * padded(n))),
        panel(layout, threads_for(n) / kWarpSize, 1) {}
};

template <typename T, Form kForm>
class ChipSolver {
 public:
  JAXSOLVE_INLINE explicit ChipSolver(const Chip<T>& chip) : chip_(chip) {}

  // Each of these tells whether what the thread wrote is finite.
  JAXSOLVE_INLINE bool solve_by_thread(Column<const T> b, Column<T> x) const {
    int level = 0;
#pragma unroll 1
    for (const int first : Steps<>{0, chip_.n}) {
      T values[kStep];
      load_step(values, b, first);
#pragma unroll
      for (int r = 0; r < kStep; ++r) {
        level = std::max(level, Scale::level(values[r], weight_in(first + r)));
      }
    }
    const Scale scale(level);
    const Target target = {*this, x};
    substitute_column<false>(lower(), chip_.n, Source{*this, b, scale}, target);
    substitute_column<true>(upper(), chip_.n, target, target);
    FinitenessProbe<T> probe;
#pragma unroll 1
    for (const int first : Steps<>{0, chip_.n}) {
      T values[kStep];
      load_step(values, target, first);
#pragma unroll
      for (int r = 0; r < kStep; ++r) {
        const R weight = weight_out(first + r);
        if (weight != 1 || !scale.is_one()) {
          target.set(first + r, values[r] = scale.out(values[r], weight));
        }
        probe.see(values[r]);
      }
    }
    return !probe.tripped();
  }

  JAXSOLVE_INLINE bool solve_by_warp(Column<const T> b, Column<T> x) const {
    const int end = padded(chip_.n);
    T* vector = chip_.vectors + warp_in_block() * end;
    int level = 0;
    for (int i = warp_lane(); i < end; i += kWarpSize) {
      vector[i] = b.get(source_row(i));
      level = std::max(level, Scale::level(vector[i], weight_in(i)));
    }
    const Scale scale(Team<kWarpSize>::max(float(level)));
    for (int i = warp_lane(); i < end; i += kWarpSize)
      vector[i] = scale.in(vector[i], weight_in(i));
    substitute_vector<false>(lower(), chip_.n, vector);
    substitute_vector<true>(upper(), chip_.n, vector);
    FinitenessProbe<T> probe;
    for (int i = warp_lane(); i < chip_.n; i += kWarpSize) {
      const T value = scale.out(vector[i], weight_out(i));
      x.set(target_row(i), value);
      probe.see(value);
    }
    return !probe.tripped();
  }

 private:
  using R = Real<T>;
  using Scale = SideScale<T>;

  struct Source {
    const ChipSolver& solver;
    Column<const T> b;
    Scale scale;

    JAXSOLVE_INLINE T get(int i) const {
      return scale.in(b.get(solver.source_row(i)), solver.weight_in(i));
    }
  };

  struct Target {
    const ChipSolver& solver;
    Column<T> x;

    JAXSOLVE_INLINE T get(int i) const { return x.get(solver.target_row(i)); }
    JAXSOLVE_INLINE void set(int i, T value) const { x.set(solver.target_row(i), value); }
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

  JAXSOLVE_INLINE R weight_in(int i) const {
    return kForm == Form::kTransposedLu ? chip_.scales[i] : 1;
  }
  JAXSOLVE_INLINE R weight_out(int i) const { return kForm == Form::kLu ? chip_.scales[i] : 1; }

  const Chip<T>& chip_;
};

}  // namespace jaxsolve
