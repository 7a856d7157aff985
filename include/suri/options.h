#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "suri/log.h"

namespace suri {

struct LoadOptions {
  /// "auto", "cpu" (also "none"), "cpu:portable" or "reference".
  std::string device = "auto";
  /// Zero is the number of physical cores that this process may use.
  int threads = 0;
  /// The most tokens in one sequence. Zero is the model's own limit, reduced to what fits.
  int context = 0;
  /// Tokens of KV cache that all sequences share, when that should be more than the default.
  int cache_tokens = 0;
  /// The most requests that run together; the others wait. Zero or less is the default.
  int parallel = 0;
  /// A hint for the most tokens in one step. No value fails or changes a result.
  int batch_tokens = 0;
  /// How the KV cache holds keys and values: "f16", or "q8_0" in about half the memory.
  std::string cache_type_k = "f16";
  std::string cache_type_v = "f16";
  /// False copies every weight into memory, so that none is read from the file later.
  bool mmap = true;
  /// Ask the system to keep the weights in memory.
  bool mlock = false;
  /// Time each operation, for `Model::take_profile`.
  bool profile = false;
  /// Metadata to replace, each "KEY=TYPE:VALUE" with the type int, float, bool or str.
  std::vector<std::string> overrides;
  /// Empty or zero keeps the model's value, in these four. The scaling is "none", "linear" or
  /// "yarn".
  std::string rope_scaling;
  int yarn_original_context = 0;
  float rope_freq_base = 0;
  float rope_freq_scale = 0;
  /// Jinja source to use in place of the model's chat templates.
  std::string chat_template;
  /// Follows downloading, converting and loading.
  Progress progress;
};

/// What a loaded model takes, worked out before any of it is taken.
struct MemoryPlan {
  std::string device;
  int threads = 0;
  int context = 0;
  int cache_tokens = 0;
  int parallel = 0;
  int batch_tokens = 0;
  /// Repacked copies included.
  uint64_t weight_bytes = 0;
  uint64_t workspace_bytes = 0;
  /// The KV cache when it is full. Its pages are committed as they are used.
  uint64_t cache_bytes = 0;
  uint64_t free_bytes = 0;
};

/// The work of one kind of operation, summed over layers and steps.
struct OperationProfile {
  std::string name;
  uint64_t calls = 0;
  double seconds = 0;
  /// Weights, KV and activations that the operation has to read or write.
  double bytes = 0;
  double multiply_adds = 0;
};

/// How far a device's result for one operation is from the reference's, given the same inputs.
struct OperationCheck {
  /// -1 outside the layers.
  int layer = -1;
  /// Such as "ffn_down" and "Linear".
  std::string name;
  std::string kind;
  /// The length of the difference over the length of the result, less any residual.
  double error = 0;
  double tolerance = 0;

  bool diverges() const { return !(error <= tolerance); }
};

}  // namespace suri
