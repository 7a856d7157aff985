#include "sampling/grammar/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "sampling/grammar/numerals.h"

namespace suri::grammar {
namespace {

constexpr size_t kMaxJsonDepth = 100;

/// nlohmann's own ordered objects take quadratic time to read.
class TreeBuilder {
 public:
  bool null() { return add({Json::Kind::null, "null"}); }
  bool boolean(bool value) { return add({Json::Kind::boolean, value ? "true" : "false"}); }
  bool number_integer(int64_t value) { return number(value, std::to_string(value)); }
  bool number_unsigned(uint64_t value) { return number(value, std::to_string(value)); }
  bool number_float(double value, const std::string& text) { return number(value, text); }
  bool string(std::string& text) { return add({Json::Kind::string, std::move(text)}); }
  static bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_array(size_t /*size*/) { return open(Json::Kind::array); }
  bool start_object(size_t /*size*/) { return open(Json::Kind::object); }
  bool end_array() { return close(); }
  bool end_object() { return close(); }

  bool key(std::string& name) {
    Json& object = open_.back();
    if (!object.index.emplace(name, object.keys.size()).second) {
      fail("the key '{}' appears twice in one object", printable(name.substr(0, 80)));
    }
    object.keys.push_back(std::move(name));
    return true;
  }

  static bool parse_error(size_t /*at*/, const std::string& /*token*/,
                          const std::exception& error) {
    // The library's message opens with an identifier and may end by quoting the text at length.
    const std::string_view reason = error.what();
    const size_t start = reason.find("] ") + 2;
    fail("it is not valid JSON: {}",
         reason.substr(start, std::min<size_t>(reason.find("; last read") - start, 200)));
  }

  Json result() && { return std::move(open_[0].items[0]); }

 private:
  bool add(Json value) {
    open_.back().items.push_back(std::move(value));
    return true;
  }

  bool number(double value, const std::string& text) {
    const bool is_digits = text.find_first_not_of("-0123456789") == std::string::npos;
    return add({Json::Kind::number, text, value, is_digits ? text : plain_decimal(value)});
  }

  bool open(Json::Kind kind) {
    if (open_.size() > kMaxJsonDepth) fail("it nests more than {} levels deep", kMaxJsonDepth);
    open_.push_back({kind});
    return true;
  }

  bool close() {
    Json value = std::move(open_.back());
    open_.pop_back();
    return add(std::move(value));
  }

  std::vector<Json> open_ = std::vector<Json>(1);
};

}  // namespace

const Json* Json::find(const std::string& key) const {
  const auto found = index.find(key);
  return found == index.end() ? nullptr : &items[found->second];
}

Json parse_json(std::string_view text) {
  TreeBuilder builder;
  nlohmann::json::sax_parse(text, &builder);
  return std::move(builder).result();
}

std::string json_quoted(std::string_view text) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  std::string quoted = "\"";
  for (const char c : text) {
    if (const size_t index = kEscaped.find(c); index != std::string_view::npos) {
      quoted += {'\\', "\"\\bfnrt"[index]};
    } else if (static_cast<uint8_t>(c) < 0x20) {
      quoted += format("\\u{:04x}", static_cast<int>(c));
    } else {
      quoted += c;
    }
  }
  return quoted + '"';
}

std::string identity(const Json& value) {
  std::string text;
  switch (value.kind) {
    case Json::Kind::number:
      return value.decimal;
    case Json::Kind::string:
      return json_quoted(value.text);
    case Json::Kind::array:
      for (const Json& item : value.items) text += identity(item) + ',';
      return '[' + text + ']';
    case Json::Kind::object:
      for (const auto& [key, at] : value.index) {
        text += json_quoted(key) + identity(value.items[at]) + ',';
      }
      return '{' + text + '}';
    default:
      return value.text;
  }
}

}  // namespace suri::grammar
