// The custom-call targets, by name. Each address is that of an XLA FFI handler. One that only
// launches kernels has the trait that lets XLA record it in a command buffer.
#pragma once

#include <map>
#include <string>

namespace jaxsolve {

using Targets = std::map<std::string, void*>;

Targets triangular_targets();
Targets systems_targets();
Targets cholesky_targets();
Targets lu_targets();
Targets qr_targets();
Targets eigh_targets();
Targets svd_targets();
Targets exact_targets();
Targets sparse_targets();

}  // namespace jaxsolve
