// LU factorisation. No operand is empty. Stored factors are not tested, but come with the
// `lengths` of the scaled matrix's columns, which that test needs. Without `may_scale`, the
// factors and pivots are LAPACK's, also for a singular matrix.
#pragma once

#include "device/post_office.h"
#include "systems/systems.h"

namespace jaxsolve {

// LAPACK's form, in the caller's units. A member that fails has NaN, and no exchanges.
template <typename T>
struct PackedLu {
  Stack<T> triangles;
  int *pivots, *order;  // the second may be null
  Status* status;
};

// With logarithms, the values are signs. Zero is no failure.
template <typename T>
struct Determinants {
  T* values;
  Real<T>* logarithms;
  Status* status;
};

// small.cu

template <typename T>
void small_gesv(simt::Stream stream, const SmallSystems<T>& systems, bool transpose, Checks checks);

// small_wide.cu

template <typename T>
void small_wide_gesv(simt::Stream stream, const SmallSystems<T>& systems, bool transpose,
                     Checks checks);

// small_results.cu: writes the one of the two that is not null.

template <typename T>
void small_lu_results(simt::Stream stream, Stack<const T> a, Checks checks, PackedLu<T> packed,
                      Determinants<T> determinants);

// by_teams.cu

template <typename T>
void factor_by_teams(simt::Stream stream, Stack<const T> a, SquareFactors<T> factors,
                     Real<T>* lengths, bool may_scale);

// on_chip.cu

template <typename T>
void gesv_on_chip(simt::Stream stream, Stack<const T> a, Checks checks, Sides<T> sides);

// Triangles with a pitch of zero get only their diagonals.
template <typename T>
void factor_on_chip(simt::Stream stream, Stack<const T> a, SquareFactors<T> factors,
                    Real<T>* lengths, bool may_scale, Checks checks = Checks::kNone);

// preparation.cu: the copy that the blocked factorisation overwrites, and its first status.

template <typename T>
void prepare(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
             SquareFactors<T> factors, Real<T>* lengths, bool may_scale);

// steps.cu

// The panel at column `first`. Right of it, the updates from the columns [`begin`, `first`) are
// still to come.
template <typename T>
struct PanelStep {
  SquareFactors<T> factors;
  RowMoves<kPanelWidth<T>>* moves;
  int begin, first;

  constexpr int n() const { return factors.triangles.rows; }
  constexpr int width() const { return std::min(+kPanelWidth<T>, n() - first); }
};

// Also moves the rows of the columns from `begin` to the panel.
template <typename T>
void eliminate_panel(simt::Stream stream, PostOffice& post, PanelStep<T> step);

// Moves the rows of the first `left` columns. In those from `start` to `end` it does that too, and
// finds the panel's rows of U.
template <typename T>
void find_rows(simt::Stream stream, PanelStep<T> step, int left, int start, int end);

// driver.cc: for any size.

template <typename T>
void factor_lu(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
               SquareFactors<T> factors, Real<T>* lengths, bool may_scale);

// The factors' status includes the checks. The rest of them is in the workspace. The order is above
// that of the small kernels.
template <typename T>
SquareFactors<T> checked_lu(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                            Checks checks, Stack<T> triangles, int* pivots = nullptr);

// results.cu and inverse.cu: whole operations, for any size.

template <typename T>
void pack_lu(simt::Stream stream, const Workspace& workspace, Stack<const T> a, Checks checks,
             PackedLu<T> results);

// Each member of `orders` is one row, and a permutation.
void find_exchanges(simt::Stream stream, Stack<const int> orders, int* pivots);

template <typename T>
void find_determinants(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                       Determinants<T> results);

template <typename T>
void invert(simt::Stream stream, const Workspace& workspace, Stack<const T> a, Checks checks,
            Stack<T> inverses, Status* status);

}  // namespace jaxsolve
