#include "api/source.h"

#include "base/log.h"
#include "convert/convert.h"
#include "hub/hub.h"

namespace suri {
namespace {

namespace fs = std::filesystem;

Converter converter(const Progress& progress) {
  return {.check =
              [](const fs::path& config, std::string_view type) {
                if (!type.empty()) conversion_type(type);
                check_convertible(config);
              },
          .convert = [&progress](
                         const fs::path& folder, const fs::path& output,
                         std::string_view type) { convert_model(folder, output, type, progress); }};
}

}  // namespace

fs::path pull(const std::string& source, const Progress& progress) {
  return resolve_model(source, converter(progress), progress);
}

void convert(const std::string& source, const fs::path& output, std::string_view type,
             const Progress& progress) {
  const std::string name = type.empty() ? "" : conversion_type(type);  // before any download
  convert_model(resolve_original(source, converter(progress), progress), output, name, progress);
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
