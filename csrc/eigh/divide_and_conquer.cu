#include "eigh/divide_and_conquer.h"

namespace jaxsolve {
namespace {

// Two halves are tied by a term of rank one.
template <typename T>
struct Symmetric {
  static constexpr bool kSquares = false;
  using Row = TridiagonalRow<T>;

  static JAXSOLVE_INLINE Row first_row(Row row) {
    return {row.diagonal - std::fabs(row.coupling), 0};
  }
  static JAXSOLVE_INLINE Row last_row(Row row, T next_coupling) {
    return {row.diagonal - std::fabs(next_coupling), row.coupling};
  }
  template <typename Layout>
  static JAXSOLVE_INLINE bool diagonalize(const Layout& matrix, T largest) {
    return jaxsolve::diagonalize<true>(matrix, largest);
  }
};

}  // namespace

template <typename T>
void divide_and_conquer(simt::Stream stream, Arena arena, const Tridiagonals<T>& matrices,
                        Subset subset, T* values, T* vectors) {
  solve_by_merges<Symmetric<T>>(stream, arena, matrices, subset, values, vectors);
}

#define INSTANTIATE(T) \
  template void divide_and_conquer(simt::Stream, Arena, const Tridiagonals<T>&, Subset, T*, T*);
JAXSOLVE_FOR_EACH_REAL(INSTANTIATE)

}  // namespace jaxsolve
