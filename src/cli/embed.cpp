#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <filesystem>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/embed_records.h"
#include "cli/line_reader.h"
#include "cli/loading.h"

namespace suri::cli {
namespace {

// The text in flight is several batches' worth, at the usual four or so bytes a token.
constexpr size_t kFlightBytesPerBatchToken = 32;
constexpr int kLeastBatchTokens = 512;
// What an input weighs besides its text, so that their number is bounded too.
constexpr size_t kBytesPerInput = 8;

bool has_extension(const std::optional<std::string>& path, const char* extension) {
  return path && strcasecmp(std::filesystem::path(*path).extension().c_str(), extension) == 0;
}

EmbeddingWriter::Form output_form(const EmbedArguments& embed, const Model& model) {
  using Form = EmbeddingWriter::Form;
  const bool per_token = embed.request.pooling.value_or(model.default_pooling()) == Pooling::none;
  if (!has_extension(embed.output, ".npy")) {
    return per_token ? Form::json_vector_per_token : Form::json_vector;
  }
  if (per_token) {
    throw UsageError("a .npy file holds one vector an input; add --pooling mean, cls or last");
  }
  return Form::npy;
}

/// Loads the model, unless `output` is one of its files. Their names are in its header.
Model load_apart_from(const std::string& output, const Arguments& arguments) {
  const auto resolve = [&](const std::string& source) {
    const ModelInfo info = Model::inspect(source, {.progress = arguments.load.progress});
    refuse_input_as_output(output, info.files);
    return info.path.string();
  };
  LoadOptions options = arguments.load;
  if (!options.draft_model.empty()) options.draft_model = resolve(options.draft_model);
  return load_model(resolve(arguments.model), options);
}

/// Keeps the engine supplied with lines, and writes their results in order. Each line is a request
/// of its own, which the engine batches with the others, so that a failure can name it.
class EmbedPipeline {
 public:
  EmbedPipeline(const Arguments& arguments, Model& model, LineReader& reader,
                EmbeddingWriter& writer)
      : arguments_(arguments.embed),
        model_(model),
        reader_(reader),
        writer_(writer),
        json_lines_(arguments_.json_lines.value_or(arguments_.field ||
                                                   has_extension(arguments.input.file, ".jsonl") ||
                                                   has_extension(arguments.input.file, ".ndjson"))),
        budget_(kFlightBytesPerBatchToken *
                std::max(model.memory().batch_tokens, kLeastBatchTokens)),
        shows_progress_(arguments_.output || isatty(STDOUT_FILENO) == 0) {}

  void run() {
    while (true) {
      const bool has_room = jobs_.size() < 2 || flight_bytes_ < budget_;
      const bool has_result = !jobs_.empty() && jobs_.front().result.ready();
      if (has_room && !has_result && start_next()) continue;
      if (jobs_.empty()) return;
      finish_oldest();
    }
  }

  size_t tokens() const { return tokens_; }
  size_t truncated() const { return truncated_; }

 private:
  struct Job {
    std::string id;
    std::string place;
    uint64_t input_end;
    size_t bytes;
    PendingEmbeddings result;
  };

  /// False if there is no line. It waits for one only when no result is owed.
  bool start_next() {
    try {
      const std::optional<LineReader::Line> line = reader_.next(jobs_.empty());
      if (line) start(*line);
      return line.has_value();
    } catch (const Error&) {
      // What has been written must not depend on how far ahead the reading was.
      while (!jobs_.empty()) finish_oldest();
      throw;
    }
  }

  void start(const LineReader::Line& line) {
    const bool first = jobs_.empty() && writer_.count() == 0;
    if (first && !json_lines_ && !arguments_.json_lines && is_json_object(line.text)) {
      note(
          "suri: warning: the input looks like JSON Lines but is read as text; see --input-format");
    }
    try {
      EmbedRecord record = json_lines_ ? parse_record(line.text, arguments_.field.value_or("text"))
                                       : EmbedRecord{line.text};
      const size_t bytes = kBytesPerInput + record.text.size() + record.id.size();
      EmbeddingRequest request = arguments_.request;
      request.inputs.emplace_back(std::move(record.text));
      jobs_.push_back({std::move(record.id), line.place, line.end, bytes, submit(request)});
      flight_bytes_ += bytes;
    } catch (const Error& error) {
      throw Error(line.place + ": " + error.what());
    }
  }

  PendingEmbeddings submit(const EmbeddingRequest& request) {
    try {
      return model_.embed(request);
    } catch (const Error& error) {
      const std::vector<Token> tokens = model_.vocabulary().tokenize(
          std::get<std::string>(request.inputs.front()), {.add_special = true});
      if (std::ssize(tokens) <= model_.memory().context) throw;
      throw Error(std::string(error.what()) + "; split it, or add --truncate");
    }
  }

  void finish_oldest() {
    Job& job = jobs_.front();
    Embedding embedding;
    try {
      embedding = std::move(job.result.get().front());
    } catch (const Error& error) {
      throw Error(job.place + ": " + error.what());
    }
    writer_.write(job.id, embedding);
    tokens_ += embedding.tokens;
    truncated_ += embedding.truncated ? 1 : 0;
    if (shows_progress_) show_count("embedding", writer_.count(), job.input_end, reader_.size());
    flight_bytes_ -= job.bytes;
    jobs_.pop_front();
  }

  const EmbedArguments& arguments_;
  Model& model_;
  LineReader& reader_;
  EmbeddingWriter& writer_;
  bool json_lines_;
  size_t budget_;
  /// Not when the results scroll by on the terminal.
  bool shows_progress_;
  std::deque<Job> jobs_;
  size_t flight_bytes_ = 0;
  size_t tokens_ = 0;
  size_t truncated_ = 0;
};

}  // namespace

void embed_command(const Arguments& arguments) {
  const EmbedArguments& embed = arguments.embed;
  const InputArguments& input = arguments.input;
  const std::string output = embed.output.value_or("/dev/stdout");
  refuse_input_as_output(output, arguments.inputs);
  std::optional<OutputFile> file;
  if (embed.output) {
    OutputFile::clean_up_on_signals();
    file.emplace(output);
    if (file->is_stream() && has_extension(output, ".npy")) {
      throw UsageError("a .npy file cannot be a pipe or a device, as its header is written last");
    }
  }
  LineReader reader(input);
  Model model = load_apart_from(output, arguments);
  model.embed(embed.request);  // with no inputs, to refuse a bad setting without blaming a line
  const int dimensions = embed.request.dimensions;
  const int width = dimensions > 0 ? dimensions : model.embedding_width();
  EmbeddingWriter writer(file ? &*file : nullptr, output_form(embed, model), width);
  if (!input.file && !input.prompt && isatty(STDIN_FILENO) != 0) {
    note("Type one text a line, and Ctrl-D to end.");
  }

  const auto started = std::chrono::steady_clock::now();
  EmbedPipeline pipeline(arguments, model, reader, writer);
  pipeline.run();
  writer.finish();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;
  std::string summary =
      format("embedded %zu %s (%zu tokens) in %.1f s", writer.count(),
             writer.count() == 1 ? "input" : "inputs", pipeline.tokens(), elapsed.count());
  if (pipeline.truncated() > 0) {
    summary += format("; %zu cut to %d tokens", pipeline.truncated(), model.memory().context);
  }
  note(summary);
}

}  // namespace suri::cli
