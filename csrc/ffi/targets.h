// The custom-call targets, by name. Each address is that of an XLA FFI handler.
#pragma once

#include <map>
#include <string>

namespace jaxsolve {

using Targets = std::map<std::string, void*>;

Targets blocked_targets();
Targets eigh_targets();
Targets exact_targets();
Targets fused_targets();
Targets sparse_targets();

}  // namespace jaxsolve
