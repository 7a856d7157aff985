#include "backends/cuda/kv_cache.h"

namespace suri::cuda {
namespace {

uint64_t state_page_bytes(const State& state) {
  return uint64_t{kPageTokens} * state.heads *
         (slot_bytes(state.key_size, state.key_type == WeightType::Q8_0) +
          slot_bytes(state.key_size, state.value_type == WeightType::Q8_0));
}

}  // namespace

KvCache::KvCache(const Program& program, const Cut& cut, const Capacity& capacity)
    : program_(program) {
  for (const Instruction& instruction : cut.instructions(program)) {
    const std::optional<StateId> id = operands(instruction.operation).state;
    if (!id || offsets_.contains(*id)) continue;
    const State& state = program.states[*id];
    offsets_[*id] = arena_.plan(state_page_bytes(state) * capacity.pages_in(state.group));
  }
}

std::vector<uint64_t> KvCache::page_bytes() const {
  std::vector<uint64_t> bytes(program_.groups.size());
  for (const auto& [id, offset] : offsets_) {
    bytes[program_.states[id].group] += state_page_bytes(program_.states[id]);
  }
  return bytes;
}

void KvCache::allocate(const Device& device, Stream& stream) {
  memory_ = device.allocate(arena_.bytes(), "the KV cache");
  arena_.place_at(memory_.get());
  // Slots that were never written are multiplied by zero, so they must be finite.
  stream.clear(memory_.get(), arena_.bytes());
}

void KvCache::copy_page(Stream& stream, GroupId group, int from, int to) const {
  for (const auto& [id, offset] : offsets_) {
    if (program_.states[id].group != group) continue;
    const uint64_t bytes = state_page_bytes(program_.states[id]);
    stream.copy(arena_.at(offset + to * bytes), arena_.at(offset + from * bytes), bytes);
  }
}

DeviceCache KvCache::operator[](StateId id) const {
  const State& state = program_.states[id];
  return {arena_.at(offsets_.at(id)), state.group, state.heads};
}

}  // namespace suri::cuda
