// The small model that guesses for Gemma 4. It has no keys or values of its own: it attends to
// those of the large model's last stored layer of each kind, up to the position before its own.
//
// The large model lends those keys and values as it computes them, and the assistant stores each
// row one position later. The keys come already rotated, so the move does not change their angles.

#include <algorithm>

#include "base/error.h"
#include "models/architectures.h"
#include "models/gemma4.h"

namespace suri::models {
namespace {

/// Makes `large` lend the keys and values of its last store with that rotation, and returns the
/// store.
RopeStore lend_last_store(Program& large, RotationId rotation) {
  const auto has_rotation = [&](const Instruction& instruction) {
    const auto* store = std::get_if<RopeStore>(&instruction.operation);
    return store != nullptr && store->rotation == rotation;
  };
  const auto found =
      std::find_if(large.instructions.rbegin(), large.instructions.rend(), has_rotation);
  if (found == large.instructions.rend())
    fail("the model lacks a kind of layer that its assistant reads");
  RopeStore store = std::get<RopeStore>(found->operation);
  const Rotate turn{store.keys, large.states[store.state].key_size, store.key_norm, rotation,
                    large.add_value(large.values[store.keys].width, RowSet::tokens)};
  // Before the store, so that it does not come between that and its attention.
  large.instructions.insert(found.base() - 1, {turn, "lent_keys", found->layer});
  large.lent.insert(large.lent.end(), {turn.out, store.values});
  return store;
}

}  // namespace

void gemma4_assistant(Builder& model, Program& large) {
  Program& program = model.program;
  const auto feed = [&](ValueId like) {
    return program.fed.emplace_back(program.add_value(large.values[like].width, RowSet::tokens));
  };
  Embed embed = std::get<Embed>(large.instructions.front().operation);
  program.weights.push_back(large.weights[embed.tokens]);
  embed.tokens = 0;
  embed.out = program.add_value(program.weights[0].columns, RowSet::tokens);
  model.emit("token_embd", embed);
  model.network.vocabulary = program.weights[0].rows;
  const ValueId hidden = feed(large.hidden.value());

  std::array<AttentionOptions, 2> kinds = gemma4_attention(model);
  kinds[1].window = model.keys.size("attention.sliding_window");
  std::array<StateId, 2> states{};
  for (const RotationId kind : {0, 1}) {
    const RopeStore source = lend_last_store(large, kind);
    const State& sizes = large.states[source.state];
    const ValueId keys = feed(source.keys);
    RopeStore store{.queries = keys,
                    .keys = keys,
                    .values = feed(source.values),
                    .value_norm = source.value_norm};
    emit_store(model, store, {sizes.heads, sizes.key_size}, {.window = kinds[kind].window});
    states[kind] = store.state;
  }

  const ValueId both = model.narrow(model.join("nextn.join", embed.out, hidden), RowSet::kept);
  ValueId x = model.linear("nextn.pre_projection", both, model.width);
  model.for_layers([&](int /*layer*/) {
    const size_t kind = gemma4_window(model) > 0 ? 1 : 0;
    const ValueId attended =
        shared_attention(model, model.norm("attn_norm", x), states[kind], kinds[kind], {});
    x = finish_gemma4_layer(model, x, attended, {});
  });
  x = final_norm(model, x);
  program.hidden = model.linear("nextn.post_projection", x, model.width_of(hidden));
  program.logits = model.linear("token_embd", model.narrow(x, RowSet::scored), Tensors::kAny);
  model.network.head = Network::Head::next_token;
}

}  // namespace suri::models
