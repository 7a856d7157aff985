#include "server/http/json.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "suri/error.h"

namespace suri::server {
namespace {

/// Counts before anything is built, so that a refusal costs no memory.
void check_limits(std::string_view body) {
  int depth = 0;
  int keys = 0;
  bool in_string = false;
  for (size_t i = 0; i < body.size(); ++i) {
    const char c = body[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > kMaxJsonDepth) {
      throw Error("the JSON is nested more than " + std::to_string(kMaxJsonDepth) + " deep");
    } else if (c == ':' && ++keys > kMaxJsonKeys) {
      throw Error("the JSON has more than " + std::to_string(kMaxJsonKeys) + " keys");
    }
  }
}

/// Builds a value in linear time. The library's own builder looks for each key among all those
/// before it, and copies an object's values whenever the object grows.
class BodyBuilder final : public nlohmann::json_sax<Json> {
 public:
  // NOLINTNEXTLINE(bugprone-exception-escape): walking a list or an object cannot throw.
  ~BodyBuilder() override {
    for (Level& level : open_) std::for_each(level.values.begin(), level.values.end(), discard);
  }

  Json take() { return std::move(open_.front().values.front()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(size_t /*size*/) override { return begin_level(); }
  bool start_object(size_t /*size*/) override { return begin_level(); }
  bool end_array() override { return add(end_level().values); }

  bool key(std::string& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_object() override {
    Level level = end_level();
    Json::object_t members;
    members.reserve(level.keys.size());
    std::map<std::string_view, Json*> seen;
    for (size_t i = 0; i < level.keys.size(); ++i) {
      Json*& value = seen[level.keys[i]];
      if (value == nullptr) value = &members.emplace_back(level.keys[i], nullptr).second;
      *value = std::move(level.values[i]);
    }
    return add(std::move(members));
  }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    // The library's message starts with its own error code, and may quote a huge token.
    const std::string_view reason = error.what();
    throw Error("the body is not valid JSON: " +
                std::string(reason.substr(reason.find(' ') + 1, 200)));
  }

 private:
  struct Level {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool begin_level() {
    open_.emplace_back();
    return true;
  }

  Level end_level() {
    Level level = std::move(open_.back());
    open_.pop_back();
    return level;
  }

  std::vector<Level> open_{1};
};

}  // namespace

Json parse_value(std::string_view text) {
  check_limits(text);
  BodyBuilder builder;
  Json::sax_parse(text, &builder);
  return builder.take();
}

void discard(Json& value) {
  if (!value.is_structured()) return;
  for (Json& item : value) discard(item);
  value.clear();
}

bool is_json_object(std::string_view text) {
  try {
    return parse_value(text).is_object();
  } catch (const Error&) {
    return false;
  }
}

std::string dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string json_string(std::string_view text) { return dump(text); }

bool is_utf8(const std::string& bytes) {
  const Json text = bytes;
  return dump(text) == text.dump(-1, ' ', false, Json::error_handler_t::ignore);
}

}  // namespace suri::server
