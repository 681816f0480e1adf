// Runs one exact routine on the host, from raw arrays on standard input to standard output.
//
//   exact invert REVERSE M N WIDTH
//       prime, a -> inverse, pivot rows, product
//   exact lift REVERSE N WIDTH PLANES SIDES STEPS
//       prime, a, inverse, residual -> digits, residual
//   exact product REVERSE M K N WIDTH WIDTH WORDS TILE
//       a, b -> product
#include <list>
#include <string>

#include "arrays.h"
#include "exact/exact.h"

namespace jaxsolve {
namespace {

using Sizes = std::vector<int64_t>;

void run_invert(const Workspace& workspace, const Sizes& sizes) {
  const int64_t m = sizes.at(0), n = sizes.at(1), width = sizes.at(2);
  const auto prime = receive<uint32_t>(1);
  const auto a = receive<uint8_t>(m * n * width);
  auto inverse = allocate<uint32_t>(m * n), pivot_product = allocate<uint32_t>(1);
  auto pivot_rows = allocate<int32_t>(n);
  invert_modulo(nullptr, workspace, prime.data(), {a.data(), m, n, width},
                {inverse.data(), pivot_rows.data(), pivot_product.data()});
  send(inverse);
  send(pivot_rows);
  send(pivot_product);
}

void run_lift(const Workspace& workspace, const Sizes& sizes) {
  const int64_t n = sizes.at(0), width = sizes.at(1), planes = sizes.at(2), sides = sizes.at(3);
  const int64_t steps = sizes.at(4);
  const auto prime = receive<uint32_t>(1);
  const auto a = receive<uint8_t>(n * n * width);
  const auto inverse = receive<uint32_t>(n * n);
  const auto residual = receive<int32_t>(planes * n * sides);
  auto digits = allocate<uint32_t>(steps * n * sides);
  auto next_residual = allocate<int32_t>(residual.size());
  lift(nullptr, workspace, prime.data(),
       {{a.data(), n, n, width},
        inverse.data(),
        residual.data(),
        next_residual.data(),
        digits.data(),
        planes,
        sides,
        steps});
  send(digits);
  send(next_residual);
}

// Stands in for cuBLAS.
void multiply_plainly(const ByteProducts& batch) {
  for (int64_t row = 0; row < batch.count * batch.rows; ++row) {
    for (int64_t column = 0; column < batch.columns; ++column) {
      const int8_t* left = batch.left + row * batch.depth;
      const int8_t* right = batch.right + (row / batch.rows * batch.columns + column) * batch.depth;
      int32_t sum = 0;
      for (int64_t k = 0; k < batch.depth; ++k) sum += left[k] * right[k];
      batch.products[row * batch.columns + column] = sum;
    }
  }
}

void run_product(const Workspace& workspace, const Sizes& sizes) {
  const int64_t m = sizes.at(0), k = sizes.at(1), n = sizes.at(2), words = sizes.at(5);
  const auto a = receive<uint8_t>(m * k * sizes.at(3)), b = receive<uint8_t>(k * n * sizes.at(4));
  auto result = allocate<uint32_t>(m * n * words);
  crt_product(nullptr, workspace,
              {{a.data(), m, k, sizes.at(3)}, {b.data(), k, n, sizes.at(4)}, result.data(), words},
              multiply_plainly, sizes.at(6));
  send(result);
}

}  // namespace
}  // namespace jaxsolve

int main(int argc, char** argv) {
  using namespace jaxsolve;
  const std::vector<std::string> words(argv + 1, argv + argc);
  simt::host::reverse_thread_order(std::stoi(words.at(1)));
  Sizes sizes;
  for (size_t i = 2; i < words.size(); ++i) sizes.push_back(std::stoll(words[i]));
  std::list<std::vector<char>> blocks;
  const Workspace workspace(
      [&](size_t bytes) { return blocks.emplace_back(allocate<char>(bytes)).data(); });
  if (words[0] == "invert") run_invert(workspace, sizes);
  if (words[0] == "lift") run_lift(workspace, sizes);
  if (words[0] == "product") run_product(workspace, sizes);
}
