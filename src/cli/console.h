#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/output_file.h"

namespace suri::cli {

/// Thrown when nobody reads standard output any more, which is no failure.
struct OutputClosed {};

/// "135 M", "8.03 B".
std::string format_parameters(uint64_t count);

/// `text` with control characters and bytes that are not UTF-8 escaped, except for those in `keep`.
std::string printable(std::string_view text, std::string_view keep = "");

/// Writes to standard output at once. A terminal gets the control characters escaped, except for
/// newline and tab, so that no model or file can drive it.
void print(std::string_view text);

/// Writes one line to standard error, from any thread.
void note(std::string_view line);

/// From now on a reader who has stopped costs `note` a second, once, and lines are then dropped.
void write_notes_in_background();
/// After that, this returns before its line is written.
void note_without_waiting(std::string_view line);

/// From now on those lines are added to this file too. Throws if it is one of `inputs`.
void copy_notes_to(const std::filesystem::path& file, const InputFiles& inputs);

/// A `Progress` for standard error: a bar on a terminal, otherwise a line now and then. A task that
/// is soon over shows nothing.
void show_progress(std::string_view task, uint64_t done, uint64_t total);

/// The same for a task that has finished `count` items. A `total` of zero bytes is an unknown one.
void show_count(std::string_view task, size_t count, uint64_t done, uint64_t total);

}  // namespace suri::cli
