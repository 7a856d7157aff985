#include "api/source.h"

#include "api/description.h"
#include "base/log.h"
#include "base/output_file.h"
#include "base/watched_file.h"
#include "convert/convert.h"
#include "hub/hub.h"
#include "models/network.h"
#include "text/tokenizer.h"

namespace suri {
namespace {

namespace fs = std::filesystem;

/// Converts, unless one of the source's files is overwritten meanwhile.
void convert_unchanged(const fs::path& source, const fs::path& output, std::string_view type,
                       const Progress& progress) {
  const FileWatch files;
  // Progress is reported after each read, and before the output takes its name.
  const auto after_reading = [&](std::string_view task, uint64_t done, uint64_t total) {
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
          .check_settings = check_settings,
          .convert =
              [&progress](const fs::path& folder, const fs::path& output, std::string_view type) {
                convert_unchanged(folder, output, type, progress);
              }};
}

void apply_overrides(const std::vector<std::string>& overrides, Gguf& file) {
  for (const std::string& assignment : overrides) file.metadata.apply_override(assignment);
}

}  // namespace

fs::path pull(const std::string& source, const Progress& progress,
              const std::vector<std::string>& overrides) {
  const auto check = [&](const std::vector<FileStart>& parts) {
    Gguf file = Gguf::preview(parts);
    apply_overrides(overrides, file);
    naming(file, [&] {
      if (!file.tensors.empty()) build_network(file, {});  // else it is only a vocabulary
      describe_model(file);
      const Tokenizer tokenizer(file.metadata);
    });
  };
  return resolve_model(source, converter(progress), check, progress);
}

void convert(const std::string& source, const fs::path& output, std::string_view type,
             const Progress& progress) {
  // These two refuse before any download.
  const std::string name = type.empty() ? "" : conversion_type(type);
  check_output(output, {source});
  // A GGUF file of any architecture can be converted, if its weights can be read.
  const auto check = [](const std::vector<FileStart>& parts) { Gguf::preview(parts); };
  convert_unchanged(resolve_original(source, converter(progress), check, progress), output, name,
                    progress);
}

Gguf open_model(const std::string& source, const LoadOptions& options) {
  Gguf file = Gguf::open(pull(source, options.progress, options.overrides));
  apply_overrides(options.overrides, file);
  return file;
}

Gguf open_model_to_load(const std::string& source, const LoadOptions& options) {
  // A server that offers the cache's models knows them by their paths, and not by their sources.
  const fs::path path = pull(source, options.progress, options.overrides);
  Gguf file = Gguf::open(renew_conversion(path, converter(options.progress)));
  apply_overrides(options.overrides, file);
  return file;
}

void refuse_unread_overrides(const Gguf& file, const LoadOptions& options,
                             std::string_view prefix) {
  const std::optional<std::string_view> own = file.metadata.text("general.architecture");
  for (const std::string_view key : file.metadata.unread_additions()) {
    const std::string_view family = key.substr(0, key.find('.'));
    // Building judges the architecture's own keys.
    if (!key.starts_with(prefix) || family == own) continue;
    if (options.overrides_are_shared && is_architecture(family)) continue;
    fail("the override of {} adds a key that nothing reads in this model; check its spelling",
         printable(key));
  }
}

std::string_view version() { return SURI_VERSION; }

}  // namespace suri
