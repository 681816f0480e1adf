// Cholesky factorisation. No operand is empty, and stored factors are not tested.
#pragma once

#include "common/triangle.h"
#include "systems/systems.h"

namespace jaxsolve {

// How a factorisation reads its matrix, and what it leaves.
struct CholeskyForm {
  Triangle triangle;
  bool upper = true;   // or else the factor is the adjoint of U
  bool masks = false;  // whether an infinite variance masks its variable, and does not fail
};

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
                     SquareFactors<T> factors);

// on_chip.cu

template <typename T>
void posv_on_chip(simt::Stream stream, Stack<const T> a, Triangle triangle, Checks checks,
                  Sides<T> sides);

template <typename T>
void factor_on_chip(simt::Stream stream, Stack<const T> a, CholeskyForm form,
                    SquareFactors<T> factors, Checks checks = Checks::kNone);

// by_tiles.cu: U, at any size. If the form is not `upper`, the tiles below it are not written.

template <typename T>
void factor_by_tiles(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                     CholeskyForm form, SquareFactors<T> factors);

// null_vector.cu: tells the singular members from the others that are not positive definite.

template <typename T>
void find_singular(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                   Triangle triangle, SquareFactors<T> factors, bool* is_singular);

// finished.cu: U or its adjoint, tested, with zeros in the other triangle and NaN if it fails.

template <typename T>
void finished_cholesky(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                       CholeskyForm form, Checks checks, SquareFactors<T> factors);

// driver.cc: for any size.

template <typename T>
void factor_cholesky(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                     Triangle triangle, SquareFactors<T> factors);

}  // namespace jaxsolve
