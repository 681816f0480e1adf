// The dense targets, for XLA's CPU back end.
#include "ffi/targets.h"

extern "C" void for_each_target(void (*visit)(const char* name, void* handler)) {
  using namespace jaxsolve;
  for (const auto& group : {triangular_targets(), systems_targets(), cholesky_targets(),
                            lu_targets(), qr_targets(), eigh_targets(), svd_targets()}) {
    for (const auto& [name, handler] : group) visit(name.c_str(), handler);
  }
}
