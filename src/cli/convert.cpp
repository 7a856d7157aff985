#include "cli/convert.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <filesystem>
#include <memory>
#include <new>

#include "base/format.h"
#include "base/os/file_system.h"
#include "base/output_file.h"
#include "base/plain_text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/flag_values.h"
#include "cli/loading.h"
#include "suri/model.h"

namespace suri::cli {
namespace {

constexpr const char* kDefaultType = "Q8_0";
/// The shape of any type's name, also of those that suri does not write.
constexpr const char* kTypePattern =
    "[IT]?Q[1-8][-_01KSMLXN]*|B?FP?(?:16|32)|(?:MX|NV)FP4(?:_MOE)?";

/// The first match, or nothing. `std::regex` would take seconds to compile.
std::string first_match(const std::string& pattern, const std::string& text) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), 0, &error,
                    &offset, nullptr),
      pcre2_code_free);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> found(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!code || !found) throw std::bad_alloc();
  const auto* subject = reinterpret_cast<PCRE2_SPTR>(text.data());
  if (pcre2_match(code.get(), subject, text.size(), 0, 0, found.get(), nullptr) < 0) return "";
  const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(found.get());
  return text.substr(ends[0], ends[1] - ends[0]);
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
