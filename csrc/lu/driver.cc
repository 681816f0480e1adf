#include "common/updates.h"
#include "device/halves.h"
#include "lu/lu.h"

namespace jaxsolve {
namespace {

// Crout's order within a band of columns, and products for all that lies beyond it.
template <typename T>
class BandedLu {
 public:
  BandedLu(const Workspace& workspace, SquareFactors<T> factors, int band)
      : factors_(factors),
        band_(band),
        moves_(workspace.take<RowMoves<kWidth>>(lu_.count * (band / kWidth))),
        post_(workspace) {}

  void run(simt::Stream stream) {
    for (int first = 0; first < n_; first += kWidth) {
      const PanelStep<T> step = step_at(first);
      eliminate(stream, step);
      find_rows(stream, step, step.begin, first + kWidth, n_);
      if ((first + kWidth) % band_ == 0)
        update(stream, step.begin, first + kWidth, first + kWidth, n_);
    }
  }

  // A band's panels are factored while the products of the band before it go on.
  void run_ahead(simt::Stream stream) {
    post_.boxes(stream);
    with_stream_beside(stream, simt::Urgency::kUrgent, [&](simt::Stream ahead) {
      for (int first = 0; first < n_; first += kWidth) {
        const PanelStep<T> step = step_at(first);
        const int end = std::min(step.begin + band_, n_), next_end = std::min(end + band_, n_);
        eliminate(ahead, step);
        simt::wait_for(stream, ahead);
        find_rows(ahead, step, 0, first + kWidth, end);
        find_rows(stream, step, step.begin, end, n_);
        if (first + kWidth != end) continue;
        update(stream, step.begin, end, end, next_end);
        simt::wait_for(ahead, stream);
        update(stream, step.begin, end, next_end, n_);
      }
    });
  }

 private:
  static constexpr int kWidth = kPanelWidth<T>;

  PanelStep<T> step_at(int first) const {
    return {factors_, moves_ + first % band_ / kWidth * lu_.count, first - first % band_, first};
  }

  void eliminate(simt::Stream stream, PanelStep<T> step) {
    update(stream, step.begin, step.first, step.first, step.first + step.width());
    eliminate_panel(stream, post_, step);
  }

  // Brings the columns from `start` to `end` up to date with the pivots from `begin` to `top`.
  void update(simt::Stream stream, int begin, int top, int start, int end) const {
    if (begin == top || start >= end) return;
    subtract_product<T>(stream, lu_.part(top, begin, n_ - top, top - begin),
                        lu_.part(begin, start, top - begin, end - start),
                        lu_.part(top, start, n_ - top, end - start));
  }

  const SquareFactors<T> factors_;
  const Stack<T> lu_ = factors_.triangles;
  const int n_ = lu_.rows, band_;
  RowMoves<kWidth>* const moves_;
  PostOffice post_;
};

}  // namespace

template <typename T>
void factor_lu(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
               SquareFactors<T> factors, Real<T>* lengths, bool may_scale) {
  const int n = a.rows;
  if (n <= kMaxTeamOrder) return factor_by_teams(stream, a, factors, lengths, may_scale);
  if (fits_on_chip<T>(n, a.count)) return factor_on_chip(stream, a, factors, lengths, may_scale);
  const int multiprocessors = simt::current_device().multiprocessors;
  // A wide band saves passes over the matrices, but takes longer steps.
  const int64_t kilobytes_each = (a.count * a.stride * sizeof(T) >> 10) / multiprocessors;
  const int band = kilobytes_each < 132 ? kPanelWidth<T> : kilobytes_each < 504 ? 64 : 128;
  in_halves(stream, workspace, a, [&](BatchPart part) {
    prepare(part.stream, part.workspace, part.of(a), part.of(factors), lengths + part.first * n,
            may_scale);
    BandedLu<T> lu(part.workspace, part.of(factors), band);
    if (looks_ahead(a.count) && band != kPanelWidth<T>) return lu.run_ahead(part.stream);
    lu.run(part.stream);
  });
}

template <typename T>
SquareFactors<T> checked_lu(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                            Checks checks, Stack<T> triangles, int* pivots) {
  const int64_t rows = a.count * a.rows;
  const SquareFactors<T> factors = {triangles,
                                    workspace.take<Status>(a.count),
                                    workspace.take<int>(rows),
                                    workspace.take<LineShifts>(rows),
                                    a.data,
                                    pivots};
  Real<T>* lengths = workspace.take<Real<T>>(rows);
  if (fits_on_chip<T>(a.rows, a.count)) {
    factor_on_chip(stream, a, factors, lengths, /*may_scale=*/true, checks);
  } else {
    factor_lu(stream, workspace, a, factors, lengths, /*may_scale=*/true);
    check_and_solve(stream, workspace, factors, lengths, checks, factors.status);
  }
  return factors;
}

#define INSTANTIATE(T)                                                                         \
  template void factor_lu(simt::Stream, const Workspace&, Stack<const T>, SquareFactors<T>,    \
                          Real<T>*, bool);                                                     \
  template SquareFactors<T> checked_lu(simt::Stream, const Workspace&, Stack<const T>, Checks, \
                                       Stack<T>, int*);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
