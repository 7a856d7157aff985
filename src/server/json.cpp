#include "server/json.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "server/error_body.h"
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

template <class Number>
void read_number(const Json& object, std::string_view key, Number& value) {
  const Json* field = find_field(object, key);
  if (field == nullptr) return;
  if (!field->is_number()) reject_field(key, "a number");
  using Limits = std::numeric_limits<Number>;
  value = static_cast<Number>(
      std::clamp<double>(field->get<double>(), Limits::lowest(), Limits::max()));
}

const char* error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 404) return "not_found_error";
  if (status == 429) return "rate_limit_error";
  if (status == 503) return "unavailable_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

const char* error_type_for_anthropic(int status) {
  if (status == 413) return "request_too_large";
  if (status == 503) return "overloaded_error";
  return status < 500 ? error_type(status) : "api_error";
}

}  // namespace

Json parse_body(std::string_view body) {
  check_limits(body);
  try {
    Json value = Json::parse(body);
    if (!value.is_object()) throw Error("the body must be a JSON object");
    return value;
  } catch (const Json::exception& error) {
    // The library's message starts with its own error code, and may quote a huge token.
    const std::string_view reason = error.what();
    throw Error("the body is not valid JSON: " +
                std::string(reason.substr(reason.find(' ') + 1, 200)));
  }
}

std::string dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

bool is_utf8(const std::string& bytes) {
  const Json text = bytes;
  return dump(text) == text.dump(-1, ' ', false, Json::error_handler_t::ignore);
}

void reject_field(std::string_view key, std::string_view expected) {
  throw Error("\"" + std::string(key) + "\" must be " + std::string(expected));
}

const Json* find_field(const Json& object, std::string_view key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

void read_field(const Json& object, std::string_view key, bool& value) {
  const Json* field = find_field(object, key);
  if (field == nullptr) return;
  if (!field->is_boolean()) reject_field(key, "true or false");
  value = field->get<bool>();
}

void read_field(const Json& object, std::string_view key, int& value) {
  read_number(object, key, value);
}

void read_field(const Json& object, std::string_view key, float& value) {
  read_number(object, key, value);
}

std::string error_body(int status, std::string_view message) {
  return dump({{"error", {{"code", status}, {"message", message}, {"type", error_type(status)}}}});
}

std::string error_body(const PromptTooLong& error) {
  Json fields;
  fields["code"] = error.status();
  fields["message"] = error.what();
  fields["type"] = "exceed_context_size_error";
  fields["n_prompt_tokens"] = error.tokens;
  fields["n_ctx"] = error.context;
  return dump({{"error", fields}});
}

std::string anthropic_error_body(int status, std::string_view message) {
  const Json fields = {{"type", error_type_for_anthropic(status)}, {"message", message}};
  return dump({{"type", "error"}, {"error", fields}});
}

}  // namespace suri::server
