// One analysed pattern in cuDSS, with the factors of one set of values at a time.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "device/status.h"
#include "sparse/sparse.h"
#include "vendor/cudss_memory.h"

namespace jaxsolve {

// jaxsolve/sparse/_methods.py holds the same numbers.
enum class SparseMethod : int32_t { kStaticLu = 0, kPivotedLu = 1, kCholesky = 2 };

// Square, with its whole diagonal stored. For Cholesky, the lower triangle alone.
struct SquareSparse {
  Pattern pattern;
  const void* values;
  cudaDataType type;
  size_t value_size;
  SparseMethod method;

  size_t bytes() const { return pattern.entries * value_size; }
};

// What most of an analysis goes into. It is empty if cuDSS does not give it out.
struct Ordering {
  std::vector<int32_t> permutation, tree;
};

class CudssFactor {
 public:
  // Analyses the pattern, with `known` as its ordering unless that is empty.
  CudssFactor(simt::Stream stream, const SquareSparse& a, Ordering known, bool deterministic);

  Status factor(simt::Stream stream, const void* values);
  // The vectors follow each other.
  void solve(simt::Stream stream, const void* b, void* x, int64_t sides);

  const void* values() const { return values_.get(); }
  const Ordering& ordering() const { return ordering_; }

 private:
  using Owned = std::unique_ptr<void, std::function<void(void*)>>;

  static Owned copy_of(simt::Stream stream, const void* source, size_t bytes);
  Owned vectors(const void* values, int64_t count) const;
  void execute(simt::Stream stream, cudss::Phase phase, const void* b, void* x, int64_t sides);
  int read(cudss::Datum datum) const;
  std::vector<int32_t> read_list(cudss::Datum datum) const;

  const cudss::Library& library_ = cudss::library();
  SquareSparse a_;
  Ordering ordering_;
  int64_t most_sides_;
  CudssMemory memory_;
  // Each factor has a handle of its own, since one must never see a second dtype.
  Owned offsets_, columns_, values_, handle_, config_, matrix_, data_;
};

}  // namespace jaxsolve
