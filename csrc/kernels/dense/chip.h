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
    R size = 0;
#pragma unroll 1
    for (const int first : Steps<>{0, chip_.n}) {
      T values[kStep];
      load_step(values, b, first);
#pragma unroll
      for (const T& value : values) size = std::fmax(size, largest_part(value));
    }
    const auto scale = Scale<R>::to_safety(size);
    const Target target = {*this, x};
    substitute_column<false>(lower(), chip_.n, Source{*this, b, scale.factor}, target);
    substitute_column<true>(upper(), chip_.n, target, target);
    FinitenessProbe<T> probe;
#pragma unroll 1
    for (const int first : Steps<>{0, chip_.n}) {
      T values[kStep];
      load_step(values, target, first);
#pragma unroll
      for (int r = 0; r < kStep; ++r) {
        const R factor = factor_after(first + r, scale.inverse);
        if (factor != 1) target.set(first + r, values[r] = values[r] * factor);
        probe.see(values[r]);
      }
    }
    return !probe.tripped();
  }

  JAXSOLVE_INLINE bool solve_by_warp(Column<const T> b, Column<T> x) const {
    const int end = padded(chip_.n);
    T* vector = chip_.vectors + warp_in_block() * end;
    R size = 0;
    for (int i = warp_lane(); i < end; i += kWarpSize) {
      vector[i] = b.get(source_row(i));
      size = std::fmax(size, largest_part(vector[i]));
    }
    const auto scale = Scale<R>::to_safety(Team<kWarpSize>::max(size));
    for (int i = warp_lane(); i < end; i += kWarpSize) {
      vector[i] = scaled_before(i, vector[i], scale.factor);
    }
    substitute_vector<false>(lower(), chip_.n, vector);
    substitute_vector<true>(upper(), chip_.n, vector);
    FinitenessProbe<T> probe;
    for (int i = warp_lane(); i < chip_.n; i += kWarpSize) {
      const T value = vector[i] * factor_after(i, scale.inverse);
      x.set(target_row(i), value);
      probe.see(value);
    }
    return !probe.tripped();
  }

 private:
  using R = Real<T>;

  struct Source {
    const ChipSolver& solver;
    Column<const T> b;
    R factor;

    JAXSOLVE_INLINE T get(int i) const {
      return solver.scaled_before(i, b.get(solver.source_row(i)), factor);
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

  JAXSOLVE_INLINE T scaled_before(int i, T value, R factor) const {
    return kForm == Form::kTransposedLu ? value * factor * chip_.scales[i] : value * factor;
  }
  JAXSOLVE_INLINE R factor_after(int i, R factor) const {
    return kForm == Form::kLu ? chip_.scales[i] * factor : factor;
  }

  const Chip<T>& chip_;
};

}  // namespace jaxsolve
