#include "eigh/divide_and_conquer.h"

#include "svd/small_qr_iteration.h"
#include "svd/stages.h"

namespace jaxsolve {
namespace {

// Two halves are tied by the last row of the first, which therefore goes without it.
template <typename R>
struct Bidiagonal {
  static constexpr bool kSquares = true;
  using Row = TridiagonalRow<R>;

  static JAXSOLVE_INLINE Row first_row(Row row) { return {row.diagonal, 0}; }
  static JAXSOLVE_INLINE Row last_row(Row row, R) { return {0, row.coupling}; }

  template <typename Layout>
  static JAXSOLVE_INLINE bool diagonalize(const Layout& v, R largest) {
    const bool converged = diagonalize_bidiagonal<1>(v, v, largest);
    for (int j = Layout::Lanes::lane(); j < v.n; j += Layout::kLanes) {
      v.settled(j).diagonal = std::fabs(v.settled(j).diagonal);
    }
    simt::sync_warp();
    return converged;
  }
};

}  // namespace

template <typename R>
void bidiagonal_vectors(simt::Stream stream, Arena arena, const Bidiagonals<R>& matrices, R* values,
                        R* vectors) {
  solve_by_merges<Bidiagonal<R>>(stream, arena, matrices, {0, matrices.n}, values, vectors);
}

#define INSTANTIATE(R) \
  template void bidiagonal_vectors(simt::Stream, Arena, const Bidiagonals<R>&, R*, R*);
JAXSOLVE_FOR_EACH_REAL(INSTANTIATE)

}  // namespace jaxsolve
