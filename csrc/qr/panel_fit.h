// The steps that the fused kernel of gels and its refinement share.
#pragma once

#include "device/scaling.h"
#include "qr/panel_top.h"
#include "triangular/substitution.h"

namespace jaxsolve {

// With A = Q [R; 0], c the head of Q^H f and h = R^-H g: x = R^-1 (c - h), r = f + Q [h - c; 0].
// The first warp does all that involves only the first rows.
template <typename T>
class PanelFit {
 public:
  using R = Real<T>;
  static constexpr int kRows = kPanelWidth<T>;

  JAXSOLVE_INLINE PanelFit(Stack<const T> a, TeamGrid grid)
      : panel_(grid, a.columns),
        member_(simt::block() * grid.members() + panel_.member_in_block()),
        exists_(member_ < a.count),
        m_(a.rows),
        n_(a.columns) {}

  // The status is right in the first warp.
  template <bool kIsLifted>
  JAXSOLVE_INLINE Status factor(Stack<const T> a, R tolerance) {
    const int j = panel_.column();
    load_step(panel_.entries, column_of(a, 0, j, j < n_ ? m_ : 0), panel_.first_row());
    R size = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) size = std::fmax(size, largest_part(panel_.entries[i]));
    column_scale_ = unit_scale(largest_of_teams(size));
#pragma unroll
    for (int i = 0; i < kRows; ++i) panel_.entries[i] = panel_.entries[i] * column_scale_;
    panel_.template reduce<kIsLifted>();
    return warp_in_block() == 0 && tolerance >= 0 ? top().judge_rank(tolerance) : kOk;
  }

 protected:
  // One column of the sides and of the solution. What a fit lacks is empty.
  struct Columns {
    Column<const T> f, g;
    Column<T> r, x;
  };

  // A lane's entries of x, of the first rows of r, and of the w in r = f + V w.
  struct Head {
    T x = T(0), r = T(0), weight = T(0);
  };

  JAXSOLVE_INLINE Columns columns_of(const Sides<T>& sides, int column, Fit fit) const {
    const bool has_f = fit != Fit::kLeastNorm, has_g = fit != Fit::kLeastSquares;
    return {column_of(sides.b, 0, column, has_f ? m_ : 0),
            column_of(sides.b, has_f ? m_ : 0, column, has_g ? n_ : 0),
            column_of(sides.x, 0, column, has_g ? m_ : 0),
            column_of(sides.x, has_g ? m_ : 0, column, has_f ? n_ : 0)};
  }

  template <typename U>
  JAXSOLVE_INLINE Column<U> column_of(Stack<U> stack, int first, int j, int length) const {
    return {stack.row(exists_ ? member_ : 0, first) + j, stack.pitch, exists_ ? length : 0};
  }

  JAXSOLVE_INLINE int column_shift() const { return Binary<R>::exponent_of(column_scale_); }
  JAXSOLVE_INLINE PanelTop<T> top() const { return {panel_.team(), panel_.top(), n_}; }

  JAXSOLVE_INLINE R largest_of_teams(R size) {
    return real(panel_.across_teams({T(size), T(0)}, Larger()).sum);
  }
  JAXSOLVE_INLINE R largest_of_member(R size) {
    return panel_.team().reduce(largest_of_teams(size), Larger());
  }
  JAXSOLVE_INLINE T from_top(T value) { return panel_.across_teams({T(0), value}, Add()).of_top; }

  // The part of V^H f from below the first rows, with f in the team's vector.
  JAXSOLVE_INLINE T overlap_below() {
    const T overlap = panel_.across_teams({panel_.overlap_with_vector(), T(0)}, Add()).sum;
    return conj(overlap * panel_.scale);
  }

  // For the first warp. A side that is not used is zero.
  template <Fit kFit>
  JAXSOLVE_INLINE Head solve_head(T f_top, T below, T g, bool uses_f = true,
                                  bool uses_g = true) const {
    const PanelTop<T> triangles = top();
    Head head;
    T gap = T(0);
    if (uses_f) {
      const T y = below + triangles.template multiply<true>(f_top);
      gap = f_top - triangles.template multiply<false>(weight_of(y, true));
    }
    if constexpr (kFit != Fit::kLeastSquares) {
      if (uses_g) gap = gap - triangles.template solve<true>(g);
      head.weight = weight_of(triangles.template multiply<true>(gap), false);
      head.r = f_top - gap + triangles.template multiply<false>(head.weight);
    }
    if constexpr (kFit != Fit::kLeastNorm) head.x = triangles.template solve<false>(gap);
    return head;
  }

  // Turns f in the team's vector into r, below the first rows.
  JAXSOLVE_INLINE void add_reflectors(T weight_on_top) {
    constexpr int kAtOnce = 8;
    T* vector = panel_.vector().entries;
    const T weight = from_top(weight_on_top) * panel_.scale;
    simt::sync_warp();
#pragma unroll
    for (int first = 0; first < kRows; first += kAtOnce) {
      T terms[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) terms[i] = panel_.entries[first + i] * weight;
      panel_.team().deal_sums(terms,
                              [&](int i, T sum) { vector[first + i] = vector[first + i] + sum; });
    }
    simt::sync_warp();
  }

  JAXSOLVE_INLINE void write(const Column<T>& target, int row, T value) {
    probe_.see(value);
    target.set(row, value);
  }

  // The status must be right in the first warp, and `failed` in all.
  JAXSOLVE_INLINE void write_outcome(const Sides<T>& sides, Status status, bool failed) const {
    const int worker = warp_in_block() * kWarpSize + panel_.span().lane();
    if (worker == 0) sides.status[member_] = failed && status == kOk ? kNotFinite : status;
    if (!failed) return;
    const int workers = simt::threads() - kWarpSize + panel_.span().lanes;
    for (int64_t i = worker; i < sides.x.stride; i += workers) {
      sides.x.row(member_, 0)[i] = not_a_number<T>();
    }
  }

  HouseholderPanel<T> panel_;
  int64_t member_;
  bool exists_;
  int m_, n_;
  R column_scale_;
  FinitenessProbe<T> probe_;

 private:
  JAXSOLVE_INLINE T weight_of(T y, bool adjoint) const {
    return reflector_weight(panel_.team(), n_, adjoint, y,
                            [&](int k) { return panel_.overlaps().at(k, panel_.column()); });
  }
};

}  // namespace jaxsolve
