#include "sparse/cudss_factor.h"

#include <algorithm>

namespace jaxsolve {
namespace {

// Keeps the indices within one solve far below what 32 bits can hold.
constexpr int64_t kMostEntriesPerSolve = int64_t{1} << 26;

template <typename Create>
cudss::Object created(const char* what, Create create) {
  cudss::Object object = nullptr;
  cudss::check(create(&object), what);
  return object;
}

cudss::Object new_handle() {
  require_room_for_handle();
  return created("cudssCreate", cudss::library().create);
}

// cuDSS replaces smaller pivots and counts them. With this limit, it counts the zeros.
double smallest_normal(cudaDataType type) {
  const bool is_single = type == CUDA_R_32F || type == CUDA_C_32F;
  return is_single ? Limits<float>::min() : Limits<double>::min();
}

}  // namespace

CudssFactor::Owned CudssFactor::copy_of(simt::Stream stream, const void* source, size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), "cudaMalloc");
  Owned owned(memory, cudaFree);
  check(cudaMemcpyAsync(memory, source, bytes, cudaMemcpyDeviceToDevice, stream), "cudaMemcpy");
  return owned;
}

CudssFactor::CudssFactor(simt::Stream stream, const SquareSparse& a, Ordering known,
                         bool deterministic)
    : a_(a),
      ordering_(std::move(known)),
      // The deterministic mode takes one at a time.
      most_sides_(deterministic ? 1 : std::max<int64_t>(1, kMostEntriesPerSolve / a.pattern.rows)),
      offsets_(copy_of(stream, a.pattern.offsets, (a.pattern.rows + 1) * sizeof(int32_t))),
      columns_(copy_of(stream, a.pattern.columns, a.pattern.entries * sizeof(int32_t))),
      values_(copy_of(stream, a.values, a.bytes())),
      handle_(new_handle(), library_.destroy),
      config_(created("cudssConfigCreate", library_.create_config), library_.destroy_config) {
  memory_.serve(handle_.get());
  const auto set = [&](cudss::Setting setting, auto value) {
    cudss::check(library_.set_config(config_.get(), setting, &value, sizeof value),
                 "cudssConfigSet");
  };
  const bool is_pivoted = a.method == SparseMethod::kPivotedLu;
  const bool is_cholesky = a.method == SparseMethod::kCholesky;
  set(cudss::kSmallestPivot, smallest_normal(a.type));
  if (is_pivoted) set(cudss::kOrderingMethod, cudss::kOrderingWithRowExchanges);
  if (deterministic && !is_pivoted) set(cudss::kDeterministic, 1);

  const auto create_matrix = [&](cudss::Object* matrix) {
    return library_.create_sparse(matrix, a.pattern.rows, a.pattern.rows, a.pattern.entries,
                                  offsets_.get(), nullptr, columns_.get(), values_.get(),
                                  CUDA_R_32I, a.type,
                                  is_cholesky ? cudss::kPositiveDefinite : cudss::kGeneral,
                                  is_cholesky ? cudss::kLower : cudss::kWhole, cudss::kZeroBased);
  };
  matrix_ = Owned(created("cudssMatrixCreateCsr", create_matrix), library_.destroy_matrix);
  const auto create_data = [&](cudss::Object* data) {
    return library_.create_data(handle_.get(), data);
  };
  data_ = Owned(created("cudssDataCreate", create_data),
                [this](void* data) { library_.destroy_data(handle_.get(), data); });

  const auto give = [&](cudss::Datum datum, const std::vector<int32_t>& list) {
    cudss::check(library_.set_data(handle_.get(), data_.get(), datum, list.data(),
                                   list.size() * sizeof(int32_t)),
                 "cudssDataSet");
  };
  const bool is_known = !ordering_.permutation.empty() && !ordering_.tree.empty();
  if (is_known) {
    give(cudss::kGivenPermutation, ordering_.permutation);
    give(cudss::kGivenTree, ordering_.tree);
  }
  memory_.guard_analysis([&] { execute(stream, cudss::kAnalyse, nullptr, nullptr, 1); });
  if (!is_known && !is_pivoted)
    ordering_ = {read_list(cudss::kPermutation), read_list(cudss::kTree)};
}

Status CudssFactor::factor(simt::Stream stream, const void* values) {
  check(cudaMemcpyAsync(values_.get(), values, a_.bytes(), cudaMemcpyDeviceToDevice, stream),
        "cudaMemcpy");
  execute(stream, cudss::kFactor, nullptr, nullptr, 1);
  const bool has_failed = read(cudss::kInfo) != 0;
  const bool has_zero_pivot = read(cudss::kReplacedPivots) != 0;
  if (has_failed) {
    // Left set, it would make every later factorisation return wrong factors.
    const int none = 0;
    cudss::check(library_.set_data(handle_.get(), data_.get(), cudss::kInfo, &none, sizeof none),
                 "cudssDataSet");
  }
  if (!has_failed && !has_zero_pivot) return kOk;
  if (a_.method == SparseMethod::kCholesky) return kNotPositiveDefinite;
  return has_failed ? kNotConverged : kSingular;
}

void CudssFactor::solve(simt::Stream stream, const void* b, void* x, int64_t sides) {
  for (int64_t first = 0; first < sides; first += most_sides_) {
    const size_t skipped = first * a_.pattern.rows * a_.value_size;
    execute(stream, cudss::kSolve, static_cast<const char*>(b) + skipped,
            static_cast<char*>(x) + skipped, std::min(most_sides_, sides - first));
  }
}

CudssFactor::Owned CudssFactor::vectors(const void* values, int64_t count) const {
  const auto create = [&](cudss::Object* matrix) {
    const int64_t n = a_.pattern.rows;
    return library_.create_dense(matrix, n, count, n, values, a_.type, cudss::kColumnMajor);
  };
  return Owned(created("cudssMatrixCreateDn", create), library_.destroy_matrix);
}

void CudssFactor::execute(simt::Stream stream, cudss::Phase phase, const void* b, void* x,
                          int64_t sides) {
  cudss::check(library_.set_stream(handle_.get(), stream), "cudssSetStream");
  cudss::check(library_.execute(handle_.get(), phase, config_.get(), data_.get(), matrix_.get(),
                                vectors(x, sides).get(), vectors(b, sides).get()),
               phase == cudss::kAnalyse  ? "the sparse analysis"
               : phase == cudss::kFactor ? "the sparse factorisation"
                                         : "the sparse solve");
}

int CudssFactor::read(cudss::Datum datum) const {
  int value = 0;
  size_t written = 0;
  cudss::check(library_.get_data(handle_.get(), data_.get(), datum, &value, sizeof value, &written),
               "cudssDataGet");
  return value;
}

std::vector<int32_t> CudssFactor::read_list(cudss::Datum datum) const {
  size_t bytes = 0;
  if (library_.get_data(handle_.get(), data_.get(), datum, nullptr, 0, &bytes) != 0) return {};
  std::vector<int32_t> list(bytes / sizeof(int32_t));
  if (library_.get_data(handle_.get(), data_.get(), datum, list.data(), bytes, &bytes) != 0) {
    return {};
  }
  return list;
}

}  // namespace jaxsolve
