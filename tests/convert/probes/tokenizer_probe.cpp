// tokenizer_probe GGUF
// tokenizer_probe FOLDER ROWS OUT   imports a Hugging Face folder into a GGUF file without tensors
//
// Then answers each line of input with a line of token ids. Texts are in hexadecimal after an "x".
//   encode ADD_SPECIAL PARSE_SPECIAL TEXT
//   pair TEXT TEXT                          the tokens, then their types
//   echo TEXT                               the bytes of the text, encoded and decoded again
//   time TEXT                               the nanoseconds that encoding took, then the tokens
//   ends

#include <cstdint>
#include <ctime>
#include <fstream>
#include <iostream>
#include <string>

#include "convert/tokenizer_import.h"
#include "formats/gguf.h"
#include "suri/error.h"
#include "text/tokenizer.h"

namespace {

void convert(const char* folder, int64_t rows, const char* path) {
  suri::Metadata metadata;
  metadata.set_text("general.architecture", "llama");
  suri::import_tokenizer(folder, rows, metadata);
  const uint64_t header[] = {0x0000'0003'4655'4747, 0, metadata.size()};  // "GGUF", version 3
  std::string bytes(reinterpret_cast<const char*>(header), sizeof header);
  metadata.encode(bytes);
  bytes.resize((bytes.size() + 31) / 32 * 32);
  std::ofstream(path, std::ios::binary) << bytes;
}

std::string read_text() {
  std::string hex;
  std::cin >> hex;
  std::string text;
  for (size_t at = 1; at < hex.size(); at += 2) {
    text += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
  }
  return text;
}

void print(std::span<const int32_t> numbers) {
  for (const int32_t number : numbers) std::cout << number << ' ';
}

void answer(const suri::Tokenizer& tokenizer, const std::string& command) {
  if (command == "encode") {
    suri::TokenizeOptions options;
    std::cin >> options.add_special >> options.parse_special;
    print(tokenizer.encode(read_text(), options));
  } else if (command == "time") {
    const std::string text = read_text();
    timespec start{};
    timespec end{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    const std::vector<suri::Token> tokens = tokenizer.encode(text, {.parse_special = true});
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    std::cout << (end.tv_sec - start.tv_sec) * 1'000'000'000 + end.tv_nsec - start.tv_nsec << ' ';
    print(tokens);
  } else if (command == "pair") {
    const std::string query = read_text();
    const suri::TokenPair pair = tokenizer.encode_pair(query, read_text());
    print(pair.tokens);
    print(pair.types);
  } else if (command == "echo") {
    for (const uint8_t byte : tokenizer.decode(tokenizer.encode(read_text(), {}), true)) {
      std::cout << int{byte} << ' ';
    }
  } else {
    print(tokenizer.end_tokens());
  }
  std::cout << '\n';
}

}  // namespace

int main(int count, char** arguments) try {
  std::ios::sync_with_stdio(false);
  if (count == 4) convert(arguments[1], std::stoll(arguments[2]), arguments[3]);
  const suri::Tokenizer tokenizer(suri::Gguf::open(arguments[count - 1]).metadata);
  for (std::string command; std::cin >> command;) answer(tokenizer, command);
} catch (const suri::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
