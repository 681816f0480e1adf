#include "lu/results.h"
#include "lu/small.h"
#include "systems/small_factor.h"

namespace jaxsolve {
namespace {

// One kernel serves both, since compiling the factorisation takes most of the time.
template <typename T>
struct SmallResults {
  PackedLu<T> packed;
  Determinants<T> determinants;

  template <typename Layout>
  JAXSOLVE_INLINE void prepare(typename Layout::Matrix&, int) const {}

  template <typename Method, typename Tile>
  JAXSOLVE_INLINE void write(Method& method, Tile& tile, SmallMember<T> member,
                             int64_t first) const {
    using Layout = typename Method::Layout;
    using Lanes = typename Layout::Lanes;
    const auto factors = method.stored();
    const auto lines = Layout::lines(member.n);
    const int64_t index = first + Lanes::index();
    if (determinants.values != nullptr) {
      unsigned seen = 0, inversions = 0;
#pragma unroll
      for (int i = 0; i < Layout::kOrder; ++i) {
        inversions ^= seen >> factors.source(i);
        seen |= 1u << factors.source(i);
      }
      const bool is_odd = simt::count_bits(inversions) % 2 != 0;
      const auto negates = [&](int k) { return is_odd && k == 0; };
      return write_determinant(determinants, factors, negates, method.status,
                               is_triangle(lines, member) ? member.a : nullptr, lines.group,
                               member.n, index, member.exists);
    }
    auto& matrix = tile.matrices[Lanes::index()];
    Status status = method.status;
    bool fits = true;
    simt::sync_warp();
    if (factors.is_scaled && member.exists && status == kOk) {
      lines.own([&](int, int i) {
        const T pivot = matrix.at(i, i);
#pragma unroll 1
        for (int j = 0; j < member.n; ++j) fits &= unscale(factors, i, j, pivot, matrix.at(i, j));
      });
    }
    if (Lanes::any(!fits)) status = kUnstable;
    spoil_tile(matrix, member.exists && status != kOk);
    store_matrices(tile.matrices, packed.triangles, first);
    if (!member.exists) return;
    const auto source = [&](int i) { return factors.source(i); };
    lines.own([&](int, int k) {
      write_pivot(packed, factors, status, index, k, exchange_at(k, source));
    });
    if (Lanes::lane() == 0) packed.status[index] = status;
  }

 private:
  template <int kSlots>
  static JAXSOLVE_INLINE bool is_triangle(Lines<kSlots> lines, SmallMember<T> member) {
    if (simt::ballot(Occupancy<T>::has_empty_corner(member.a, member.n)) == 0) return false;
    Occupancy<T> seen;
    lines.own([&](int, int j) {
#pragma unroll 4
      for (int i = 0; i < member.n; ++i) seen.see(i, j, member.a[i * member.n + j]);
    });
    const bool below = lines.group.ballot(seen.below), above = lines.group.ballot(seen.above);
    return !(below && above);
  }
};

}  // namespace

template <typename T>
void small_lu_results(simt::Stream stream, Stack<const T> a, Checks checks, PackedLu<T> packed,
                      Determinants<T> determinants) {
  CoarseLuSizes::choose<RowLayout, T>(a.rows, [&](auto* layout) {
    launch_small_factor<SmallLu<std::remove_pointer_t<decltype(layout)>, true, true>>(
        stream, a, SmallResults<T>{packed, determinants}, false, checks);
  });
}

#define INSTANTIATE(T)                                                              \
  template void small_lu_results(simt::Stream, Stack<const T>, Checks, PackedLu<T>, \
                                 Determinants<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
