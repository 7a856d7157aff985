#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "cli/arguments.h"

namespace suri::cli {

/// Throws unless `bytes`, which begin on `line` of the input `name`, are UTF-8 text.
void require_utf8(std::string_view bytes, const std::string& name, size_t line = 1);

enum class LineEnds { newline, unchanged };

/// The text of a UTF-8 file, with no byte-order mark.
std::string read_text_file(const std::string& path, LineEnds line_ends = LineEnds::newline);

/// The same, but a pipe or a device, which could keep a chat waiting for ever, is refused.
std::string read_regular_text_file(const std::string& path);

/// As `read_text_file`, for the value of -f, which may stand for standard input.
std::string read_input_file(const std::string& path);

/// Callers often leave a pipe open with nothing to send, which looks the same as a slow producer.
/// So it is an error if optional text does not begin promptly.
enum class Piped { required, optional };

/// The text of standard input, up to its end. Nothing if it is a terminal or is closed.
std::optional<std::string> read_piped_text(Piped need);

/// The text of -f or -p, or else of standard input. Throws if there is none.
std::string read_text(const InputArguments& input);

/// The newline that ends a file's last line is no part of a prompt.
std::string without_final_newline(std::string text);

}  // namespace suri::cli
