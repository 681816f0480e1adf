// A team solves with a triangle of the caller's.
#include "device/size_classes.h"
#include "systems/small_wide.h"
#include "systems/triangle_scaling.h"

namespace jaxsolve {
namespace {

// It makes any triangle an upper one, by taking the rows and columns of a lower one in reverse.
template <typename RowsLayout>
class SmallTriangle {
 public:
  using Layout = RowsLayout;
  using T = typename Layout::Scalar;
  using R = Real<T>;
  using Option = Triangular<T>;
  static constexpr int N = Layout::kOrder, kLanes = Layout::kLanes, kSlots = Layout::kSlots;
  static constexpr int kMaxRegisters = 0;
  static constexpr bool kRefines = false, kInverts = false;

  Status status;

  JAXSOLVE_INLINE SmallTriangle(typename Layout::Tile& tile, SmallMember<T> member, Option form)
      : tile_(tile),
        factors_(tile.matrices[Lanes::index()]),
        n_(member.n),
        is_reversed_(!form.runs_backward()) {
    TriangleSurvey<T> survey;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int i = Layout::row(slot), place = row_of_b(i);
      T(&row)[N] = factors_.rows[slot];
      const T pivot = form.unit_diagonal ? T(1) : factors_.upper.at(place, place);
      const bool is_plain = form.reading == Reading::kPlain;
      const int step = is_plain ? 1 : Layout::Matrix::kPitch * Layout::kPackSize;
      const T* line = &factors_.upper.at(is_plain ? place : 0, is_plain ? 0 : place);
      Bits<T> size = 0;
#pragma unroll
      for (int j = 0; j < N; ++j) {
        row[j] = j < slot * kLanes || j < i ? T(0) : j == i ? pivot : line[row_of_b(j) * step];
        if (form.reading == Reading::kAdjoint) row[j] = conj(row[j]);
        size = std::max(size, size_bits(row[j]));
      }
      survey.see(place, size, pivot);
      shift(place) = shift_of_row(form.unit_diagonal ? size_bits(pivot) : size);
      has_shifts_ |= shift(place) != 0;
    }
    const bool is_plain = !has_shifts_ && survey.first_zero == survey.kNone;
    const bool warp_is_plain = simt::ballot(member.exists && !is_plain) == 0;
    simt::sync_warp();
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      factors_.upper.write(Layout::row(slot), factors_.rows[slot], slot * kLanes, N);
    }
    status = kOk;
    if (!warp_is_plain) {
      status = survey.verdict([](double x) { return Lanes::max(x); });
      has_shifts_ = Lanes::any(has_shifts_);
      Layout::lines(n_).own([&](int, int i) {
#pragma unroll 1
        for (int j = i; j < n_; ++j)
          factors_.upper.at(i, j) = shifted(factors_.upper.at(i, j), shift(row_of_b(i)));
      });
    }
    Lanes::sync();
  }

  template <typename Side>
  JAXSOLVE_INLINE SideScale<T> load(T (&y)[kSlots], Side b) const {
    bool is_plain = !has_shifts_;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      y[slot] = b(target_row(slot));
      is_plain &= scale_for(SideScale<T>::level(y[slot])).is_one();
    }
    if (simt::ballot(!is_plain) == 0) return SideScale<T>(0);
    const auto lines = Layout::lines(n_);
    const SideScale<T> scale = scale_for(lines.template total<float>(
        Larger(), [&](int slot) { return SideScale<T>::level(y[slot], shift(target_row(slot))); }));
    lines.own([&](int slot, int) { y[slot] = scale.in(y[slot], shift(target_row(slot))); });
    return scale;
  }

  JAXSOLVE_INLINE void solve(T (&y)[1][kSlots]) { factors_.solve_upper(y); }

  template <int kCount>
  JAXSOLVE_INLINE bool check(T (&)[kCount][kSlots], const SmallCriteria<R, N>&) const {
    return false;
  }

  JAXSOLVE_INLINE void finish(T (&y)[kSlots], SideScale<T> scale) const {
    if (!scale.is_one())
      Layout::lines(n_).own([&](int slot, int) { y[slot] = scale.out(y[slot]); });
  }

  JAXSOLVE_INLINE int target_row(int slot) const { return row_of_b(Layout::row(slot)); }

  static JAXSOLVE_INLINE SideScale<T> scale_for(int level) { return SideScale<T>::raising(level); }
  JAXSOLVE_INLINE void share_factors() const {}
  JAXSOLVE_INLINE void solve(LaneColumns<Layout>& columns) {
    columns.template substitute<true>(factors_.upper, n_);
  }
  JAXSOLVE_INLINE int row_of_b(int i) const { return is_reversed_ && i < n_ ? n_ - 1 - i : i; }
  JAXSOLVE_INLINE int row_of_x(int i) const { return row_of_b(i); }
  JAXSOLVE_INLINE bool has_shifts() const { return has_shifts_; }
  JAXSOLVE_INLINE int shift_of_b(int i) const { return shift(i); }
  JAXSOLVE_INLINE int shift_of_x(int) const { return 0; }

 private:
  using Lanes = typename Layout::Lanes;

  JAXSOLVE_INLINE int16_t& shift(int i) const { return tile_.exponents[0][i][Lanes::index()]; }

  typename Layout::Tile& tile_;
  TriangularFactors<Layout> factors_;
  int n_;
  bool is_reversed_, has_shifts_ = false;
};

// clang-format off
using Sizes = SizeClasses<
    SizeClass< 4,  1,  2,  4>,
    SizeClass< 8,  4,  4,  8>,
    SizeClass<16,  8, 16, 16>,
    SizeClass<32, 32, 32, 32>>;
// clang-format on

}  // namespace

template <typename T>
void solve_small_triangle(simt::Stream stream, const SmallSystems<T>& systems, Triangular<T> form) {
  static_assert(Sizes::kLargest<T> == limits::kSmallWideOrder);
  Sizes::choose<RowLayout, T>(systems.n, [&](auto* layout) {
    using Method = SmallTriangle<std::remove_pointer_t<decltype(layout)>>;
    systems.is_wide() ? launch_small_wide<Method>(stream, systems, form, Checks::kNone)
                      : launch_small_solve<Method>(stream, systems, form, Checks::kNone);
  });
}

#define INSTANTIATE(T) \
  template void solve_small_triangle(simt::Stream, const SmallSystems<T>&, Triangular<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
