#include "kernels/dense/panel_top.h"
#include "kernels/dense/substitution.h"
#include "kernels/scaling.h"

namespace jaxsolve {
namespace {

// With A = Q [R; 0], c the head of Q^H f and h = R^-H g: x = R^-1 (c - h), r = f + Q [h - c; 0].
// The first warp does all that involves only the first rows.
template <typename T, Fit kFit>
class SmallFit {
 public:
  using R = Real<T>;
  static constexpr int kRows = kPanelWidth<T>;
  static constexpr bool kHasF = kFit != Fit::kLeastNorm, kHasG = kFit != Fit::kLeastSquares;

  JAXSOLVE_INLINE SmallFit(Stack<const T> a, TeamGrid grid)
      : panel_(grid, a.columns),
        member_(simt::block() * grid.members() + panel_.member_in_block()),
        exists_(member_ < a.count),
        m_(a.rows),
        n_(a.columns) {}

  // The status is right in the first warp.
  JAXSOLVE_INLINE Status factor(Stack<const T> a, R tolerance) {
    const int j = panel_.column();
    load_step(panel_.entries, column_of(a, 0, j, j < n_ ? m_ : 0), panel_.first_row());
    R size = 0;
#pragma unroll
    for (const T& entry : panel_.entries) size = std::fmax(size, largest_part(entry));
    column_scale_ = unit_scale(largest_of_teams(size));
#pragma unroll
    for (T& entry : panel_.entries) entry = entry * column_scale_;
    panel_.reduce();
    return warp_in_block() == 0 && tolerance >= 0 ? top().judge_rank(tolerance) : kOk;
  }

  JAXSOLVE_INLINE void store_scales(R* scales) const {
    if (exists_ && warp_in_block() == 0 && panel_.is_on_top() && panel_.column() < n_) {
      scales[member_ * n_ + panel_.column()] = column_scale_;
    }
  }

  JAXSOLVE_INLINE void solve(const Sides<T>& sides, int column) {
    const int j = panel_.column();
    const LaneGroup team = panel_.team();
    const auto f = column_of(sides.b, 0, column, kHasF ? m_ : 0);
    const T g = column_of(sides.b, kHasF ? m_ : 0, column, kHasG ? n_ : 0).get(j);
    const auto r = column_of(sides.x, 0, column, kHasG ? m_ : 0);
    const auto x = column_of(sides.x, kHasG ? m_ : 0, column, kHasF ? n_ : 0);

    T* vector = panel_.vector().entries;
    const int column_shift = Binary<R>::exponent_of(column_scale_),
              shift_of_g = kHasF ? 0 : column_shift;
    int level = SideScale<T>::level(g, shift_of_g);
    simt::sync_warp();
#pragma unroll 4
    for (int i = j; i < kRows; i += team.lanes) {
      vector[i] = f.get(panel_.row_of(i));
      level = std::max(level, SideScale<T>::level(vector[i]));
    }
    const SideScale<T> scale(team.reduce(largest_of_teams(level), Larger()));
    if (!scale.is_one()) {
      for (int i = j; i < kRows; i += team.lanes) vector[i] = scale.in(vector[i]);
    }
    simt::sync_warp();
    T below = T(0), weight = T(0);
    if constexpr (kHasF) {
      const T overlap = panel_.across_teams({panel_.overlap_with_vector(), T(0)}, Add()).sum;
      below = conj(overlap * panel_.scale);
    }

    if (warp_in_block() == 0) {
      const PanelTop<T> head = top();
      const T f_top = j < n_ ? scale.in(f.get(j)) : T(0);
      T gap = T(0);
      if constexpr (kHasF) {
        const T y = below + head.template multiply<true>(f_top);
        gap = f_top - head.template multiply<false>(weight_of(y, true));
      }
      if constexpr (kHasG) {
        gap = gap - head.template solve<true>(scale.in(g, shift_of_g));
        weight = weight_of(head.template multiply<true>(gap), false);
        const T value = f_top - gap + head.template multiply<false>(weight);
        if (j < n_) write_from_top(r, scale.out(value));
      }
      if constexpr (kHasF) {
        const T value = head.template solve<false>(gap);
        if (j < n_) write_from_top(x, scale.out(value, kHasG ? 0 : column_shift));
      }
    }
    if constexpr (kHasG) {
      finish_residual(r, panel_.across_teams({T(0), weight}, Add()).of_top, scale);
    }
  }

