// Reads lines of the form "STOP... | PIECE...", each word in hexadecimal with an "x" before it.
// Prints, in the same form, the text after each piece, the flushed text and the stop string.

#include <iostream>
#include <sstream>

#include "base/error.h"
#include "text/reply_text.h"

namespace {

std::vector<std::string> read_words(std::istream& line) {
  std::vector<std::string> words;
  for (std::string hex; line >> hex && hex != "|";) {
    words.emplace_back();
    for (size_t i = 1; i < hex.size(); i += 2) {
      words.back() += static_cast<char>(std::stoi(hex.substr(i, 2), nullptr, 16));
    }
  }
  return words;
}

void write_word(std::string_view bytes) {
  std::cout << " x";
  for (const unsigned char byte : bytes) std::cout << suri::format("{:02x}", unsigned{byte});
}

}  // namespace

int main() try {
  for (std::string line; std::getline(std::cin, line); std::cout << '\n') {
    std::istringstream words(line);
    suri::ReplyText reply(read_words(words));
    for (const std::string& piece : read_words(words)) write_word(reply.push(piece));
    write_word(reply.flush());
    write_word(reply.stopped_by().value_or(""));
  }
} catch (const suri::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
