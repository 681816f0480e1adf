#include "qr/refined_fit.h"

namespace jaxsolve {
namespace {

template <typename T, Fit kFit>
class SmallFit : public PanelFit<T> {
  using Base = PanelFit<T>;
  using Base::kRows, Base::panel_, Base::n_, Base::exists_;
  using R = Real<T>;
  using Scale = SideScale<T>;
  static constexpr bool kHasF = kFit != Fit::kLeastNorm, kHasG = kFit != Fit::kLeastSquares;

 public:
  JAXSOLVE_INLINE SmallFit(Stack<const T> a, TeamGrid grid) : Base(a, grid) {}

  JAXSOLVE_INLINE void store_scales(R* scales) const {
    if (exists_ && warp_in_block() == 0 && panel_.is_on_top() && panel_.column() < n_) {
      scales[this->member_ * n_ + panel_.column()] = this->column_scale_;
    }
  }

  JAXSOLVE_INLINE void solve(const Sides<T>& sides, int column) {
    const int j = panel_.column();
    const LaneGroup team = panel_.team();
    const auto columns = this->columns_of(sides, column, kFit);
    const T g = columns.g.get(j);

    T* vector = panel_.vector().entries;
    const int shift = kFit == Fit::kAugmented ? 0 : this->column_shift();
    int level_of_f = 0, level_of_g = 0;
    simt::sync_warp();
#pragma unroll 4
    for (int i = j; i < kRows; i += team.lanes) {
      vector[i] = columns.f.get(panel_.row_of(i));
      level_of_f = std::max(level_of_f, Scale::level(vector[i]));
    }
    if constexpr (kHasF) level_of_f = int(this->largest_of_member(level_of_f));
    if constexpr (kHasG) level_of_g = team.reduce(Scale::level(g, shift), Highest());
    const Scale scale(std::max(level_of_f, level_of_g));
    if (!scale.is_one()) {
      for (int i = j; i < kRows; i += team.lanes) vector[i] = scale.in(vector[i]);
    }
    simt::sync_warp();
    // A gradient has only one of the two sides in each of its solves.
    const bool uses_f = kHasF && (!kHasG || simt::ballot(level_of_f > 0) != 0);
    const bool uses_g = kHasG && (!kHasF || simt::ballot(level_of_g > 0) != 0);
    const T below = uses_f ? this->overlap_below() : T(0);

    typename Base::Head head;
    if (warp_in_block() == 0) {
      const T f_top = j < n_ ? scale.in(columns.f.get(j)) : T(0);
      head = this->template solve_head<kFit>(f_top, below, scale.in(g, shift), uses_f, uses_g);
      if (j < n_ && panel_.is_on_top()) {
        if constexpr (kHasG) this->write(columns.r, j, scale.out(head.r));
        if constexpr (kHasF) this->write(columns.x, j, scale.out(head.x, shift));
      }
      const int excess = scale.is_one() ? 0 : Binary<R>::exponent_of(real(scale.out(T(1))));
      is_suspect_ |= may_have_lost_digits(level_of_f, Scale::level(head.x, excess), level_of_g,
                                          Scale::level(g, shift));
    }
    if constexpr (kHasG) {
      this->add_reflectors(head.weight);
#pragma unroll 4
      for (int i = j; i < kRows; i += team.lanes) {
        if (panel_.row_of(i) >= n_) this->write(columns.r, panel_.row_of(i), scale.out(vector[i]));
      }
    }
  }

  // Returns whether the member needs refinement.
  JAXSOLVE_INLINE bool report(const Sides<T>& sides, Status status) {
    constexpr R kSuspect = 1, kFailed = 2;
    const R verdict = this->largest_of_member(status != kOk || this->probe_.tripped() ? kFailed
                                              : is_suspect_                           ? kSuspect
                                                                                      : 0);
    simt::sync_warp();
    if (exists_) this->write_outcome(sides, status, verdict == kFailed);
    return exists_ && verdict == kSuspect;
  }

 private:
  // On the levels of all f, the lane's x, all g and the lane's g.
  JAXSOLVE_INLINE bool may_have_lost_digits(int all_f, int x, int all_g, int g) const {
    const LaneGroup team = panel_.team();
    const bool is_column = team.lane() < n_;
    const int k = is_column ? team.lane() : 0;
    const ColumnLevels own = {Binary<R>::exponent_of(real(panel_.top().at(k, k))),
                              this->column_shift(), x, g};
    FitLevels<kHasF> levels;
    if (is_column) levels.see(own);
    levels.join_over(team);
    const auto in_any = [&](auto test) { return team.ballot(is_column && test(own)) != 0; };
    return levels.template may_have_lost_digits<kHasG>(this->m_, n_, all_f, all_g, in_any) &&
           panel_.is_on_top();
  }

  bool is_suspect_ = false;
};

template <typename T, Fit kFit>
__global__ void __launch_bounds__(kPanelRows<T>, 1)
    small_gels_kernel(Stack<const T> a, Real<T> tolerance, Sides<T> sides, Real<T>* scales,
                      TeamGrid grid) {
  SmallFit<T, kFit> fit(a, grid);
  // A pivot so small that the lift matters makes its member a suspect.
  const Status status = fit.template factor<false>(a, tolerance);
  if constexpr (kFit == Fit::kAugmented) fit.store_scales(scales);
#pragma unroll 1
  for (int column = 0; column < sides.x.columns; ++column) fit.solve(sides, column);
  const bool is_suspect = fit.report(sides, status);
  if (simt::ballot(is_suspect) != 0) refine_fits(a, sides, grid, kFit, is_suspect);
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
  const int bytes = SharedLayout::bytes<typename RefinedFit<T>::Storage>(grid);
  simt::launch(kernel_for<T>(fit), {ceil_div(a.count, grid.members()), grid.threads(), bytes},
               stream, a, Real<T>(rank_tolerance), sides, scales, grid);
}

#define INSTANTIATE(T) \
  template void small_gels(simt::Stream, Stack<const T>, Fit, double, Sides<T>, Real<T>*);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
