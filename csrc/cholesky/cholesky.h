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

// in_registers.cu: for contiguous matrices. The sides' status may be null.

template <typename T>
bool suits_registers(int n, int64_t columns, int64_t problems) {
  return n >= limit_for<T>(limits::kLeastGridOrder) && n <= limit_for<T>(limits::kGridOrder) &&
         columns < kChainColumns && problems == 1;
}

template <typename T>
void posv_in_registers(simt::Stream stream, Stack<const T> a, Triangle triangle, Checks checks,
                       Sides<T> sides);

template <typename T>
void factor_in_registers(simt::Stream stream, Stack<const T> a, CholeskyForm form,
                         SquareFactors<T> factors, Checks checks = Checks::kNone);

// on_chip.cu

template <typename T>
void posv_on_chip(simt::Stream stream, Stack<const T> a, Triangle triangle, Checks checks,
                  Sides<T> sides);

template <typename T>
void factor_on_chip(simt::Stream stream, Stack<const T> a, Triangle triangle,
                    SquareFactors<T> factors);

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

// driver.cc

// For sizes that suit the registers or fit on the chip.
template <typename T>
void posv_in_one_launch(simt::Stream stream, Stack<const T> a, Triangle triangle, Checks checks,
                        Sides<T> sides);

// Without a solve to spare, many matrices of the largest orders are sooner factored by tiles.
template <typename T>
bool factors_in_registers(int n, int64_t batch) {
  const bool is_few = batch <= simt::current_device().multiprocessors;
  return suits_registers<T>(n, 0, 1) && (n <= 224 || is_few);
}

// For any size.
template <typename T>
void factor_cholesky(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                     Triangle triangle, SquareFactors<T> factors);

}  // namespace jaxsolve
