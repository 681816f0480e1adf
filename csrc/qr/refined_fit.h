// Refinement on the augmented system, for a matrix of one panel.
#pragma once

#include "qr/fit_rules.h"
#include "qr/panel_fit.h"

namespace jaxsolve {

template <typename T>
class RefinedFit : PanelFit<T> {
  using Base = PanelFit<T>;
  using Base::kRows, Base::panel_, Base::n_, Base::m_, Base::column_scale_;
  using typename Base::Columns;
  using R = Real<T>;

 public:
  struct Storage {
    typename HouseholderPanel<T>::Storage panel;
    T* r;  // for each team, in the order of its vector

    constexpr Storage(SharedLayout& layout, TeamGrid grid)
        : panel(layout, grid, 1), r(layout.take<T>(grid.teams() * (kRows + 1))) {}
  };

  // The members that are not suspect keep in step, but read and write nothing.
  JAXSOLVE_INLINE RefinedFit(Stack<const T> a, TeamGrid grid, bool is_suspect)
      : Base(a, grid),
        a_(a),
        r_(SharedLayout::place<Storage>(grid).r +
           (simt::thread() >> grid.lane_bits) * (kRows + 1)) {
    this->exists_ = is_suspect;
    this->template factor<true>(a, -1);
    const int j = panel_.column();
    const bool has_pivot = warp_in_block() == 0 && j < n_;
    is_lost_ = this->largest_of_member(R(has_pivot && is_out_of_reach(panel_.top().at(j, j)))) > 0;
  }

  JAXSOLVE_INLINE void solve(const Sides<T>& sides, int column, Fit fit) {
    const int j = panel_.column();
    const Columns columns = this->columns_of(sides, column, fit);
    const int shift = fit == Fit::kAugmented ? 0 : this->column_shift();
    const int excess = excess_of(columns, shift);
    const T g = shifted(columns.g.get(j), shift - excess);

    x_ = T(0);
    for_own_rows([&](int i) { r_[i] = T(0); });
    R size_of_sides = 0, last_step = 0;
#pragma unroll 1
    for (int step = 0; step <= kCorrections; ++step) {
      simt::sync_warp();
      const int terms = step == 0 ? 0 : n_;
      const R above = find_residual_of_f(columns.f, excess, terms);
      const T below = step == 0 ? g : residual_of_g(g);
      const R size = this->largest_of_member(std::fmax(above, largest_part(below)));
      if (step == 0) size_of_sides = size;
      last_step = 0;
      if (simt::ballot(size > 0) == 0) break;
      last_step = correct(below, step == 0);
    }

    const R largest_scale = largest_in_team(j < n_ ? column_scale_ : 0);
    const R unit = j < n_ ? column_scale_ / largest_scale : 1;
    const R least_unit = panel_.team().reduce(unit, [](R a, R b) { return std::fmin(a, b); });
    is_lost_ |= has_not_converged(last_step, largest_in_team(largest_part(x_) * unit),
                                  size_of_sides * least_unit);

    if (fit != Fit::kLeastNorm && panel_.is_on_top()) {
      this->write(columns.x, j, shifted(x_, shift + excess));
    }
    if (fit == Fit::kLeastSquares) return;
    for_own_rows([&](int i) { this->write(columns.r, panel_.row_of(i), shifted(r_[i], excess)); });
  }

  JAXSOLVE_INLINE void report(const Sides<T>& sides) {
    const bool failed = this->largest_of_member(R(is_lost_ || this->probe_.tripped())) > 0;
    simt::sync_warp();
    if (this->exists_) this->write_outcome(sides, is_lost_ ? kNotConverged : kOk, failed);
  }

 private:
  template <typename Visit>
  JAXSOLVE_INLINE void for_own_rows(Visit visit) const {
#pragma unroll 1
    for (int i = panel_.column(); i < kRows; i += panel_.team().lanes) visit(i);
  }

  JAXSOLVE_INLINE R largest_in_team(R size) const { return panel_.team().reduce(size, Larger()); }

