#include "cli/input.h"

#include <utf8proc.h>

#include <chrono>

#include "base/error.h"
#include "base/os/file.h"
#include "base/os/file_names.h"
#include "base/os/path.h"
#include "base/os/terminal.h"
#include "base/plain_text.h"
#include "cli/console.h"

namespace suri::cli {
namespace {

constexpr size_t kMaxTextBytes = size_t{1} << 30;
constexpr std::chrono::seconds kQuietTime{3};
constexpr std::chrono::seconds kFirstByteTime{10};

void reject_binary(std::string_view bytes, const std::string& name) {
  if (bytes.find('\0') != std::string_view::npos) {
    throw Error(name + " has a NUL byte, so it is UTF-16 or binary; save it as UTF-8 text");
  }
}

std::string read_bytes(const os::File& file) {
  std::string bytes;
  char buffer[65536];
  for (std::string_view block; !(block = file.read(buffer)).empty();) {
    reject_binary(block, file.name());
    bytes += block;
    if (bytes.size() > kMaxTextBytes)
      fail("{} is over {}", file.name(), format_bytes(kMaxTextBytes));
  }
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
  return decode(read_bytes(os::File::standard_input()), "standard input", LineEnds::newline);
}

}  // namespace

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
  return decode(read_bytes(os::File::open(os::to_path(path))), path, line_ends);
}

std::string read_regular_text_file(const std::string& path) {
  return decode(read_bytes(os::File::open_regular(os::to_path(path))), path, LineEnds::newline);
}

std::string read_input_file(const std::string& path) {
  return path == kStandardStream ? read_standard_input() : read_text_file(path);
}

std::optional<std::string> read_piped_text(Piped need) {
  if (!os::has_piped_input()) return std::nullopt;
  if (const os::File input = os::File::standard_input(); !input.is_ready_within(kQuietTime)) {
    note("Waiting for the text on standard input.");
    if (need == Piped::optional && !input.is_ready_within(kFirstByteTime - kQuietTime)) {
      fail(
          "standard input was open but silent for {} seconds; add `-f -` to wait for its text, or "
          "<{} to answer without it",
          kFirstByteTime.count(), os::is_plain_file_name("NUL") ? "/dev/null" : "NUL");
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
