#include "cli/input.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>
#include <utf8proc.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/plain_text.h"
#include "cli/console.h"

namespace suri::cli {
namespace {

constexpr size_t kMaxTextBytes = size_t{1} << 30;
constexpr int kQuietSeconds = 3;
constexpr int kFirstByteSeconds = 10;

void reject_binary(std::string_view bytes, const std::string& name) {
  if (bytes.find('\0') != std::string_view::npos) {
    throw Error(name + " is UTF-16 or binary; save it as UTF-8 text");
  }
}

std::string read_bytes(std::FILE* file, const std::string& name) {
  std::string bytes;
  char block[65536];
  while (const size_t count = std::fread(block, 1, sizeof block, file)) {
    reject_binary({block, count}, name);
    bytes.append(block, count);
    if (bytes.size() > kMaxTextBytes) throw Error(name + " is over " + format_bytes(kMaxTextBytes));
  }
  if (std::ferror(file) != 0) reject_unreadable(name);
  return bytes;
}

std::string decode(std::string_view bytes, const std::string& name, LineEnds line_ends) {
  bytes = without_byte_order_mark(bytes);
  require_utf8(bytes, name);
  if (line_ends == LineEnds::unchanged) return std::string(bytes);
  std::string text;
  for (; !bytes.empty(); bytes.remove_prefix(1)) {
    if (!bytes.starts_with("\r\n")) text += bytes[0] == '\r' ? '\n' : bytes[0];
  }
  return text;
}

std::string read_standard_input() {
  return decode(read_bytes(stdin, "standard input"), "standard input", LineEnds::newline);
}

}  // namespace

void reject_unreadable(const std::string& name) {
  throw Error("cannot read " + name + ": " + std::strerror(errno));
}

void require_utf8(std::string_view bytes, const std::string& name, size_t line) {
  reject_binary(bytes, name);
  while (!bytes.empty()) {
    utf8proc_int32_t code = 0;
    const auto length =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(bytes.data()), std::ssize(bytes), &code);
    if (length < 0) {
      fail("{} is not UTF-8 on line {}; save it as UTF-8 text", name, line);
    }
    if (code == '\n') ++line;
    bytes.remove_prefix(length);
  }
}

std::string read_text_file(const std::string& path, LineEnds line_ends) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"),
                                                             std::fclose);
  if (!file) reject_unreadable(path);
  return decode(read_bytes(file.get(), path), path, line_ends);
}

std::string read_input_file(const std::string& path) {
  return path == kStandardStream ? read_standard_input() : read_text_file(path);
}

std::optional<std::string> read_piped_text(Piped need) {
  // nohup leaves standard input open for writing only.
  const bool readable = (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) != O_WRONLY;
  if (!readable || isatty(STDIN_FILENO) != 0) return std::nullopt;
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  if (poll(&input, 1, kQuietSeconds * 1000) == 0) {
    note("Waiting for the text on standard input.");
    if (need == Piped::optional &&
        poll(&input, 1, (kFirstByteSeconds - kQuietSeconds) * 1000) == 0) {
      fail(
          "standard input was open but silent for {} seconds; add `-f -` to wait for its text, or "
          "</dev/null to answer without it",
          kFirstByteSeconds);
    }
  }
  return read_standard_input();
}

std::string read_text(const InputArguments& input) {
  if (input.texts.size() > 1) throw UsageError("give one -p or one -f, not both or several");
  if (!input.texts.empty()) {
    const TextSource& source = input.texts.front();
    return source.is_file ? read_input_file(source.value) : source.value;
  }
  if (auto piped = read_piped_text(Piped::required)) return std::move(*piped);
  throw UsageError("no text was given; use -p TEXT, -f FILE or a pipe");
}

std::string without_final_newline(std::string text) {
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

}  // namespace suri::cli
