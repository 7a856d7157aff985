#include "cli/line_reader.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "cli/console.h"
#include "cli/input.h"

namespace suri::cli {
namespace {

constexpr size_t kMaxLineBytes = size_t{16} << 20;

}  // namespace

LineReader::LineReader(const InputArguments& input) {
  if (input.file && input.prompt) throw UsageError("give either -p or -f, not both");
  if (input.prompt) {
    name_ = "-p";
    buffer_ = *input.prompt;
    ended_ = true;
    return;
  }
  const bool named = input.file && *input.file != kStandardStream;
  if (named) name_ = *input.file;
  descriptor_ = named ? open(name_.c_str(), O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
  if (descriptor_ < 0) reject_unreadable(name_);
  struct stat status {};
  if (fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode)) size_ = status.st_size;
}

LineReader::~LineReader() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::optional<LineReader::Line> LineReader::next(bool wait) {
  while (true) {
    if (std::optional<Line> line = take_buffered()) {
      if (line->text.find_first_not_of(" \t\f\v") != std::string::npos) return line;
      continue;
    }
    pollfd input{.fd = descriptor_, .events = POLLIN};
    if (ended_ || poll(&input, 1, wait ? -1 : 0) == 0) return std::nullopt;
    read_more();
  }
}

std::optional<LineReader::Line> LineReader::take_buffered() {
  if (start_ == buffer_.size()) return std::nullopt;
  if (std::exchange(after_carriage_return_, false) && buffer_[start_] == '\n') scanned_ = ++start_;
  scanned_ = std::min(buffer_.find_first_of("\r\n", scanned_), buffer_.size());
  std::string_view text = std::string_view(buffer_).substr(start_, scanned_ - start_);
  const std::string place = name_ + ", line " + std::to_string(lines_ + 1);
  if (text.size() > kMaxLineBytes) {
    throw Error(place + ": the line is over " + format_bytes(kMaxLineBytes));
  }
  if (scanned_ < buffer_.size()) {
    after_carriage_return_ = buffer_[scanned_++] == '\r';
  } else if (!ended_) {
    return std::nullopt;
  }
  start_ = scanned_;
  // Files that were joined have a mark wherever one of them began.
  text = without_byte_order_mark(text);
  require_utf8(text, name_, ++lines_);
  return Line{std::string(text), place, dropped_ + start_};
}

void LineReader::read_more() {
  buffer_.erase(0, start_);
  dropped_ += start_;
  scanned_ -= std::exchange(start_, 0);
  char block[65536];
  const ssize_t count = read(descriptor_, block, sizeof block);
  if (count < 0 && errno != EINTR) reject_unreadable(name_);
  if (count > 0) buffer_.append(block, count);
  ended_ = count == 0;
}

}  // namespace suri::cli
