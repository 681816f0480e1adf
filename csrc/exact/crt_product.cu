// The product of two matrices of integers of any width: one product of bytes for each of several
// primes below 256, recombined by the Chinese remainder theorem.
//
// Entries are cut into chunks, which become extra rows of `a` and extra columns of `b`. Each
// product of chunks is added to 64-bit sums, one for each word of the result, and carried last.
#include "device/flat_grid.h"
#include "exact/crt_basis.h"
#include "exact/exact.h"

namespace jaxsolve {
namespace {

constexpr int kChunkBytes = 4 * kChunkWords;

// The tensor cores' fastest routines want every dimension to be a multiple of 16.
constexpr int64_t padded(int64_t length) { return ceil_div(length, 16) * 16; }

// Some rows of `a` or columns of `b`. Strides count bytes.
struct Lines {
  const uint8_t* bytes;
  int64_t count, depth, width, line_stride, depth_stride;

  constexpr int64_t chunks() const { return ceil_div(width, kChunkBytes); }
  constexpr int64_t chunk_lines() const { return padded(count * chunks()); }
  // Only the top chunk is signed.
  int chunk_bits() const { return chunks() > 1 ? 8 * kChunkBytes : 8 * width - 1; }

  Lines part(int64_t first, int64_t most_lines, int64_t first_depth) const {
    Lines lines = *this;
    lines.bytes += first * line_stride + first_depth * depth_stride;
    lines.count = std::min(most_lines, count - first);
    lines.depth = std::min(kMaxCrtDepth, depth - first_depth);
    return lines;
  }
};

// Writes primes x chunks x lines x depth residues, with padding.
__global__ void residues_kernel(Lines lines, ResidueTable table, int8_t* residues) {
  const int64_t depth = padded(lines.depth), places = lines.chunk_lines() * depth;
  const int64_t place = thread_in_grid();
  if (place >= places) return;
  const int64_t k = place % depth, line = place / depth % lines.count;
  const int64_t first_byte = place / depth / lines.count * kChunkBytes;

  uint32_t half_words[2 * kChunkWords] = {};
  bool negative = false;
  if (k < lines.depth && first_byte < lines.width) {
    const uint8_t* chunk =
        lines.bytes + line * lines.line_stride + k * lines.depth_stride + first_byte;
    const int64_t bytes_left = lines.width - first_byte;
    negative = bytes_left <= kChunkBytes && chunk[bytes_left - 1] >= 128;
#pragma unroll
    for (int i = 0; i < kChunkBytes; ++i) {
      half_words[i / 2] |= (i < bytes_left ? chunk[i] : negative ? 255 : 0) << i % 2 * 8;
    }
  }
  for (int p = 0; p < table.count; ++p) {
    const auto& row = table.rows[p];
    uint32_t sum = negative ? row.sign_weight : 0;
#pragma unroll
    for (int i = 0; i < 2 * kChunkWords; ++i) sum += half_words[i] * row.half_word_weights[i];
    const uint32_t half = row.prime.value / 2;
    residues[p * places + place] = int(row.prime.reduce(sum + half)) - int(half);
  }
}

// A thread takes the product of one chunk of a row and one chunk of a column.
__global__ void recombine_kernel(Lines rows, Lines columns, RecombinationTable table,
                                 const int32_t* products, int64_t words, int64_t* sums) {
  const int64_t place = thread_in_grid(), places = rows.chunk_lines() * columns.chunk_lines();
  const int64_t row = place / columns.chunk_lines(), column = place % columns.chunk_lines();
  const int64_t row_chunk = row / rows.count, column_chunk = column / columns.count;
  const int64_t first_word = (row_chunk + column_chunk) * kChunkWords;
  if (row_chunk >= rows.chunks() || column_chunk >= columns.chunks() || first_word >= words) return;

  uint64_t total[kMaxCrtWords] = {};
  float multiples = 0.5f;
  for (int p = 0; p < table.count; ++p) {
    const auto& entry = table.rows[p];
    const uint32_t residue = entry.prime.reduce(products[p * places + place] + entry.bias);
    const uint32_t weight = entry.prime.reduce(residue * entry.cofactor_inverse);
    multiples += weight * entry.fraction;
#pragma unroll
    for (int w = 0; w < kMaxCrtWords; ++w) total[w] += uint64_t{weight} * entry.cofactor[w];
  }

  // The value is below a quarter of the primes' product, so single precision finds the multiple.
  const int64_t multiple = int(multiples), entries = rows.count * columns.count;
  int64_t* sum = sums + row % rows.count * columns.count + column % columns.count;
  int64_t carry = 0;
#pragma unroll
  for (int w = 0; w < kMaxCrtWords; ++w) {
    if (w >= table.words || first_word + w >= words) break;
    carry += int64_t(total[w]) - multiple * table.product[w];
    simt::atomic_add(sum + (first_word + w) * entries,
                     w == table.words - 1 ? carry : uint32_t(carry));
    carry >>= 32;
  }
}

__global__ void carry_kernel(const int64_t* __restrict__ sums, int64_t rows, int64_t columns,
                             int64_t words, uint32_t* __restrict__ result, int64_t row_stride) {
  const int64_t entry = thread_in_grid(), entries = rows * columns;
  if (entry >= entries) return;
  result += entry / columns * row_stride + entry % columns * words;
  int64_t carry = 0;
#pragma unroll 16
  for (int64_t w = 0; w < words; ++w) {
    carry += sums[w * entries + entry];
    result[w] = uint32_t(carry);
    carry >>= 32;
  }
}

struct Tile {
  Lines rows, columns;
  int64_t primes, words;

