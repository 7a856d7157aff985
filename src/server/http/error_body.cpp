#include "server/http/error_body.h"

#include <new>

#include "server/http/json.h"
#include "server/http/json_text.h"

namespace suri::server {
namespace {

std::string usual_error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 404) return "not_found_error";
  if (status == 429) return "rate_limit_error";
  if (status == 503) return "unavailable_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

std::string error_type_for_anthropic(int status) {
  if (status == 413) return "request_too_large";
  if (status == 503) return "overloaded_error";
  return status < 500 ? usual_error_type(status) : "api_error";
}

const char* error_type_for_kobold(int status) {
  if (status == 401 || status == 403) return "unauthorized";
  if (status == 404) return "not_found";
  if (status == 429 || status == 503) return "service_unavailable";
  return status < 500 ? "bad_input" : "server_error";
}

bool is_kobold_path(std::string_view path) {
  return path.starts_with("/api/v1/") || path.starts_with("/api/latest/") ||
         path.starts_with("/api/extra/");
}

bool is_openai_path(std::string_view path) {
  return path.starts_with("/v1/") || path == "/chat/completions" || path == "/responses";
}

JsonText usual_error(const JsonText& code, std::string_view message, const std::string& type) {
  return JsonText::object({{"code", code}, {"message", message}, {"type", type}});
}

std::string overflow_body(std::string_view path, const PromptTooLong& failure) {
  const JsonText code = is_openai_path(path) ? JsonText(kContextLengthExceeded) : failure.status();
  JsonText error = usual_error(code, failure.what(), "exceed_context_size_error");
  error.set("n_prompt_tokens", failure.tokens).set("n_ctx", failure.context);
  return JsonText::object({{"error", error}}).str();
}

int status_for(const std::exception& failure) {
  if (is_lack_of_memory(failure)) return 503;
  if (const auto* error = dynamic_cast<const HttpError*>(&failure)) return error->status();
  return dynamic_cast<const Error*>(&failure) != nullptr ? 400 : 500;
}

}  // namespace

std::string error_body(int status, std::string_view message) {
  return JsonText::object({{"error", usual_error(status, message, usual_error_type(status))}})
      .str();
}

std::string anthropic_error_body(int status, std::string_view message) {
  return R"({"type":"error","error":{"type":")" + error_type_for_anthropic(status) +
         R"(","message":)" + json_string(message) + "}}";
}

std::string ollama_error_body(std::string_view message) {
  return JsonText::object({{"error", message}}).str();
}

std::string kobold_error_body(int status, std::string_view message) {
  const auto detail = JsonText::object({{"msg", message}, {"type", error_type_for_kobold(status)}});
  return JsonText::object({{"detail", detail}}).str();
}

bool is_lack_of_memory(const std::exception& failure) {
  return dynamic_cast<const std::bad_alloc*>(&failure) != nullptr;
}

const char* cause_of(const std::exception& failure) {
  return is_lack_of_memory(failure) ? "the server ran out of memory" : failure.what();
}

ResponsePart refusal(std::string_view path, const std::exception& failure) {
  const char* cause = cause_of(failure);
  ResponsePart part{.status = status_for(failure)};
  if (path.starts_with("/v1/messages")) {
    part.data = anthropic_error_body(part.status, cause);
  } else if (is_kobold_path(path)) {
    JsonText body = JsonText::verbatim(kobold_error_body(part.status, cause));
    // Clients of the tokenizer's routes look for a failure in the result.
    if (path.starts_with("/api/extra/token")) body.set("value", -1);
    if (path.starts_with("/api/extra/detokenize")) body.set("result", "").set("success", false);
    part.data = body.str();
  } else if (path.starts_with("/api/")) {
    part.data = ollama_error_body(cause);
  } else if (const auto* error = dynamic_cast<const PromptTooLong*>(&failure)) {
    part.data = overflow_body(path, *error);
  } else {
    part.data = error_body(part.status, cause);
  }
  if (part.status == 401) part.headers = "WWW-Authenticate: Bearer\r\n";
  if (part.status == 429 || part.status == 503) part.headers = "Retry-After: 1\r\n";
  return part;
}

}  // namespace suri::server
