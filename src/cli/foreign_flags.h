#pragma once

// The flags of llama.cpp and KoboldCpp that the help leaves out. Each is another spelling, is
// translated, is ignored because it cannot change an answer, or is refused with the reason.

#include <span>
#include <string_view>

#include "cli/flags.h"

namespace suri::cli {

struct Synonyms {
  /// One of suri's flags.
  std::string_view flag;
  /// Separated by spaces. A command that has the flag has these too.
  std::string_view spellings;
};

std::span<const Synonyms> foreign_spellings();

/// Those that all of llama.cpp's programs share.
FlagGroup llama_flags(Arguments& arguments);
FlagGroup llama_server_flags(Arguments& arguments);
/// Those that concern the model, and those that concern the server.
FlagGroup kobold_flags(Arguments& arguments);
FlagGroup kobold_server_flags(Arguments& arguments);

/// Whether `word` goes with the flag before it, if that takes several.
bool continues_value(const std::string& word);

/// Completes `arguments.load` with what had to wait for the last flag.
void settle_foreign_flags(Arguments& arguments);

}  // namespace suri::cli
