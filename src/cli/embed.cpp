#include <algorithm>
#include <chrono>
#include <deque>

#include "base/format.h"
#include "base/os/path.h"
#include "base/os/terminal.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/embed_input.h"
#include "cli/embedding_writer.h"
#include "cli/flag_values.h"
#include "cli/loading.h"

namespace suri::cli {
namespace {

// The text in flight is several batches' worth, at the usual four or so bytes a token.
constexpr size_t kFlightBytesPerBatchToken = 32;
constexpr int kLeastBatchTokens = 512;
// What an input weighs besides its text, so that their number is bounded too.
constexpr size_t kBytesPerInput = 8;

bool writes_npy(const EmbedArguments& embed) {
  return embed.output && upper_extension(*embed.output) == ".NPY";
}

EmbeddingWriter::Form output_form(const EmbedArguments& embed, const Model& model) {
  using Form = EmbeddingWriter::Form;
  const bool per_token = embed.request.pooling.value_or(model.default_pooling()) == Pooling::none;
  if (!writes_npy(embed)) {
    return per_token ? Form::json_vector_per_token : Form::json_vector;
  }
  if (per_token) {
    throw UsageError("a .npy file holds one vector an input; add --pooling mean, cls or last");
  }
  return Form::npy;
}

/// Loads the model, unless `output` is one of its files. Their names are in its header.
Model load_apart_from(const std::filesystem::path& output, const Arguments& arguments) {
  const auto resolve = [&](const std::string& source, const LoadOptions& options) {
    const ModelInfo info = Model::inspect(source, options);
    refuse_input_as_output(output, info.files);
    return os::to_text(info.path);
  };
  LoadOptions options = arguments.load;
  if (!options.draft_model.empty()) {
    options.draft_model =
        resolve(options.draft_model, {.progress = options.progress, .vision = false});
  }
  return load_model(resolve(arguments.model, options), options);
}

/// Keeps the engine supplied with records, and writes their results in order. Each is a request
/// of its own, which the engine batches with the others, so that a failure can name it.
class EmbedPipeline {
 public:
  EmbedPipeline(const Arguments& arguments, Model& model, EmbedInput& input,
                EmbeddingWriter& writer)
      : arguments_(arguments.embed),
        model_(model),
        input_(input),
        writer_(writer),
        budget_(kFlightBytesPerBatchToken *
                std::max(model.memory().batch_tokens, kLeastBatchTokens)),
        shows_progress_(arguments_.output || !os::is_terminal(os::Stream::output)) {}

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
  size_t without_text() const { return without_text_; }

 private:
  struct Job {
    std::string id;
    std::string place;
    uint64_t input_end;
    size_t bytes;
    PendingEmbeddings result;
  };

  /// False if there is no record. It waits for one only when no result is owed.
  bool start_next() {
    try {
      std::optional<EmbedRecord> record = input_.next(jobs_.empty());
      if (!record) return false;
      start(std::move(*record));
      return true;
    } catch (const Error&) {
      // What has been written must not depend on how far ahead the reading was.
      while (!jobs_.empty()) finish_oldest();
      throw;
    }
  }

  void start(EmbedRecord record) {
    const size_t bytes = kBytesPerInput + record.text.size() + record.id.size();
    without_text_ += record.text.empty() ? 1 : 0;
    EmbeddingRequest request = arguments_.request;
    request.inputs.emplace_back(std::move(record.text));
    try {
      jobs_.push_back(
          {std::move(record.id), record.place, input_.bytes_read(), bytes, submit(request)});
    } catch (const Error& error) {
      throw Error(record.place + ": " + error.what());
    }
    flight_bytes_ += bytes;
  }

  PendingEmbeddings submit(const EmbeddingRequest& request) {
    try {
      return model_.embed(request);
    } catch (const Error& error) {
      if (!server::is_input_too_long(error)) throw;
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
    if (shows_progress_) show_count("embedding", writer_.count(), job.input_end, input_.size());
    flight_bytes_ -= job.bytes;
    jobs_.pop_front();
  }

  const EmbedArguments& arguments_;
  Model& model_;
  EmbedInput& input_;
  EmbeddingWriter& writer_;
  size_t budget_;
  /// Not when the results scroll by on the terminal.
  bool shows_progress_;
  std::deque<Job> jobs_;
  size_t flight_bytes_ = 0;
  size_t tokens_ = 0;
  size_t truncated_ = 0;
  size_t without_text_ = 0;
};

}  // namespace

void embed_command(const Arguments& arguments) {
  const EmbedArguments& embed = arguments.embed;
  const std::filesystem::path output =
      os::to_path(embed.output.value_or(os::path_of(os::Stream::output)));
  refuse_input_as_output(output, arguments.inputs);
  std::optional<OutputFile> file;
  if (embed.output) {
    os::DraftFile::clean_up_on_signals();
    file.emplace(output);
    if (file->is_stream() && writes_npy(embed)) {
      throw UsageError("a .npy file cannot be a pipe or a device, as its header is written last");
    }
  }
  EmbedInput input(arguments);
  Model model = load_apart_from(output, arguments);
  model.embed(embed.request);  // with no inputs, to refuse a bad setting without blaming a line
  const int dimensions = embed.request.dimensions;
  const int width = dimensions > 0 ? dimensions : model.embedding_width();
  EmbeddingWriter writer(file ? &*file : nullptr, output_form(embed, model), width);
  if (arguments.input.texts.empty() && os::is_terminal(os::Stream::input)) {
    note("Type one text a line, and Ctrl-D to end.");
  }

  const auto started = std::chrono::steady_clock::now();
  EmbedPipeline pipeline(arguments, model, input, writer);
  pipeline.run();
  writer.finish();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;
  std::string summary =
      format("embedded {} {} ({} tokens) in {:.1f} s", writer.count(),
             writer.count() == 1 ? "input" : "inputs", pipeline.tokens(), elapsed.count());
  if (pipeline.truncated() > 0) {
    summary += format("; {} cut to {} tokens", pipeline.truncated(), model.memory().context);
  }
  if (pipeline.without_text() > 0) summary += format("; {} had no text", pipeline.without_text());
  note(summary);
}

}  // namespace suri::cli