  int64_t residues(const Lines& lines) const {
    return primes * lines.chunk_lines() * padded(lines.depth);
  }
  int64_t products() const { return primes * rows.chunk_lines() * columns.chunk_lines(); }
  int64_t sums() const { return words * rows.count * columns.count; }

  void shrink_to(int64_t bytes) {
    while (rows.count * columns.count > 1 &&
           residues(rows) + residues(columns) + 4 * products() + 8 * sums() > bytes) {
      const bool cut_rows =
          columns.count == 1 || (rows.count > 1 && rows.chunk_lines() >= columns.chunk_lines());
      int64_t& count = cut_rows ? rows.count : columns.count;
      count = ceil_div(count, 2);
    }
  }
};

}  // namespace

void crt_product(simt::Stream stream, const Workspace& workspace, const IntegerProduct& product,
                 const std::function<void(const ByteProducts&)>& multiply, int64_t tile_bytes) {
  const auto& [a, b, result, words] = product;
  const Lines all_rows = {a.bytes, a.rows, a.columns, a.width, a.columns * a.width, a.width};
  const Lines all_columns = {b.bytes, b.columns, b.rows, b.width, b.width, b.columns * b.width};
  const CrtBasis basis(all_rows.chunk_bits() + all_columns.chunk_bits() +
                       std::log2(std::min(a.columns, kMaxCrtDepth)) + 2);
  Tile largest = {all_rows.part(0, a.rows, 0), all_columns.part(0, b.columns, 0),
                  basis.residues.count, words};
  largest.shrink_to(tile_bytes);
  int8_t* left = workspace.take<int8_t>(largest.residues(largest.rows));
  int8_t* right = workspace.take<int8_t>(largest.residues(largest.columns));
  int32_t* products = workspace.take<int32_t>(largest.products());
  int64_t* sums = workspace.take<int64_t>(largest.sums());

  const auto add_to_sums = [&](const Lines& rows, const Lines& columns) {
    const int64_t depth = padded(rows.depth), m = rows.chunk_lines(), n = columns.chunk_lines();
    launch_threads(residues_kernel, m * depth, stream, rows, basis.residues, left);
    launch_threads(residues_kernel, n * depth, stream, columns, basis.residues, right);
    multiply({left, right, products, basis.residues.count, m, n, depth});
    launch_threads(recombine_kernel, m * n, stream, rows, columns, basis.recombination, products,
                   product.words, sums);
  };
  for (int64_t i = 0; i < a.rows; i += largest.rows.count) {
    for (int64_t j = 0; j < b.columns; j += largest.columns.count) {
      const int64_t m = std::min(largest.rows.count, a.rows - i);
      const int64_t n = std::min(largest.columns.count, b.columns - j);
      simt::fill_bytes(stream, sums, 0, words * m * n * sizeof(int64_t));
      for (int64_t k = 0; k < a.columns; k += kMaxCrtDepth) {
        add_to_sums(all_rows.part(i, m, k), all_columns.part(j, n, k));
      }
      launch_threads(carry_kernel, m * n, stream, sums, m, n, words,
                     result + (i * b.columns + j) * words, b.columns * words);
    }
  }
}

}  // namespace jaxsolve
