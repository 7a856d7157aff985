#include "api/source.h"

#include "api/description.h"
#include "base/log.h"
#include "base/watched_file.h"
#include "convert/convert.h"
#include "convert/sentence_transformers.h"
#include "convert/tokenizer_import.h"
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

/// Reads what a checkpoint has beside its weights as a conversion would, for the errors.
void check_settings(const fs::path& folder) {
  const Config file = Config::read(folder / "config.json");
  const Config config = file.has("text_config") ? file.object("text_config") : file;
  if (!config.has("vocab_size")) return;
  SourceModel model;
  const ModelKeys keys(model, "any");
  keys.count("context_length", 1);
  import_tokenizer(folder, config.count("vocab_size"), model.metadata);
  import_sentence_transformers(folder, keys);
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

/// As `pull`, for a model that will be opened with `overrides`.
fs::path pull_if_loadable(const std::string& source, const std::vector<std::string>& overrides,
                          const Progress& progress) {
  const auto check = [&](const std::vector<FileStart>& parts) {
    Gguf file = Gguf::preview(parts);
    for (const std::string& assignment : overrides) file.metadata.apply_override(assignment);
    naming(file, [&] {
      if (!file.tensors.empty()) build_network(file, {});  // else it is only a vocabulary
      describe_model(file);
      const Tokenizer tokenizer(file.metadata);
    });
  };
  return resolve_model(source, converter(progress), check, progress);
}

}  // namespace

fs::path pull(const std::string& source, const Progress& progress) {
  return pull_if_loadable(source, {}, progress);
}

void convert(const std::string& source, const fs::path& output, std::string_view type,
             const Progress& progress) {
  const std::string name = type.empty() ? "" : conversion_type(type);  // before any download
  // A GGUF file of any architecture can be converted, if its weights can be read.
  const auto check = [](const std::vector<FileStart>& parts) { Gguf::preview(parts); };
  convert_unchanged(resolve_original(source, converter(progress), check, progress), output, name,
                    progress);
}

Gguf open_model(const std::string& source, const LoadOptions& options) {
  Gguf file = Gguf::open(pull_if_loadable(source, options.overrides, options.progress));
  for (const std::string& assignment : options.overrides) file.metadata.apply_override(assignment);
  return file;
}

Gguf open_model_to_load(const std::string& source, const LoadOptions& options) {
  // A server that offers the cache's models knows them by their paths, and not by their sources.
  const fs::path path = pull_if_loadable(source, options.overrides, options.progress);
  Gguf file = Gguf::open(renew_conversion(path, converter(options.progress)));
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
