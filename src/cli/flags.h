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
  /// "FILE" marks a file that is read. With " ..." more words may follow, and are joined by spaces.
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

/// The help for what follows the model in `suri quantize`.
constexpr const char* kQuantizeWords =
    "[OUTPUT] TYPE [THREADS]. The type is F32, F16, BF16, Q8_0, Q6_K, Q5_K_M, Q5_K_S, Q5_1, Q5_0, "
    "Q4_K_M, Q4_K_S, Q4_1, Q4_0, IQ4_NL, IQ4_XS, Q3_K_L, Q3_K_M, Q3_K_S, Q2_K, Q2_K_S or COPY";

/// The flags of each group write into `arguments`.
FlagGroup source_flags(Arguments& arguments);
FlagGroup input_flags(Arguments& arguments);
FlagGroup chat_flags(Arguments& arguments);
FlagGroup full_context_flags(Arguments& arguments);
FlagGroup log_flags(Arguments& arguments);
FlagGroup host_flags(Arguments& arguments);
FlagGroup template_flags(Arguments& arguments);
FlagGroup grammar_flags(Arguments& arguments);
FlagGroup serve_flags(Arguments& arguments);
FlagGroup ps_flags(Arguments& arguments);
FlagGroup embed_flags(Arguments& arguments);
FlagGroup convert_flags(Arguments& arguments);
FlagGroup quantize_flags(Arguments& arguments);
FlagGroup imatrix_flags(Arguments& arguments);
FlagGroup tokenize_flags(Arguments& arguments);
FlagGroup perplexity_flags(Arguments& arguments);
FlagGroup bench_flags(Arguments& arguments);

}  // namespace suri::cli
