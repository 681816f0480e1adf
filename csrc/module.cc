// jaxsolve._cuda: the custom-call targets, the controls of cuDSS, and what this binary was built
// with.
#include <cuda_runtime_api.h>
#include <cusolver_common.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "ffi/targets.h"
#include "sparse/factor_cache.h"
#include "vendor/context.h"
#include "vendor/cudss_library.h"

namespace nb = nanobind;

namespace {

nb::dict targets() {
  nb::dict table;
  for (const auto& group :
       {jaxsolve::triangular_targets(), jaxsolve::systems_targets(), jaxsolve::cholesky_targets(),
        jaxsolve::lu_targets(), jaxsolve::qr_targets(), jaxsolve::eigh_targets(),
        jaxsolve::svd_targets(), jaxsolve::exact_targets(), jaxsolve::sparse_targets()}) {
    for (const auto& [name, handler] : group) table[name.c_str()] = nb::capsule(handler);
  }
  return table;
}

nb::tuple cusolver_version() {
  const auto part = [](libraryPropertyType property) {
    int value;
    jaxsolve::check(cusolverGetProperty(property, &value), "cusolverGetProperty");
    return value;
  };
  return nb::make_tuple(part(MAJOR_VERSION), part(MINOR_VERSION), part(PATCH_LEVEL));
}

std::tuple<int64_t, int64_t, int64_t> factor_cache_counts() {
  const jaxsolve::CacheCounts counts = jaxsolve::factor_cache_counts();
  return {counts.factors, counts.analyses, counts.factorizations};
}

}  // namespace

NB_MODULE(_cuda, module) {
  module.def("targets", targets);
  module.def("cusolver_version", cusolver_version);
  module.def("load_cudss", jaxsolve::cudss::load);
  // These wait for solves in progress, whose streams may be waiting for a Python callback.
  using WithoutLock = nb::call_guard<nb::gil_scoped_release>;
  module.def("factor_cache_counts", factor_cache_counts, WithoutLock());
  module.def("reset_factor_caches", jaxsolve::reset_factor_caches, WithoutLock());
  module.attr("cuda_version") = nb::make_tuple(CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  module.attr("architectures") = JAXSOLVE_ARCHITECTURES;
}
