// Cholesky factorisation. No operand is empty, and stored factors are not tested.
#pragma once

#include "common/triangle.h"
#include "systems/systems.h"

namespace jaxsolve {

// small.cu

template <typename T>
void small_posv(simt::Stream stream, const SmallSystems<T>& systems, Triangle triangle,
                Checks checks);

// small_wide.cu

template <typename T>
void small_wide_posv(simt::Stream stream, const SmallSystems<T>& systems, Triangle triangle,
                     Checks checks);

// by_teams.cu

template <typename T>
void factor_by_teams(simt::Stream stream, Stack<const T> a, Triangle triangle,
                     CholeskyFactors<T> factors);

// on_chip.cu

template <typename T>
void posv_on_chip(simt::Stream stream, Stack<const T> a, Triangle triangle, Checks checks,
                  Sides<T> sides);

template <typename T>
void factor_on_chip(simt::Stream stream, Stack<const T> a, Triangle triangle,
                    CholeskyFactors<T> factors, Checks checks = Checks::kNone, bool upper = true);

// In place, for a diagonal block of a matrix whose status is already set.
template <typename T>
void factor_leaf(simt::Stream stream, CholeskyFactors<T> leaf, int earlier_pivots);

// preparation.cu: the copy that the blocked factorisation overwrites, and its first status.

template <typename T>
void prepare(simt::Stream stream, const Workspace& workspace, Stack<const T> a, Triangle triangle,
             CholeskyFactors<T> factors);

// null_vector.cu: tells the singular members from the others that are not positive definite.

template <typename T>
void find_singular(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                   Triangle triangle, CholeskyFactors<T> factors, bool* is_singular);

// finished.cu: U or its adjoint, tested, with zeros in the other triangle and NaN if it fails.

template <typename T>
void finished_cholesky(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                       Triangle triangle, Checks checks, bool upper, CholeskyFactors<T> factors);

// driver.cc: for any size.

// The triangle below U is zero but for junk this near to the diagonal.
inline constexpr int kMaxBand = 256;

template <typename T>
void factor_cholesky(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                     Triangle triangle, CholeskyFactors<T> factors);

}  // namespace jaxsolve
