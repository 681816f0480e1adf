// Batched products of matrices whose entries are below 8 in magnitude, such as orthogonal ones.
//
// Sums are taken in pieces of 32 terms or fewer. In one long sum the rounding errors of equal terms
// add up, which on a nearly constant matrix takes the eigenvectors past their error bound.
#pragma once

#include <cstdint>

#include "device/simt.h"

namespace jaxsolve {

template <typename T>
struct StridedMatrices {
  T* data;
  int row_stride;
  int64_t stride;
};

// Row-major. The sizes are those after any transposition.
template <typename T>
struct Products {
  StridedMatrices<const T> left, right;
  StridedMatrices<T> result;
  int64_t count;
  int rows, columns, depth;
};

enum class ProductForm {
  kPlain,               // result = left * right
  kRightTransposed,     // result = left * right^T
  kSubtractTransposed,  // result -= left^T * right
};

template <ProductForm kForm, typename T>
void multiply(simt::Stream stream, const Products<T>& products);

}  // namespace jaxsolve
