#include "cli/convert.h"

#include <filesystem>

#include "base/format.h"
#include "base/os/file_system.h"
#include "base/output_file.h"
#include "base/plain_text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/flag_values.h"
#include "cli/loading.h"
#include "cli/name_pattern.h"
#include "suri/model.h"

namespace suri::cli {
namespace {

constexpr const char* kDefaultType = "Q8_0";
/// The shape of any type's name, also of those that suri does not write.
constexpr const char* kTypePattern =
    "[IT]?Q[1-8][-_01KSMLXN]*|B?FP?(?:16|32)|(?:MX|NV)FP4(?:_MOE)?";

/// Empty if there is none.
std::string first_match(const std::string& pattern, const std::string& text) {
  const auto refuse = [](std::string_view problem) { throw UsageError(std::string(problem)); };
  return NamePattern(pattern, refuse).find(text).value_or("");
}

/// Throws if the output's name suggests that the user wants another type than they would get.
std::string output_type(const Arguments& arguments) {
  const std::string name = upper_case(arguments.output);
  if (looks_like_type(name)) {  // llama-quantize lets the output be left out
    const std::string& word = arguments.output;
    throw UsageError(
        format("\"{}\" is a type, where the file to write belongs; use `suri convert SOURCE OUTPUT "
               "TYPE`, or ./{} for a file of that name",
               word, word));
  }
  if (arguments.type) return *arguments.type;
  const std::string file = os::to_text(os::to_path(name).filename());
  const auto find_word = [&](const char* pattern) {
    return first_match(format(R"((?<![^-_.])(?:{})(?![^-.]))", pattern), file);
  };
  if (const std::string type = find_word(kTypePattern);
      !type.empty() && find_word("Q8(?:_0)?").empty()) {
    throw UsageError(format("the output's name says {}, but the default type is {}; add --type",
                            type, kDefaultType));
  }
  return kDefaultType;
}

}  // namespace

bool looks_like_type(const std::string& word) {
  // llama-quantize also knows each type by a number.
  const std::string whole = format(R"(^(?:(?:UD-)?(?:{})|COPY|[0-9]{{1,2}})\z)", kTypePattern);
  return word.size() < 32 && !first_match(whole, upper_case(word)).empty();
}

void report_written(const std::vector<std::filesystem::path>& files) {
  // A pipe or a device cannot be read back.
  if (!os::is_regular_file(files.front())) return;
  for (const std::filesystem::path& file : files) {
    note(format("wrote {}{} ({})", file == files.front() ? "" : "its projector, ",
                os::to_text(file), describe(Model::inspect(os::to_text(file)))));
  }
}

void convert_command(const Arguments& arguments) {
  const std::filesystem::path output = os::to_path(arguments.output);
  check_output(output, arguments.inputs);  // before any download
  const std::string type = output_type(arguments);
  os::DraftFile::clean_up_on_signals();
  report_written(convert(arguments.model, output, type, show_progress, arguments.load.vision));
}

}  // namespace suri::cli