  JAXSOLVE_INLINE void report(const Sides<T>& sides, Status status) {
    const R flag = panel_.team().reduce(R(status != kOk || probe_.tripped()), Larger());
    const bool failed = largest_of_teams(flag) > 0;
    simt::sync_warp();
    if (!exists_) return;
    const int worker = warp_in_block() * kWarpSize + panel_.span().lane();
    if (worker == 0) sides.status[member_] = failed && status == kOk ? kNotFinite : status;
    if (!failed) return;
    const int workers = simt::threads() - kWarpSize + panel_.span().lanes;
    for (int64_t i = worker; i < sides.x.stride; i += workers) {
      sides.x.row(member_, 0)[i] = not_a_number<T>();
    }
  }

 private:
  template <typename U>
  JAXSOLVE_INLINE Column<U> column_of(Stack<U> stack, int first, int j, int length) const {
    return {stack.row(exists_ ? member_ : 0, first) + j, stack.pitch, exists_ ? length : 0};
  }

  JAXSOLVE_INLINE PanelTop<T> top() const { return {panel_.team(), panel_.top(), n_}; }

  JAXSOLVE_INLINE R largest_of_teams(R size) {
    return real(panel_.across_teams({T(size), T(0)}, Larger()).sum);
  }

  JAXSOLVE_INLINE T weight_of(T y, bool adjoint) const {
    return reflector_weight(panel_.team(), n_, adjoint, y,
                            [&](int k) { return panel_.overlaps().at(k, panel_.column()); });
  }

  JAXSOLVE_INLINE void write_from_top(const Column<T>& target, T value) {
    probe_.see(value);
    if (panel_.is_on_top()) target.set(panel_.column(), value);
  }

  // r = f + V w below the first rows, with f in the team's vector.
  JAXSOLVE_INLINE void finish_residual(const Column<T>& r, T weight, SideScale<T> scale) {
    constexpr int kAtOnce = 8;
    const LaneGroup team = panel_.team();
    T* vector = panel_.vector().entries;
    weight = weight * panel_.scale;
    simt::sync_warp();
#pragma unroll
    for (int first = 0; first < kRows; first += kAtOnce) {
      T terms[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) terms[i] = panel_.entries[first + i] * weight;
      team.deal_sums(terms, [&](int i, T sum) { vector[first + i] = vector[first + i] + sum; });
    }
    simt::sync_warp();
#pragma unroll 4
    for (int i = team.lane(); i < kRows; i += team.lanes) {
      if (panel_.row_of(i) < n_) continue;
      const T value = scale.out(vector[i]);
      probe_.see(value);
      r.set(panel_.row_of(i), value);
    }
  }

  HouseholderPanel<T> panel_;
  int64_t member_;
  bool exists_;
  int m_, n_;
  R column_scale_;
  FinitenessProbe<T> probe_;
};

template <typename T, Fit kFit>
__global__ void __launch_bounds__(kPanelRows<T>, 1)
    small_gels_kernel(Stack<const T> a, Real<T> tolerance, Sides<T> sides, Real<T>* scales,
                      TeamGrid grid) {
  SmallFit<T, kFit> fit(a, grid);
  const Status status = fit.factor(a, tolerance);
  if constexpr (kFit == Fit::kAugmented) fit.store_scales(scales);
#pragma unroll 1
  for (int column = 0; column < sides.x.columns; ++column) fit.solve(sides, column);
  fit.report(sides, status);
}

template <typename T>
auto kernel_for(Fit fit) {
  return fit == Fit::kLeastSquares ? small_gels_kernel<T, Fit::kLeastSquares>
         : fit == Fit::kLeastNorm  ? small_gels_kernel<T, Fit::kLeastNorm>
                                   : small_gels_kernel<T, Fit::kAugmented>;
}

}  // namespace

template <typename T>
void small_gels(simt::Stream stream, Stack<const T> a, Fit fit, double rank_tolerance,
                Sides<T> sides, Real<T>* scales) {
  if (a.columns > std::min(a.rows, kPanelWidth<T>) || a.rows > kPanelRows<T> ||
      sides.problems > 1) {
    throw std::invalid_argument("the fused kernel of gels does not take this shape");
  }
  const auto grid = TeamGrid::covering<T>(a.rows, a.columns);
  const int bytes = SharedLayout::bytes<typename HouseholderPanel<T>::Storage>(grid, 1);
  simt::launch(kernel_for<T>(fit), {ceil_div(a.count, grid.members()), grid.threads(), bytes},
               stream, a, Real<T>(rank_tolerance), sides, scales, grid);
}

#define INSTANTIATE(T) \
  template void small_gels(simt::Stream, Stack<const T>, Fit, double, Sides<T>, Real<T>*);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
