#pragma once

// Finding the flag that a word or a variable means.

#include <string>
#include <string_view>
#include <vector>

namespace suri::cli {

/// The one of `known` that `typed` was most likely meant to be, or empty if none is near. Of
/// equally near ones it takes the first.
std::string nearest_flag(std::string_view typed, const std::vector<std::string>& known);

struct FlagVariable {
  std::string name;
  /// The flag's spelling.
  std::string flag;
  std::string value;
};

/// llama.cpp's variables for these flags, if they are set and not empty. Most are named as
/// LLAMA_ARG_CTX_SIZE is for --ctx-size.
std::vector<FlagVariable> llama_variables(const std::vector<std::string>& flags);

}  // namespace suri::cli
