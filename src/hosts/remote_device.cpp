#include "hosts/remote_device.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace suri::hosts {
namespace {

/// For destructors. Waiting means that the memory is free when they return.
template <class... Things>
void call_ignoring_errors(Line& line, const Things&... things) {
  line.post(things...);
  try {
    line.reply(false);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): whoever used the device has heard
  }
}

/// A step is one round trip: its inputs go with the batch, and its outputs come with the reply.
/// Only logits stay where they are until they are read.
class RemoteSegment final : public Segment {
 public:
  RemoteSegment(Line& line, const Program& program, const Cut& cut, const Capacity& capacity)
      : line_(line), program_(program), cut_(cut) {
    line_.post(Ask::compile, cut_.begin, cut, capacity);
  }
  RemoteSegment(const RemoteSegment&) = delete;
  RemoteSegment& operator=(const RemoteSegment&) = delete;
  ~RemoteSegment() override { call_ignoring_errors(line_, Ask::drop, cut_.begin); }

  void write(ValueId value, std::span<const float> rows) override {
    inputs_.resize(cut_.inputs.size());
    inputs_[index_in(cut_.inputs, value)].assign(rows.begin(), rows.end());
  }

  void run(const Batch& batch, std::span<double> seconds) override {
    Reader reply = line_.call(Ask::run, cut_.begin, inputs_, batch, seconds.size());
    std::ranges::copy(reply.next<std::vector<double>>(), seconds.begin());
    reply(outputs_, best_logits_);
  }

  void read(ValueId value, int first_row, std::span<float> rows) override {
    if (rows.empty()) {
      line_.reply();
    } else if (value == program_.logits) {
      Reader reply = line_.call(Ask::read, cut_.begin, value, first_row, rows.size());
      std::ranges::copy(reply.next<std::vector<float>>(), rows.begin());
    } else {
      const size_t first = static_cast<size_t>(first_row) * program_.values[value].width;
      std::copy_n(&outputs_[index_in(cut_.outputs, value)][first], rows.size(), rows.begin());
    }
  }

  std::span<const TokenLogit> best_logits(int row) override { return best_logits_[row]; }

  bool hold_pages(GroupId group, int pages) override {
    return line_.call(Ask::hold_pages, cut_.begin, group, pages).next<bool>();
  }
  void copy_page(GroupId group, int from, int to) override {
    line_.post(Ask::copy_page, cut_.begin, group, from, to);
  }
  void export_page(GroupId group, int page, std::span<std::byte> bytes) override {
    Reader reply = line_.call(Ask::export_page, cut_.begin, group, page, bytes.size());
    std::ranges::copy(reply.next<std::vector<std::byte>>(), bytes.begin());
  }
  void import_page(GroupId group, int page, std::span<const std::byte> bytes) override {
    line_.call(Ask::import_page, cut_.begin, group, page, bytes);
  }

 private:
  static size_t index_in(const std::vector<ValueId>& values, ValueId value) {
    return std::ranges::find(values, value) - values.begin();
  }

  Line& line_;
  const Program& program_;
  /// The other rank knows the segment by where this begins.
  Cut cut_;
  std::vector<std::vector<float>> inputs_;
  std::vector<std::vector<float>> outputs_;
  std::vector<std::vector<TokenLogit>> best_logits_;
};

class RemoteDevice final : public Backend {
 public:
  RemoteDevice(Links& links, int rank, int channel, Offer offer)
      : line_(links, rank, channel),
        name_(format("{}: {}", links.name(rank), offer.name)),
        offer_(std::move(offer)) {}
  RemoteDevice(const RemoteDevice&) = delete;
  RemoteDevice& operator=(const RemoteDevice&) = delete;
  ~RemoteDevice() override { call_ignoring_errors(line_, Ask::close); }

  std::string name() const override { return name_; }
  std::string identity() const override { return offer_.identity; }
  uint64_t free_bytes() const override { return offer_.free_bytes; }
  bool uses_system_memory() const override { return false; }
  bool is_gpu() const override { return offer_.is_gpu; }
  bool is_remote() const override { return true; }
  double row_cost() const override { return offer_.row_cost; }

  bool supports(const Program& program, const Operation& operation) const override {
    const auto own = std::ranges::find(program.instructions, &operation,
                                       [](const Instruction& each) { return &each.operation; });
    return offer_.supported.at(own - program.instructions.begin()) != 0;
  }

  MemoryNeed measure(const Program& /*program*/, const Cut& cut,
                     const Capacity& capacity) const override {
    // A plan asks the same thing many times.
    const std::string question = Writer()(cut, capacity).bytes;
    if (const auto known = needs_.find(question); known != needs_.end()) return known->second;
    return needs_[question] = line_.call(Ask::measure, cut, capacity).next<MemoryNeed>();
  }

  /// Returns at once, so that all ranks load together. Waiting for the segment gives any error.
  std::unique_ptr<Segment> compile(const Program& program, const Cut& cut, const Capacity& capacity,
                                   const Progress& /*progress*/) override {
    return std::make_unique<RemoteSegment>(line_, program, cut, capacity);
  }

 private:
  mutable Line line_;
  std::string name_;
  Offer offer_;
  mutable std::map<std::string, MemoryNeed> needs_;
};

}  // namespace

Offer Offer::of(const Backend& device, const Program& program) {
  Offer offer{device.name(), device.identity(), device.free_bytes(), device.is_gpu(),
              device.row_cost()};
  for (const Instruction& instruction : program.instructions) {
    offer.supported.push_back(device.supports(program, instruction.operation) ? 1 : 0);
  }
  return offer;
}

std::unique_ptr<Backend> make_remote_device(Links& links, int rank, int channel, Offer offer) {
  return std::make_unique<RemoteDevice>(links, rank, channel, std::move(offer));
}

}  // namespace suri::hosts
