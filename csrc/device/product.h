// Batched products of matrices whose entries are below 8 in magnitude, such as orthogonal ones.
//
// Sums are taken in pieces of 32 terms or fewer. In one long sum the rounding errors of equal terms
// add up, which on a nearly constant matrix takes the eigenvectors past their error bound.
#pragma once

#include "device/simt.h"
#include "device/stack.h"

namespace jaxsolve {

// jaxsolve/dense/eigh/_subspaces.py holds the same values.
enum class ProductForm : int32_t {
  kPlain,               // result = left * right
  kRightTransposed,     // result = left * right^T
  kSubtractTransposed,  // result -= left^T * right
};

template <ProductForm kForm, typename T>
void multiply_bounded(simt::Stream stream, Stack<const T> left, Stack<const T> right,
                      Stack<T> result);

}  // namespace jaxsolve
