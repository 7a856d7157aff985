#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/arguments.h"

namespace suri::cli {

/// Takes a flag's value. For a bad one it throws a `UsageError` that says what was expected.
using Setter = std::function<void(const std::string& value)>;

struct Flag {
  /// Every spelling, separated by spaces.
  std::string_view names;
  /// What the help calls the value. It is empty for a switch, and in brackets if it is optional.
  /// "FILE" marks a file that is read.
  std::string_view value;
  /// Empty for a flag that the help leaves out.
  std::string_view help;
  Setter set;
  /// What it gives, such as "grammar", if a second one would silently replace the first.
  const char* only_one = nullptr;
};

struct FlagGroup {
  const char* title;
  std::vector<Flag> flags;
};

/// The flags of each group write into `arguments`.
FlagGroup source_flags(Arguments& arguments);
FlagGroup input_flags(Arguments& arguments);
FlagGroup chat_flags(Arguments& arguments);
FlagGroup template_flags(Arguments& arguments);
FlagGroup grammar_flags(Arguments& arguments);
FlagGroup serve_flags(Arguments& arguments);
FlagGroup embed_flags(Arguments& arguments);
FlagGroup convert_flags(Arguments& arguments);
FlagGroup tokenize_flags(Arguments& arguments);
FlagGroup perplexity_flags(Arguments& arguments);
FlagGroup bench_flags(Arguments& arguments);
/// llama.cpp's flags that have nothing to do here, and could not change an answer.
FlagGroup ignored_flags(Arguments& arguments);

}  // namespace suri::cli
