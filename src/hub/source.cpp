#include "hub/source.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <optional>

#include "base/error.h"
#include "base/os/file_system.h"
#include "base/plain_text.h"
#include "hub/text.h"

namespace suri::hub {
namespace {

namespace fs = std::filesystem;

bool remove_any_prefix(std::string& text, std::initializer_list<std::string_view> prefixes) {
  for (const std::string_view prefix : prefixes) {
    if (!upper_case(text).starts_with(upper_case(prefix))) continue;
    text.erase(0, prefix.size());
    return true;
  }
  return false;
}

/// The hub's rule. Without "--" and "..", a repository has a cache folder to itself.
bool is_valid_name(std::string_view name) {
  const auto may_end = [](char c) { return c != '-' && c != '.'; };
  return is_word(name, "-._") && name.size() <= 96 && may_end(name.front()) &&
         may_end(name.back()) && name.find("--") == name.npos && name.find("..") == name.npos;
}

bool is_repository(std::string_view text) {
  const size_t slash = text.find('/');
  return slash != text.npos && is_valid_name(text.substr(0, slash)) &&
         is_valid_name(text.substr(slash + 1));
}

Source split_tag(const std::string& text, Source::Kind kind) {
  const size_t colon = text.rfind(':');
  if (colon == text.npos) return {kind, text};
  const std::string tag = text.substr(colon + 1);
  return {kind, text.substr(0, colon), upper_case(tag) == "LATEST" ? "" : tag};
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    unsigned char byte = 0;
    const bool is_escape =
        text.size() >= 3 && text[0] == '%' &&
        std::from_chars(&text[1], text.data() + 3, byte, 16).ptr == text.data() + 3;
    decoded += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

/// The file that the hub's page shows for such a query. Empty for none.
std::string shown_file(const std::string& query) {
  constexpr std::string_view kField = "show_file_info=";
  const size_t field = query.find(kField);
  if (field == query.npos) return {};
  const size_t start = field + kField.size();
  std::string value = query.substr(start, query.find_first_of("&#", start) - start);
  std::replace(value.begin(), value.end(), '+', ' ');
  return percent_decoded(value);
}

/// "hf.co/owner/name[:tag]", or the address of a repository's or a GGUF file's page.
std::optional<Source> parse_link(const std::string& text) {
  std::string rest = text;
  const bool has_scheme = remove_any_prefix(rest, {"https://", "http://"});
  if (!remove_any_prefix(rest, {"hf.co/", "huggingface.co/", "www.huggingface.co/"})) {
    if (has_scheme) fail("{}: only huggingface.co links work; for a mirror set HF_ENDPOINT", text);
    return std::nullopt;
  }
  const size_t name_end = std::min(rest.find_first_of("/:?#", rest.find('/') + 1), rest.size());
  const std::string repository = rest.substr(0, name_end);
  if (!is_repository(repository)) fail("{} does not name a model; write owner/repo[:quant]", text);

  // A tag is not part of an address, so "#" is a letter in it.
  std::string page = rest.substr(name_end);
  const size_t query =
      std::min(page.find_first_of(page.starts_with(':') ? "?" : "?#"), page.size());
  std::string file = shown_file(page.substr(query));
  page.resize(query);
  std::string place = page.substr(0, page.find(':'));
  while (place.ends_with('/')) place.pop_back();
  if (remove_any_prefix(page, {"/blob/main/", "/resolve/main/"})) {
    file = percent_decoded(page);
  } else if (!place.empty() && place != "/tree/main") {
    fail("{} does not name a model of a main branch; write owner/repo[:quant]", text);
  }
  if (!file.empty()) return Source{Source::Kind::repository, repository, '/' + file};
  return Source{Source::Kind::repository, repository,
                split_tag(page, Source::Kind::repository).tag};
}

/// Whether `text` is "C:" or "\\?\C:" on a system that has drives.
bool is_drive(std::string_view text) {
  if (text.size() == 6 && (text.starts_with(R"(\\?\)") || text.starts_with(R"(\\.\)")))
    text.remove_prefix(4);
  return text.size() == 2 && os::to_path(text).has_root_name();
}

bool has_model_extension(const std::string& path) {
  const std::string extension = upper_case(os::to_text(os::to_path(path).extension()));
  return extension == ".GGUF" || extension == ".SAFETENSORS" || extension == ".BIN";
}

}  // namespace

std::optional<Source> parse_repository(const std::string& text) {
  try {
    if (std::optional<Source> link = parse_link(text)) return link;
  } catch (const Error&) {
    return std::nullopt;
  }
  const Source source = split_tag(text, Source::Kind::repository);
  return is_repository(source.location) ? std::optional(source) : std::nullopt;
}

Source parse_source(const std::string& text) {
  if (text.empty()) fail("no model was named; give a file, a folder or owner/repo[:quant]");
  if (text.find('\0') != text.npos) fail("the model's name has a NUL character");
  std::error_code error;
  const fs::file_status status = os::status(os::to_path(text), error);
  if (fs::exists(status)) {
    return {fs::is_directory(status) ? Source::Kind::folder : Source::Kind::file, text};
  }
  if (const std::optional<Source> link = parse_link(text)) return *link;

  Source source = split_tag(text, Source::Kind::folder);
  if (is_drive(source.location + ':')) source = {Source::Kind::folder, text};
  const fs::path location = os::to_path(source.location);
  std::error_code absent;
  if (os::is_directory(location, absent)) return source;
  if (os::exists(location, absent)) {
    fail("{} is a file, so it takes no quant; `suri convert` makes one", source.location);
  }
  if (status.type() != fs::file_type::not_found) fail("{}: {}", text, error.message());
  if (has_model_extension(source.location)) fail("{}: no such file", text);
  if (!is_repository(source.location)) {
    fail("{}: no such file or folder; a model on the hub is named owner/repo[:quant]", text);
  }
  if (os::is_directory(location.parent_path(), absent)) {
    fail("{}: no such file or folder; for the hub's model of that name write hf.co/{}", text, text);
  }
  source.kind = Source::Kind::repository;
  return source;
}

}  // namespace suri::hub
