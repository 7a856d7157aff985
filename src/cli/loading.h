#pragma once

#include <string>

#include "suri/model.h"

namespace suri::cli {

/// "llama, 135 M parameters, Q8_0, 138.10 MiB".
std::string describe(const ModelInfo& info);

/// "24 layers, 3.50 GiB of 7.20 GiB free".
std::string describe(const DevicePlan& device);

/// "style.gguf, scale 0.5".
std::string describe(const Adapter& adapter);

/// "0.8", for a sampler's setting.
std::string describe(const SettingValue& number);

/// Loads a model, and says on standard error what was loaded and how.
Model load_model(const std::string& source, const LoadOptions& options);

/// Throws if `model` is an encoder, or would refuse every request that has the grammar or schema of
/// `defaults`.
void require_generation(Model& model, const Request& defaults = {});

/// Throws if the request that `summary` describes ended in an error.
void check_finished(const Summary& summary);

}  // namespace suri::cli
