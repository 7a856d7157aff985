#include "text/chat/json_text.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"

namespace suri::chat {
namespace {

/// Copying and printing a value recurse.
constexpr size_t kMaxDepth = 128;
/// An ordered object searches all its keys for each new one.
constexpr int kMaxKeys = 4096;

void check_limits(std::string_view text, std::string_view what) {
  std::vector<int> key_counts;
  bool is_quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '"') is_quoted = !is_quoted;
    if (is_quoted) {
      if (byte == '\\') ++at;
    } else if (byte == '[' || byte == '{') {
      key_counts.push_back(0);
      if (key_counts.size() > kMaxDepth) fail("{} nests more than {} levels deep", what, kMaxDepth);
    } else if (!key_counts.empty()) {
      if (byte == ':' && ++key_counts.back() > kMaxKeys) {
        fail("{} has an object of more than {} keys", what, kMaxKeys);
      }
      if (byte == ']' || byte == '}') key_counts.pop_back();
    }
  }
}

}  // namespace

Json try_parse(std::string_view text) { return Json::parse(text, nullptr, false); }

Json parse_object(std::string_view text, std::string_view what) {
  check_limits(text, what);
  Json json = try_parse(text);
  if (json.is_discarded()) fail("{} is not valid JSON", what);
  if (!json.is_object()) fail("{} must be a JSON object", what);
  return json;
}

std::string print(const Json& json) { return json.dump(); }

std::optional<std::string> json_unquoted(std::string_view json) {
  if (!json.starts_with('"')) return {};
  Json value = try_parse(json);
  if (!value.is_string()) return {};
  return std::move(value.get_ref<std::string&>());
}

}  // namespace suri::chat
