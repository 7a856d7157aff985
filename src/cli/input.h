#pragma once

#include <optional>
#include <string>

#include "cli/arguments.h"

namespace suri::cli {

/// The text of a UTF-8 file, with no byte-order mark and with "\n" for every line end.
std::string read_text_file(const std::string& path);

/// The same for standard input, up to its end. Nothing if it is a terminal.
std::optional<std::string> read_piped_text();

/// The text of -f, or else of -p, or else of standard input. Throws if there is none.
std::string read_text(const InputArguments& input);

/// The newline that ends a file's last line is no part of a prompt.
std::string without_final_newline(std::string text);

}  // namespace suri::cli