  JAXSOLVE_INLINE int excess_of(const Columns& columns, int shift_of_g) {
    using Scale = SideScale<T>;
    int level = Scale::level(columns.g.get(panel_.column()), shift_of_g);
    for_own_rows(
        [&](int i) { level = std::max(level, Scale::level(columns.f.get(panel_.row_of(i)))); });
    return excess_for_refinement<T>(int(this->largest_of_member(level)));
  }

  // Puts f - r - A x in the team's vector, from the first `count` columns. Returns the largest of
  // the lane's entries.
  JAXSOLVE_INLINE R find_residual_of_f(const Column<const T>& f, int excess, int count) const {
    R largest = 0;
    for_own_rows([&](int i) {
      const int row = panel_.row_of(i);
      const bool is_there = this->exists_ && row < m_;
      const T* entries = a_.row(is_there ? this->member_ : 0, is_there ? row : 0);
      const T side = shifted(f.get(row), -excess);
      T sum = r_[i];
      R terms = largest_part(side) + largest_part(sum);
#pragma unroll 4
      for (int k = 0; k < count; ++k) {
        const T entry = (is_there ? entries[k] : T(0)) * panel_.team().broadcast(column_scale_, k);
        const T unknown = panel_.team().broadcast(x_, k);
        sum = multiply_add(entry, unknown, sum);
        terms = std::fma(largest_part(entry), largest_part(unknown), terms);
      }
      const T residual = beyond_rounding(side - sum, terms);
      panel_.vector().entries[i] = residual;
      largest = std::fmax(largest, largest_part(residual));
    });
    return largest;
  }

  // g - A^H r
  JAXSOLVE_INLINE T residual_of_g(T g) {
    const int j = panel_.column();
    const auto column = this->column_of(a_, 0, j, j < n_ ? m_ : 0);
    T sum = T(0);
    R terms = 0;
#pragma unroll 4
    for (int i = 0; i < kRows; ++i) {
      const T entry = column.get(panel_.row_of(i)) * column_scale_;
      sum = multiply_add(conj(entry), r_[i], sum);
      terms = std::fma(largest_part(entry), largest_part(r_[i]), terms);
    }
    sum = panel_.across_teams({sum, T(0)}, Add()).sum;
    terms = real(panel_.across_teams({T(terms), T(0)}, Add()).sum);
    return beyond_rounding(g - sum, largest_part(g) + terms);
  }

  // Solves for the team's vector and `g`, and adds the result if that helps. Returns its size then.
  JAXSOLVE_INLINE R correct(T g, bool is_first) {
    const int j = panel_.column(), place_on_top = (j + kRows - n_) % kRows;
    const bool holds_top = j < n_ && panel_.is_on_top();
    T* vector = panel_.vector().entries;
    simt::sync_warp();
    const T below = this->overlap_below();
    typename Base::Head head;
    if (warp_in_block() == 0) {
      const T f_top = holds_top ? vector[place_on_top] : T(0);
      head = this->template solve_head<Fit::kAugmented>(f_top, below, g);
    }
    this->add_reflectors(head.weight);
    if (holds_top) vector[place_on_top] = head.r;
    simt::sync_warp();
    const T step = this->from_top(j < n_ ? head.x : T(0));

    R size = size_of_step(step), before = size_of_step(x_);
    for_own_rows([&](int i) {
      size = std::fmax(size, size_of_step(vector[i]));
      before = std::fmax(before, size_of_step(r_[i]));
    });
    size = this->largest_of_member(size);
    before = this->largest_of_member(before);
    if (!is_first && !(size < before / 2)) return 0;
    x_ = x_ + step;
    for_own_rows([&](int i) { r_[i] = r_[i] + vector[i]; });
    return size;
  }

  Stack<const T> a_;
  T* r_;
  T x_ = T(0);
  bool is_lost_;
};

// For the whole block. It factors again, since the first factors are in the caller's registers.
template <typename T>
JAXSOLVE_APART void refine_fits(Stack<const T> a, Sides<T> sides, TeamGrid grid, Fit fit,
                                bool is_suspect) {
  simt::sync_block();
  RefinedFit<T> refined(a, grid, is_suspect);
#pragma unroll 1
  for (int column = 0; column < sides.x.columns; ++column) refined.solve(sides, column, fit);
  refined.report(sides);
}

}  // namespace jaxsolve
