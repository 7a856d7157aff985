#pragma once

#include <functional>

#include "suri/error.h"

#pragma GCC visibility push(default)
namespace suri {

/// What a call throws when a `CancelScope` has stopped it.
class Cancelled : public Error {
 public:
  Cancelled() : Error("the work was cancelled") {}
};

/// Lets slow calls on this thread be stopped for as long as it lives: rendering a template,
/// tokenizing, compiling a grammar, waiting for the hub, converting and loading. Scopes nest, and
/// any of them can stop a call.
class CancelScope {
 public:
  /// `is_cancelled` is asked often, on this thread, so it should only read a flag.
  explicit CancelScope(std::function<bool()> is_cancelled);
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  ~CancelScope();

  /// Whether a scope of this thread wants its work stopped.
  static bool requested();
  /// Throws `Cancelled` if one does.
  static void check();

 private:
  std::function<bool()> is_cancelled_;
  const CancelScope* outer_;
};

}  // namespace suri
#pragma GCC visibility pop
