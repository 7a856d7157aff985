#include "suri/cancel.h"

#include <utility>

namespace suri {
namespace {

thread_local const CancelScope* innermost_scope = nullptr;

}  // namespace

CancelScope::CancelScope(std::function<bool()> is_cancelled)
    : is_cancelled_(std::move(is_cancelled)), outer_(std::exchange(innermost_scope, this)) {}

CancelScope::~CancelScope() { innermost_scope = outer_; }

bool CancelScope::requested() {
  for (const CancelScope* scope = innermost_scope; scope != nullptr; scope = scope->outer_) {
    if (scope->is_cancelled_()) return true;
  }
  return false;
}

void CancelScope::check() {
  if (requested()) throw Cancelled();
}

}  // namespace suri
