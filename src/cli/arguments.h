#pragma once

#include <climits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/output_file.h"
#include "server/server.h"
#include "suri/embedding.h"
#include "suri/error.h"
#include "suri/generation.h"
#include "suri/options.h"
#include "suri/quantize.h"

namespace suri::cli {

/// A command line that cannot be understood.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// Thrown by a flag that asks for something that suri cannot do. It says why, or what to use.
class UnsupportedFlag : public Error {
 public:
  using Error::Error;
};

/// As a file's name, this is standard input or output.
constexpr const char* kStandardStream = "-";

/// The value of one -p or -f.
struct TextSource {
  std::string value;
  bool is_file = false;

  static TextSource standard_input() { return {kStandardStream, true}; }
  bool is_standard_input() const { return is_file && value == kStandardStream; }
};

struct InputArguments {
  /// In the order given.
  std::vector<TextSource> texts;
  /// Read backslash escapes in texts on the command line.
  bool escape = true;
};

struct ChatArguments {
  /// The words after the model.
  std::vector<std::string> question;
  std::optional<std::string> system;
  std::optional<std::string> system_file;
  /// The files of the pictures that go with the first message.
  std::vector<std::string> images;
  /// Whether to use the chat template. Unset, it is used if the model has one.
  std::optional<bool> conversation;
  bool interactive = false;
  bool single_turn = false;
  /// What happens when the context is full.
  bool drops_turns = true;
  bool keeps_first_turn = false;
  std::optional<bool> color;
};

struct TokenizeArguments {
  TokenizeOptions options{.add_special = true, .parse_special = true};
  bool ids_only = false;
  bool show_count = false;
};

enum class InputFormat { text, table, json, json_lines };

struct EmbedArguments {
  /// Everything but the inputs.
  EmbeddingRequest request;
  /// Unset, the file's name decides.
  std::optional<InputFormat> format;
  std::optional<std::string> field;
  std::optional<std::string> output;
};

struct BenchArguments {
  std::vector<int> prompt_sizes;
  std::vector<int> generation_sizes;
  std::vector<int> depths;
  std::vector<int> threads;
  std::vector<int> streams;
  int repetitions = 5;
  bool warm_up = true;
  bool json = false;
};

struct QuantizeArguments {
  /// What follows the model: [OUTPUT] TYPE [THREADS].
  std::vector<std::string> words;
  QuantizeOptions options;
  bool dry_run = false;
  /// Of `imatrix`, but for its text.
  Calibration calibration;
};

struct ModelArgument {
  /// Empty while only its alias or its file has been read. After parsing, it includes `hub_file`.
  std::string source;
  std::string hub_file;
  /// Names, with commas between them.
  std::string alias;
};

struct Arguments {
  /// Only `serve` and `bench` take several.
  std::vector<ModelArgument> models;
  /// The source of the first.
  std::string model;
  LoadOptions load;
  /// These take effect in `load` once all the flags are read: a factor for every adapter's scale,
  /// the values of -ot, and whether chat templates are to keep earlier thoughts.
  float adapter_factor = 1;
  std::vector<std::string> tensor_placements;
  std::optional<bool> preserves_reasoning;
  /// Of -b and -ub so far.
  int least_batch_hint = INT_MAX;
  /// `request_for` puts these five together with a model's defaults.
  Request request;
  std::vector<std::pair<const SamplingSetting*, SettingValue>> sampling_choices;
  std::optional<std::vector<SamplerStep>> sampler_order;
  bool shifts_context = false;
  int kept_in_shift = 0;
  InputArguments input;
  ChatArguments chat;
  TokenizeArguments tokenize;
  EmbedArguments embed;
  BenchArguments bench;
  QuantizeArguments quantize;
  server::ServerOptions server;
  /// Whether `serve` is to act as opening a file does.
  bool opens_browser = false;
  bool uses_mpi = false;
  std::string log_file;
  /// What no output may replace: the models, standard input and the value of every FILE flag.
  InputFiles inputs;
  /// Of `convert` and `imatrix`.
  std::string output;
  std::optional<std::string> type;
  /// Of `perplexity`; negative is all.
  int chunks = -1;
};

using CommandFunction = void (*)(const Arguments&);

/// Fills `arguments` from the words after the program's name, and returns the command that they
/// name. Returns null after printing the help or the version.
CommandFunction parse_command_line(const std::vector<std::string>& words, Arguments& arguments);

}  // namespace suri::cli
