// Factorisations and solves of any size: which kernels, in which order. No operand is empty.
#pragma once

#include "kernels/dense/dense.h"

namespace jaxsolve {

template <typename T>
void factor_cholesky(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                     Triangle triangle, CholeskyFactors<T> factors);

template <typename T>
void factor_lu(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
               LuFactors<T> factors, Real<T>* lengths);

// In place, for columns of about unit size and no more of them than rows.
template <typename T>
void factor_qr(simt::Stream stream, const Workspace& workspace, QrFactors<T> factors);

// x <- Q x or Q^H x
template <typename T>
void apply_q(simt::Stream stream, const Workspace& workspace, QrFactors<T> factors, bool adjoint,
             Stack<T> x);

// With factors that fit on the chip, or for few columns.
template <typename T>
void solve_factored(simt::Stream stream, LuFactors<T> factors, Form form, Sides<T> sides);

// x <- T^-1 x
template <typename T>
void substitute(simt::Stream stream, const Workspace& workspace, Triangular<T> triangular,
                Stack<T> x);

}  // namespace jaxsolve
