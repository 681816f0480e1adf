// What the kernels behind product.h share.
#pragma once

#include "device/corner.h"
#include "device/product.h"
#include "device/strip_product.h"

namespace jaxsolve {

template <ProductForm kForm>
inline constexpr bool kLeftByRows = kForm != ProductForm::kSubtractTransposed;
template <ProductForm kForm>
inline constexpr bool kRightByRows = kForm == ProductForm::kRightTransposed;

// The *lines* of a product are the rows of its left factor and the columns of its right one.
template <typename T>
struct Products {
  Stack<const T> left, right;
  Stack<T> result;
  int depth;

  template <ProductForm kForm>
  JAXSOLVE_INLINE Corner<const T> left_lines(int64_t member, int first) const {
    return lines_of(left, member, kLeftByRows<kForm>, result.rows, first);
  }

  template <ProductForm kForm>
  JAXSOLVE_INLINE Corner<const T> right_lines(int64_t member, int first) const {
    return lines_of(right, member, kRightByRows<kForm>, result.columns, first);
  }

 private:
  JAXSOLVE_INLINE Corner<const T> lines_of(const Stack<const T>& factor, int64_t member,
                                           bool by_rows, int count, int first) const {
    const T* data = factor.row(member, 0);
    return by_rows ? Corner<const T>{data, factor.pitch, count, depth}.from(first, 0)
                   : Corner<const T>{data, factor.pitch, depth, count}.from(0, first);
  }
};

// warpgroup_product.cu. Does nothing and returns false where the GPU or the shapes do not suit it.
template <ProductForm kForm>
bool try_warpgroup_product(simt::Stream stream, const Products<float>& job);

}  // namespace jaxsolve
