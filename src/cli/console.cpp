#include "cli/console.h"

#include <utf8proc.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "base/format.h"
#include "base/os/file_system.h"
#include "base/os/terminal.h"
#include "cli/outlet.h"

namespace suri::cli {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr milliseconds kFirstBar{500};
constexpr milliseconds kFirstLine{2000};
constexpr milliseconds kBarInterval{100};
constexpr milliseconds kLineInterval{10'000};
constexpr size_t kBarWidth = 20;

/// Closes `file` at its first failure.
void append_to_log(std::optional<os::File>& file, std::string_view text) {
  try {
    if (file) file->append(text);
  } catch (const Error& error) {
    file.reset();
    os::write_errors(
        format("suri: warning: the log file ends here: {}\n", printable(error.what())));
  }
}

/// Standard error, whose last line may hold a progress bar.
class StatusLine {
 public:
  void note(std::string_view line) {
    const std::lock_guard lock(mutex_);
    erase_bar();
    const std::string text = printable(line) + '\n';
    errors_.add(text);
    if (copy_) copy_->add(text);
  }

  /// Not under the lock, or a stalled reader would hold up every other thread's line.
  void flush() const {
    errors_.flush();
    if (copy_) copy_->flush();
  }

  /// Before there are other threads.
  void copy_to(os::File opened) {
    const auto file = std::make_shared<std::optional<os::File>>(std::move(opened));
    copy_.emplace([file](std::string_view text) { append_to_log(*file, text); });
  }

  void write_in_background() {
    const std::lock_guard lock(mutex_);
    errors_.write_in_background();
    if (copy_) copy_->write_in_background();
  }

  /// `share` is the part that is done, if that is known.
  void progress(std::string_view task, std::optional<double> share, const std::string& amount) {
    const std::lock_guard lock(mutex_);
    const Clock::time_point now = Clock::now();
    if (task != task_) {
      task_ = task;
      next_ = now + (terminal_ ? kFirstBar : kFirstLine);
    }
    if (now < next_) return;
    next_ = now + (terminal_ ? kBarInterval : kLineInterval);
    const std::string text = (share ? format("{:3.0f}%", 100 * *share) : "") + amount;
    if (terminal_ && share) {
      std::string bar(static_cast<size_t>(*share * kBarWidth), '#');
      bar.resize(kBarWidth, '.');
      draw_bar("[" + bar + "] " + text + "  " + task_);
    } else if (terminal_) {
      draw_bar(task_ + ": " + text);
    } else {
      errors_.add(format("{}: {}\n", printable(task), text));
    }
  }

  void end_progress() {
    const std::lock_guard lock(mutex_);
    task_.clear();
    erase_bar();
  }

 private:
  void draw_bar(std::string line) {
    // A line that wraps could not be redrawn.
    if (const int columns = os::terminal_columns()) line = line.substr(0, columns - 1);
    errors_.add('\r' + printable(line) + "\x1b[K");
    bar_shown_ = true;
  }

  void erase_bar() {
    if (bar_shown_) errors_.add("\r\x1b[K");
    bar_shown_ = false;
  }

  std::mutex mutex_;
  bool terminal_ = os::takes_escapes(os::Stream::errors);
  bool bar_shown_ = false;
  std::string task_;
  Clock::time_point next_;
  Outlet errors_{os::write_errors};
  std::optional<Outlet> copy_;
};

StatusLine& status_line() {
  static StatusLine instance;
  return instance;
}

double share_of(uint64_t done, uint64_t total) {
  return done < total ? static_cast<double>(done) / static_cast<double>(total) : 1;
}

}  // namespace

std::string format_parameters(uint64_t count) {
  const double millions = static_cast<double>(count) / 1e6;
  return millions < 999 ? format("{:.3g} M", millions) : format("{:.3g} B", millions / 1000);
}

std::string printable(std::string_view text, std::string_view keep) {
  std::string result;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const auto length =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
    const bool control = length < 0 || utf8proc_category(code) == UTF8PROC_CATEGORY_CC;
    if (!control || keep.find(text[0]) != std::string_view::npos) {
      result += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      result += text[0] == '\n' ? "\\n" : format("\\x{:02x}", static_cast<uint8_t>(text[0]));
      text.remove_prefix(1);
    }
  }
  return result;
}

void print(std::string_view text) {
  static const bool terminal = os::is_terminal(os::Stream::output);
  if (!os::write_output(terminal ? printable(text, "\n\t") : text)) throw OutputClosed();
}

void note(std::string_view line) {
  status_line().note(line);
  status_line().flush();
}

void write_notes_in_background() { status_line().write_in_background(); }

void note_without_waiting(std::string_view line) { status_line().note(line); }

void copy_notes_to(const std::filesystem::path& file, const InputFiles& inputs) {
  check_output(file, inputs);
  if (std::error_code absent; !os::exists(file, absent)) OutputFile(file).publish();
  std::optional<os::File> opened = os::File::try_open_stream(file);
  if (!opened) fail("nobody reads the pipe {}", os::to_text(file));
  status_line().copy_to(std::move(*opened));
}

void show_progress(std::string_view task, uint64_t done, uint64_t total) {
  if (done == total) return status_line().end_progress();
  status_line().progress(task, done < total ? share_of(done, total) : 0,
                         " of " + format_bytes(std::max(done, total)));
}

void show_count(std::string_view task, size_t count, uint64_t done, uint64_t total) {
  if (total == 0) return status_line().progress(task, std::nullopt, format("{} done", count));
  status_line().progress(task, share_of(done, total), format(", {} done", count));
}

}  // namespace suri::cli
