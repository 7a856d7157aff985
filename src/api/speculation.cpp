#include "api/speculation.h"

#include <algorithm>
#include <cstdlib>

#include "api/source.h"
#include "base/log.h"
#include "base/os/path.h"
#include "engine/drafter.h"
#include "engine/lookup.h"
#include "hub/hub.h"
#include "text/tokenizer.h"

namespace suri {
namespace {

/// The models of one family pad their vocabularies to different sizes.
constexpr int kMostPaddingTokens = 512;

/// Control tokens may differ: they do between a base model and its chat version, and a wrong guess
/// does no harm.
void check_same_tokens(const Tokenizer& model, const Tokenizer& draft) {
  constexpr std::string_view kAdvice = "use a draft model of the same family";
  if (std::abs(model.size() - draft.size()) > kMostPaddingTokens) {
    fail("the draft model's vocabulary has {} tokens, but the model's has {}; {}", draft.size(),
         model.size(), kAdvice);
  }
  for (Token token = 0; token < std::min(model.size(), draft.size()); ++token) {
    const std::string_view wanted = model.piece(token, false);
    const std::string_view found = draft.piece(token, false);
    if (wanted.empty() || found.empty() || wanted == found) continue;
    fail(R"(token {} is "{}" in the draft model's vocabulary, but "{}" in the model's; {})", token,
         printable(found), printable(wanted), kAdvice);
  }
}

void add_draft(Setup& setup, const Gguf& file, const Gguf& draft) {
  if (is_assistant(draft) && file.metadata.text("general.architecture") != "gemma4") {
    fail("{} is an assistant, which can guess only for Gemma 4", os::to_text(draft.path));
  }
  const bool is_companion =
      is_assistant(draft) ||
      (has_predictor(draft) && draft.find("blk.0.attn_norm.weight") == nullptr);
  if (!is_companion) {
    setup.add_draft_model(draft);
    if (!setup.draft_network.value().predicts_tokens()) {
      fail("{}: it cannot generate text, so it cannot be a draft model", os::to_text(draft.path));
    }
  }
  const Tokenizer tokenizer = naming(file, [&] { return Tokenizer(file.metadata); });
  naming(draft, [&] { check_same_tokens(tokenizer, Tokenizer(draft.metadata)); });
  if (is_companion) setup.add_predictor(draft);
}

/// Nobody asked for it and no answer depends on it, so one that is faulty is only left out.
void add_own_predictor(Setup& setup, const Gguf& file) {
  try {
    if (has_predictor(file)) return setup.add_predictor(file);
    if (const auto companion = find_companion(file.path, Companion::predictor))
      add_draft(setup, file, Gguf::open(*companion));
  } catch (const Error& error) {
    setup.draft_network.reset();
    warn("guessing without the prediction layer: {}", error.what());
  }
}

}  // namespace

void add_guessing(Setup& setup, const Gguf& file, const LoadOptions& options) {
  if (options.draft_tokens == 0) return;
  if (options.draft_model.empty()) {
    if (setup.network.predicts_tokens() && can_use_predictor(file)) add_own_predictor(setup, file);
    return;
  }
  if (!setup.network.predicts_tokens()) {
    fail("{} cannot generate text, so it has no use for a draft model", os::to_text(file.path));
  }
  add_draft(setup, file,
            open_model(options.draft_model,
                       {.progress = options.progress, .draft_tokens = 0, .vision = false}));
}

Setup set_up_with_draft(const Gguf& file, const LoadOptions& options) {
  Setup setup(file, options);
  add_guessing(setup, file, options);
  setup.join_job();
  setup.leave_out_crowding_projector();
  return setup;
}

std::unique_ptr<Guesser> make_guesser(const Setup& setup, const Deployment& deployment,
                                      const LoadOptions& options) {
  if (options.draft_tokens == 0 || !setup.network.predicts_tokens()) return nullptr;
  Runner& runner = *deployment.parts[0].runner;
  if (!setup.draft_network) {
    return make_lookup(setup.network.program, runner.row_cost(), options.draft_tokens);
  }
  const Network& draft = *setup.draft_network;
  const Deployment::Part& part = deployment.parts[1];
  const int planned = part.plan.capacity.context;
  const int context = draft.has_learned_positions ? std::min(draft.context, planned) : planned;
  return make_drafter(setup.network.program, runner,
                      {draft.program, *part.runner, part.plan, draft.vocabulary, context},
                      options.draft_tokens);
}

}  // namespace suri
