#include "hub/settings.h"

#include <charconv>
#include <cstdlib>

#include "base/error.h"
#include "base/plain_text.h"
#include "hub/files.h"
#include "hub/text.h"

namespace suri::hub {
namespace {

namespace fs = std::filesystem;

/// The value of the first of `names` that is set.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return {};
}

bool is_true(std::initializer_list<const char*> names) {
  const std::string value = upper_case(trimmed(variable(names)));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

fs::path home() {
  const std::string home = variable({"HOME"});
  if (home.empty()) fail("HOME is not set; set it or XDG_CACHE_HOME to say where models are kept");
  return home;
}

fs::path path_variable(std::initializer_list<const char*> names) {
  const std::string value = variable(names);
  return value.starts_with("~/") ? home() / value.substr(2) : fs::path(value);
}

fs::path user_cache() {
  const fs::path path = path_variable({"XDG_CACHE_HOME"});
  return path.empty() ? home() / ".cache" : path;
}

fs::path hugging_face_home() {
  const fs::path path = path_variable({"HF_HOME"});
  return path.empty() ? user_cache() / "huggingface" : path;
}

std::string saved_token() {
  fs::path path = path_variable({"HF_TOKEN_PATH"});
  if (path.empty()) {
    if (variable({"HF_HOME", "XDG_CACHE_HOME", "HOME"}).empty()) return {};
    path = hugging_face_home() / "token";
  }
  std::error_code unreachable;
  return fs::is_regular_file(path, unreachable) ? read_file(path, 1 << 16) : "";
}

}  // namespace

fs::path download_cache() {
  const fs::path path = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  return path.empty() ? hugging_face_home() / "hub" : path;
}

fs::path conversion_cache() {
  const fs::path path = path_variable({"SURI_CACHE"});
  return (path.empty() ? user_cache() / "suri" : path) / "converted";
}

bool is_offline() { return is_true({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); }

std::string endpoint() {
  std::string url = trimmed(variable({"HF_ENDPOINT"}));
  if (url.empty()) return "https://huggingface.co";
  while (url.ends_with('/')) url.pop_back();
  if (!url.starts_with("https://") && !url.starts_with("http://")) {
    fail("HF_ENDPOINT must start with https:// or http://, and is '{}'", url);
  }
  return url;
}

std::string access_token() {
  std::string token = trimmed(variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}));
  if (token.empty()) token = trimmed(saved_token());
  if (!token.empty() && !is_word(token, "-._~+/=")) {
    fail("the Hugging Face token has a character that no token has; check HF_TOKEN or its file");
  }
  return token;
}

std::string certificate_bundle() { return variable({"SSL_CERT_FILE", "CURL_CA_BUNDLE"}); }

std::chrono::seconds stall_timeout() {
  const std::string text = trimmed(variable({"HF_HUB_DOWNLOAD_TIMEOUT"}));
  int seconds = 0;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  return std::chrono::seconds(seconds > 0 ? seconds : 30);
}

}  // namespace suri::hub
