#include "server/request_log.h"

#include <condition_variable>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "base/format.h"
#include "server/protocols/ollama.h"

namespace suri::server {
namespace {

constexpr size_t kMostWaitingLines = 4096;
constexpr std::chrono::seconds kTimeForLastLines{1};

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

struct RequestLog::Lines {
  void write_until_closed(const Note& note) {
    std::unique_lock lock(mutex);
    while (!is_closed || !waiting.empty()) {
      changed.wait(lock, [&] { return is_closed || !waiting.empty(); });
      const std::vector<std::string> taken = std::exchange(waiting, {});
      const size_t lost = std::exchange(dropped, 0);
      lock.unlock();
      size_t written = 0;
      try {
        for (; written < taken.size(); ++written) note(taken[written]);
        if (lost > 0) note(format("suri: warning: the log has lost {} lines", lost));
      } catch (const std::bad_alloc&) {
        const std::lock_guard counting(mutex);
        dropped += lost + taken.size() - written;
      }
      lock.lock();
    }
    is_written = true;
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::string> waiting;
  size_t dropped = 0;
  bool is_closed = false;
  bool is_written = false;
};

RequestLog::RequestLog(Note note)
    : lines_(std::make_shared<Lines>()),
      writer_([lines = lines_, note = std::move(note)] { lines->write_until_closed(note); }) {}

RequestLog::~RequestLog() {
  std::unique_lock lock(lines_->mutex);
  lines_->is_closed = true;
  lines_->changed.notify_all();
  const bool is_written =
      lines_->changed.wait_for(lock, kTimeForLastLines, [&] { return lines_->is_written; });
  lock.unlock();
  if (is_written) {
    writer_.join();
  } else {
    writer_.detach();
  }
}

void RequestLog::add(const RequestRecord& record) {
  const std::lock_guard lock(lines_->mutex);
  // Counted as lost until it is queued, since it may find no memory.
  ++lines_->dropped;
  if (lines_->waiting.size() >= kMostWaitingLines) return;
  try {
    lines_->waiting.push_back(line_for_log(record));
  } catch (const std::bad_alloc&) {
    return;
  }
  --lines_->dropped;
  lines_->changed.notify_all();
}

}  // namespace suri::server
