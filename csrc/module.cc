// jaxsolve._cuda: the table of custom-call targets, and what this binary was built with.
#include <cuda_runtime_api.h>
#include <cusolver_common.h>
#include <nanobind/nanobind.h>

#include "ffi/targets.h"
#include "vendor/context.h"

namespace nb = nanobind;

namespace {

nb::dict targets() {
  nb::dict table;
  for (const auto& group : {jaxsolve::eigh_targets(), jaxsolve::exact_targets(),
                            jaxsolve::fused_targets(), jaxsolve::blocked_targets()}) {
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

}  // namespace

NB_MODULE(_cuda, module) {
  module.def("targets", targets);
  module.def("cusolver_version", cusolver_version);
  module.attr("cuda_version") = nb::make_tuple(CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  module.attr("architectures") = JAXSOLVE_ARCHITECTURES;
}
