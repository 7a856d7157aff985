#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/output_file.h"
#include "server/server.h"
#include "suri/embedding.h"
#include "suri/error.h"
#include "suri/generation.h"
#include "suri/options.h"

namespace suri::cli {

/// A command line that cannot be understood.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// As a file's name, this is standard input or output.
constexpr const char* kStandardStream = "-";

struct InputArguments {
  std::optional<std::string> prompt;
  std::optional<std::string> file;
  /// Read backslash escapes in texts on the command line.
  bool escape = true;
};

struct ChatArguments {
  std::optional<std::string> system;
  std::optional<std::string> system_file;
  /// Whether to use the chat template. Unset, it is used if the model has one.
  std::optional<bool> conversation;
  bool interactive = false;
  std::optional<bool> color;
};

struct TokenizeArguments {
  TokenizeOptions options{.add_special = true, .parse_special = true};
  bool ids_only = false;
  bool show_count = false;
};

struct EmbedArguments {
  /// Everything but the inputs.
  EmbeddingRequest request;
  /// Unset, the file's name decides.
  std::optional<bool> json_lines;
  std::optional<std::string> field;
  std::optional<std::string> output;
};

struct BenchArguments {
  /// Every value of -m.
  std::vector<std::string> models;
  std::vector<int> prompt_sizes;
  std::vector<int> generation_sizes;
  std::vector<int> depths;
  std::vector<int> threads;
  std::vector<int> streams;
  int repetitions = 5;
  bool warm_up = true;
  bool json = false;
};

/// A model that `serve` is given.
struct ServedArgument {
  /// Unset while only its alias or its file has been read.
  std::optional<std::string> source;
  std::string hub_file;
  std::string alias;
};

struct Arguments {
  std::string model;
  /// A file of the repository `model`.
  std::string hub_file;
  LoadOptions load;
  /// Everything but the prompt.
  Request request;
  InputArguments input;
  ChatArguments chat;
  TokenizeArguments tokenize;
  EmbedArguments embed;
  BenchArguments bench;
  server::ServerOptions server;
  std::vector<ServedArgument> served;
  /// What no output may replace: the models, standard input and the value of every FILE flag.
  InputFiles inputs;
  /// Of `convert`.
  std::string output;
  std::string type = "Q8_0";
  /// Of `perplexity`; negative is all.
  int chunks = -1;
};

using CommandFunction = void (*)(const Arguments&);

/// Fills `arguments` from the words after the program's name, and returns the command that they
/// name. Returns null after printing the help or the version.
CommandFunction parse_command_line(const std::vector<std::string>& words, Arguments& arguments);

}  // namespace suri::cli
