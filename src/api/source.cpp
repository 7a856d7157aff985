#include "api/source.h"

#include "base/log.h"
#include "base/watched_file.h"
#include "convert/convert.h"
#include "hub/hub.h"

namespace suri {
namespace {

namespace fs = std::filesystem;

/// Converts, unless one of the source's files is overwritten meanwhile.
void convert_unchanged(const fs::path& source, const fs::path& output, std::string_view type,
                       const Progress& progress) {
  const FileWatch files;
  // Progress is reported after each read, and before the output takes its name.
  const auto after_reading = [&](std::string_view task, uint64_t done, uint64_t total) {
    CancelScope::check();
    files.check_unchanged();
    if (progress) progress(task, done, total);
  };
  try {
    convert_model(source, output, type, after_reading);
  } catch (const Error&) {
    files.check_unchanged();  // the cause, if the weights seemed damaged
    throw;
  }
}

Converter converter(const Progress& progress) {
  return {.check =
              [](const fs::path& config, std::string_view type) {
                if (!type.empty()) conversion_type(type);
                check_convertible(config);
              },
          .convert =
              [&progress](const fs::path& folder, const fs::path& output, std::string_view type) {
                convert_unchanged(folder, output, type, progress);
              }};
}

}  // namespace

fs::path pull(const std::string& source, const Progress& progress) {
  return resolve_model(source, converter(progress), progress);
}

void convert(const std::string& source, const fs::path& output, std::string_view type,
             const Progress& progress) {
  const std::string name = type.empty() ? "" : conversion_type(type);  // before any download
  convert_unchanged(resolve_original(source, converter(progress), progress), output, name,
                    progress);
}

Gguf open_model(const std::string& source, const LoadOptions& options) {
  Gguf file = Gguf::open(pull(source, options.progress));
  for (const std::string& assignment : options.overrides) file.metadata.apply_override(assignment);
  return file;
}

Gguf open_model_to_load(const std::string& source, const LoadOptions& options) {
  Gguf file = open_model(source, {.progress = options.progress});
  for (const std::string& assignment : options.overrides) {
    const size_t known = file.metadata.size();
    file.metadata.apply_override(assignment);
    if (file.metadata.size() == known) continue;
    warn(
        "the override of {} adds a key that the file lacks; check its spelling if it was meant to "
        "replace one",
        printable(assignment.substr(0, assignment.find('='))));
  }
  return file;
}

std::string_view version() { return SURI_VERSION; }

}  // namespace suri
