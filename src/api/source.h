#pragma once

#include <string>

#include "base/error.h"
#include "formats/gguf.h"
#include "suri/cancel.h"
#include "suri/model.h"

namespace suri {

/// Finds, opens and overrides the GGUF file that a model argument stands for.
Gguf open_model(const std::string& source, const LoadOptions& options);
/// The same, with a warning for each key that may be mistyped. A command opens its file several
/// times, but loads it once.
Gguf open_model_to_load(const std::string& source, const LoadOptions& options);

/// Returns `work()`, putting the file's name before any error that it throws. It also throws if the
/// file is overwritten meanwhile.
template <class Work>
auto naming(const Gguf& file, const Work& work) {
  return read_unchanged(file, [&] {
    try {
      return work();
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      fail("{}: {}", file.path.string(), error.what());
    }
  });
}

}  // namespace suri
