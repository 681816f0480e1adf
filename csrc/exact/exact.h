// Exact integer linear algebra. Arrays are row-major, on the device, and not empty. A prime lies
// between 2^30 and 2^31.
#pragma once

#include <cstdint>
#include <functional>

#include "device/simt.h"
#include "device/workspace.h"

namespace jaxsolve {

// Each entry is `width` bytes of two's complement, the least significant first.
struct IntegerMatrix {
  const uint8_t* bytes;
  int64_t rows, columns, width;
};

// The pivot columns are the first independent ones modulo the prime.
struct ModularInverse {
  uint32_t* inverse;        // columns x rows: that of the pivots' submatrix, and zero elsewhere
  int32_t* pivot_rows;      // for each column, or -1
  uint32_t* pivot_product;  // the submatrix's determinant, but for the sign of `pivot_rows`
};

void invert_modulo(simt::Stream stream, const Workspace& workspace, const uint32_t* prime,
                   IntegerMatrix a, ModularInverse result);

// Dixon's iteration: digit = inverse * residual mod prime, then residual = (residual - a * digit)
// / prime. The residual is the sum of its planes times powers of 256, and is never normalised.
struct Lifting {
  IntegerMatrix a;  // n x n, where 16 divides n
  const uint32_t* inverse;
  const int32_t* residual;  // planes x n x sides, with planes >= a.width
  int32_t* next_residual;
  uint32_t* digits;  // steps x n x sides
  int64_t planes, sides, steps;
};

void lift(simt::Stream stream, const Workspace& workspace, const uint32_t* prime,
          const Lifting& lifting);

// `count` products of a rows x depth matrix and the transpose of a columns x depth matrix.
struct ByteProducts {
  const int8_t *left, *right;
  int32_t* products;
  int64_t count, rows, columns, depth;
};

struct IntegerProduct {
  IntegerMatrix a, b;
  uint32_t* result;  // a.rows x b.columns x words: a * b modulo 2^(32 words)
  int64_t words;
};

// Works on tiles of the result whose workspace is at most `tile_bytes`, or on single entries.
void crt_product(simt::Stream stream, const Workspace& workspace, const IntegerProduct& product,
                 const std::function<void(const ByteProducts&)>& multiply, int64_t tile_bytes);

}  // namespace jaxsolve
