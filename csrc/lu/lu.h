// LU factorisation. No operand is empty. Stored factors are not tested, but come with the
// `lengths` of the scaled matrix's columns, which that test needs. Without `may_scale`, the
// factors and pivots are LAPACK's, also for a singular matrix.
#pragma once

#include "device/post_office.h"
#include "systems/systems.h"

namespace jaxsolve {

// small.cu

template <typename T>
void small_gesv(simt::Stream stream, const SmallSystems<T>& systems, bool transpose, Checks checks);

// by_teams.cu

template <typename T>
void factor_by_teams(simt::Stream stream, Stack<const T> a, LuFactors<T> factors, Real<T>* lengths,
                     bool may_scale);

// on_chip.cu

template <typename T>
void gesv_on_chip(simt::Stream stream, Stack<const T> a, Checks checks, Sides<T> sides);

template <typename T>
void factor_on_chip(simt::Stream stream, Stack<const T> a, LuFactors<T> factors, Real<T>* lengths,
                    bool may_scale);

// preparation.cu: the copy that the blocked factorisation overwrites, and its first status.

template <typename T>
void prepare(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
             LuFactors<T> factors, Real<T>* lengths, bool may_scale);

// steps.cu

// Factors the panel at column `first`, then moves the other columns' rows, and finds the panel's
// rows of U. Those still lack the updates from the columns [`begin`, `first`).
template <typename T>
void eliminate_panel(simt::Stream stream, PostOffice& post, LuFactors<T> factors,
                     RowMoves<kPanelWidth<T>>* moves, int begin, int first);

// driver.cc: for any size.

template <typename T>
void factor_lu(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
               LuFactors<T> factors, Real<T>* lengths, bool may_scale);

}  // namespace jaxsolve
