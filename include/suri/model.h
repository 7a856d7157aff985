#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "suri/cancel.h"
#include "suri/chat.h"
#include "suri/embedding.h"
#include "suri/generation.h"
#include "suri/options.h"
#include "suri/token.h"

#pragma GCC visibility push(default)
namespace suri {

struct ModelInfo {
  std::filesystem::path path;
  std::string name;
  std::string architecture;
  uint64_t parameters = 0;
  uint64_t file_bytes = 0;
  /// Each weight type with its number of tensors, the type that holds the most bytes first.
  std::vector<std::pair<std::string, int>> weight_types;
  /// Every key with its value as text, in the file's order. Long arrays are abridged.
  std::vector<std::pair<std::string, std::string>> metadata;
  /// `path`, and the later parts of a split model.
  std::vector<std::filesystem::path> files;
  /// `sampling.over()` is what a request should start from.
  SamplingDefaults sampling;
  /// The file with the part that reads images, which may be `path`. Empty if there is none.
  std::filesystem::path projector;
};

/// A model's tokenizer and chat template. It needs no weights, and is safe to share between
/// threads.
class Vocabulary {
 public:
  /// `source` is a GGUF file, a Hugging Face folder or "owner/repo[:quant]".
  static Vocabulary load(const std::string& source, const LoadOptions& options = {});

  int size() const;
  std::optional<Token> bos() const;
  std::optional<Token> eos() const;
  /// EOS, an end of turn, or their like.
  bool ends_reply(Token token) const;

  std::vector<Token> tokenize(std::string_view text, TokenizeOptions options = {}) const;
  /// The bytes that `tokens` spell, which need not be valid UTF-8.
  std::string detokenize(std::span<const Token> tokens, bool render_special = true) const;
  /// The bytes that one token adds in the middle of a text.
  std::string piece(Token token) const;

  bool has_chat_template() const;
  /// The template's source, byte for byte; ChatML's if the model has none.
  std::string_view chat_template() const;
  /// Returns `request` with the prompt, grammar, preserved tokens and reader that `conversation`
  /// needs; ChatML if the model has no template. The text of a control token inside a message stays
  /// text. The request's grammar or schema governs the reply's content: the model may still reason
  /// first, or call a tool instead. Throws if the conversation is invalid or the template refuses
  /// it.
  Chat chat(const ChatRequest& conversation, Request request = {}) const;
  /// Whether the model has a projector, and so takes images.
  bool can_see() const;
  /// Appends an image to a prompt that is not a chat's, with the tokens that the model has around
  /// one. Throws unless it `can_see`.
  void add_image(const Image& image, Request& request) const;
  /// Throws if the model has no fill-in-the-middle tokens. The text of a control token stays text.
  std::vector<Token> infill_prompt(const InfillRequest& request) const;

 private:
  friend class Model;
  struct State;
  explicit Vocabulary(std::shared_ptr<const State> state);
  std::shared_ptr<const State> state_;
};

/// A loaded model. Requests from any number of threads are batched together.
class Model {
 public:
  /// `source` is a GGUF file, a Hugging Face folder or "owner/repo[:quant]".
  explicit Model(const std::string& source, const LoadOptions& options = {});
  Model(Model&& other) noexcept;
  Model& operator=(Model&& other) noexcept;
  /// Cancels the requests in progress.
  ~Model();

  /// Describes a model from its header.
  static ModelInfo inspect(const std::string& source, const LoadOptions& options = {});
  /// What loading would take. Throws, as loading does, when the model cannot run or cannot fit.
  static MemoryPlan plan(const std::string& source, const LoadOptions& options = {});
  /// Runs a short prompt through `options.device` and the reference, one operation at a time.
  static std::vector<OperationCheck> check(const std::string& source,
                                           const LoadOptions& options = {});

  const ModelInfo& info() const;
  const MemoryPlan& memory() const;
  const Vocabulary& vocabulary() const;
  /// False for an encoder.
  bool can_generate() const;
  bool can_rerank() const;
  int embedding_width() const;
  Pooling default_pooling() const;

  /// Queues a request, or throws if it is invalid. `on_update` is called, on the engine's thread,
  /// whenever there is an update to take; it must return quickly and must not use the generation.
  /// It is not called once the generation is destroyed.
  Generation generate(Request request, const std::function<void()>& on_update = {});
  /// Queues several replies as one request, and returns the choices of each prompt in turn. They
  /// share what is compiled from `request`, and take turns with the requests that come later.
  std::vector<Generation> generate_all(Request request, Fanout fanout,
                                       const std::function<void()>& on_update = {});

  /// These queue a request, or throw if any of its inputs is invalid. `on_ready` is called once,
  /// under the terms of `on_update`; for a request with no inputs, before the call returns.
  PendingEmbeddings embed(const EmbeddingRequest& request, std::function<void()> on_ready = {});
  PendingEmbeddings rerank(const RerankRequest& request, std::function<void()> on_ready = {});

  /// Those of `LoadOptions::adapters`, with the scales that a request gets unless it has its own.
  std::vector<Adapter> adapters() const;
  /// Sets those scales, one for each adapter, for the requests that come later.
  void set_adapter_scales(std::span<const float> scales);

  Activity activity() const;

  /// Returns and resets the times gathered under `LoadOptions::profile`.
  std::vector<OperationProfile> take_profile();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The GGUF file for a file, a Hugging Face folder or "owner/repo[:quant]", downloading and
/// converting whatever is not yet in the cache. A model that could not be loaded, with these
/// `LoadOptions::overrides`, is refused before its weights are fetched. Its projector is fetched
/// too.
std::filesystem::path pull(const std::string& source, const Progress& progress = {},
                           const std::vector<std::string>& overrides = {});
/// The same for a load with these options, which say whether to fetch a projector, and which.
std::filesystem::path pull_for(const std::string& source, const LoadOptions& options);
/// Where an `Adapter::source` is on this machine. For "owner/repo", that is the folder with its
/// PEFT files, or else its one GGUF adapter, downloaded if need be.
std::filesystem::path pull_adapter(const std::string& source, const Progress& progress = {});

/// Writes `source` as a GGUF file of `type`: F32, F16, BF16, Q8_0, Q4_0, Q4_K_M, Q5_K_M or Q6_K.
/// A checkpoint's projector goes beside it, named "mmproj-" and then the same. Each file appears
/// whole or not at all. Returns the files, with `output` first.
std::vector<std::filesystem::path> convert(const std::string& source,
                                           const std::filesystem::path& output,
                                           std::string_view type, const Progress& progress = {},
                                           bool with_projector = true);

struct CachedModel {
  /// Such as "owner/repo:Q4_K_M".
  std::string name;
  std::filesystem::path path;
};

/// The GGUF files that are whole in the cache, by name. Nothing is downloaded or converted.
std::vector<CachedModel> cached_models();
/// The same for those directly in `folder`, each named as its file is. Projectors are left out.
std::vector<CachedModel> models_in(const std::filesystem::path& folder);

/// The CPU, and every GPU that a driver reports. The first call on a machine may time an integrated
/// GPU, to learn which "auto" prefers.
std::vector<DeviceInfo> devices();
/// Why a driver will do no more work until this program is restarted, as CUDA after a kernel's
/// fault; or empty. It loads no driver.
std::string device_fault();

std::string_view version();

}  // namespace suri
#pragma GCC visibility pop
