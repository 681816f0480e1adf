#include "triangular/triangular.h"
#include "vendor/blocked.h"

namespace jaxsolve {

template <typename T>
void substitute_by_halves(simt::Stream stream, Triangular<T> triangular, Stack<T> x,
                          bool is_lower) {
  const int n = x.rows;
  if (n <= kMaxLeafOrder) return substitute_leaf(stream, triangular, x);
  const int head = (n + 2 * kMaxLeafOrder - 1) / (2 * kMaxLeafOrder) * kMaxLeafOrder,
            tail = n - head;
  const Stack<const T> all = triangular.matrices;
  Triangular<T> earlier = triangular, later = triangular;
  earlier.matrices = all.part(0, 0, head, head);
  later.matrices = all.part(head, head, tail, tail);
  Stack<T> known = x.part(0, 0, head, x.columns - (is_lower ? tail : 0)), rest = x.from(head, 0);
  if (triangular.runs_backward()) {
    std::swap(earlier, later);
    std::swap(known, rest);
  }
  const auto between =
      triangular.upper ? all.part(0, head, head, tail) : all.part(head, 0, tail, head);
  substitute_by_halves(stream, earlier, known, is_lower);
  multiply<T>(stream, {between, triangular.reading}, {known},
              rest.part(0, 0, rest.rows, known.columns), /*subtract=*/true);
  substitute_by_halves(stream, later, rest, is_lower);
}

template <typename T>
void substitute(simt::Stream stream, const Workspace& workspace, Triangular<T> triangular,
                Stack<T> x) {
  if (std::max(x.rows, x.columns) <= kMaxTeamOrder)
    return substitute_by_teams(stream, triangular, x);
  // In microseconds: the chain reads the triangle again for each few columns, and the halves
  // take two launches a leaf.
  const double bytes = 0.5 * x.count * x.rows * x.rows * sizeof(T);
  const double rereading = bytes / 1.5e6 * ((x.columns - 1) / kChainColumns - 2);
  const double launches = 12.0 * x.rows / kMaxLeafOrder;
  if (x.rows > kMaxLeafOrder ? rereading < launches : x.columns <= kChainColumns) {
    return substitute_chain(stream, workspace, triangular, x);
  }
  substitute_by_halves(stream, triangular, x);
}

template <typename T>
void invert_unit_lower(simt::Stream stream, Stack<const T> lower, Stack<T> x) {
  write_identity(stream, x);
  substitute_by_halves<T>(stream, {lower, false, Reading::kPlain, true}, x, /*is_lower=*/true);
}

#define INSTANTIATE(T)                                                               \
  template void substitute(simt::Stream, const Workspace&, Triangular<T>, Stack<T>); \
  template void substitute_by_halves(simt::Stream, Triangular<T>, Stack<T>, bool);   \
  template void invert_unit_lower(simt::Stream, Stack<const T>, Stack<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
