#include "server/request_log.h"

#include <algorithm>
#include <new>

#include "base/format.h"
#include "server/protocols/ollama.h"

namespace suri::server {
namespace {

/// An error's message, up to where it could repeat what the client wrote. The parsers put such text
/// in single quotes, and a chat template's own message may hold anything.
std::string reason_for_log(std::string_view message) {
  constexpr size_t kLongestReason = 400;
  size_t end = std::min({message.find(" '"), message.find("; last read"), kLongestReason});
  if (const size_t line = message.find("chat template, line "); line != message.npos) {
    end = std::min(end, message.find(':', line));
  }
  return std::string(message.substr(0, end)) + (end < message.size() ? " ..." : "");
}

std::string rate_for_log(int64_t tokens, double seconds) {
  if (tokens <= 0 || seconds <= 0) return "";
  return format(" at {:.1f}/s", static_cast<double>(tokens) / seconds);
}

std::string line_for_log(const RequestRecord& record) {
  const ModelPool::Seconds elapsed = std::chrono::steady_clock::now() - record.began;
  const auto or_dash = [](const std::string& text) { return text.empty() ? "-" : text; };
  std::string line =
      format("{:.19}Z {} {} {} {:.3f} s", ollama::timestamp_in(0),
             or_dash(record.method.substr(0, 16)), or_dash(record.path.substr(0, 120)),
             or_dash(record.status > 0 ? std::to_string(record.status) : ""), elapsed.count());
  if (!record.model.empty()) line += ", " + record.model;
  if (record.prompt_tokens > 0) line += format(", prompt {} tokens", record.prompt_tokens);
  if (record.generations > 0) {
    // The first token of each reply is timed with its prompt.
    line += format(
        " ({} cached){}, reply {} tokens{}", record.cached_tokens,
        rate_for_log(record.prompt_tokens - record.cached_tokens, record.prompt_seconds),
        record.generated_tokens,
        rate_for_log(record.generated_tokens - record.generations, record.generation_seconds));
  }
  if (!record.error.empty()) line += ": " + reason_for_log(record.error);
  return line;
}

}  // namespace

void log_request(const RequestRecord& record, const Note& log) {
  try {
    log(line_for_log(record));
  } catch (const std::bad_alloc&) {
    return;
  }
}

}  // namespace suri::server
