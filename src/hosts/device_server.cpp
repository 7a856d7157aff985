#include "hosts/device_server.h"

#include <map>
#include <set>

#include "base/error.h"
#include "hosts/wire.h"
#include "program/mappings.h"

namespace suri::hosts {
namespace {

class DeviceServer {
 public:
  explicit DeviceServer(const ServedDevice& device)
      : device_(device), program_(device.program), files_(mappings_of(program_)) {}

  void answer(Ask ask, Reader& request, Writer& reply) {
    if (ask == Ask::measure) {
      const auto cut = request.next<Cut>();
      reply(device_.backend.measure(program_, cut, request.next<Capacity>()));
      return;
    }
    const auto begin = request.next<size_t>();
    if (ask == Ask::compile) return compile(request);
    const auto found = compiled_.find(begin);
    if (found == compiled_.end()) fail("its part of the model is not loaded");
    if (ask == Ask::drop) {
      compiled_.erase(found);
    } else if (ask == Ask::run) {
      run(found->second, request, reply);
    } else {
      access(ask, *found->second.segment, request, reply);
    }
  }

 private:
  struct Compiled {
    Cut cut;
    std::unique_ptr<Segment> segment;
  };

  void check_files() const {
    for (const Mapping* file : files_) file->check_unchanged();
  }

  void compile(Reader& request) {
    const auto cut = request.next<Cut>();
    const std::lock_guard lock(device_.loading);
    device_.verify(cut);
    auto segment = device_.backend.compile(program_, cut, request.next<Capacity>(), {});
    compiled_[cut.begin] = {cut, std::move(segment)};
    check_files();
  }

  void run(const Compiled& compiled, Reader& request, Writer& reply) {
    const auto& [cut, segment] = compiled;
    request(inputs_, batch_);
    std::vector<double> seconds(request.next<size_t>());
    const Batch& batch = batch_.batch;
    check_files();
    for (size_t i = 0; i < cut.inputs.size(); ++i) segment->write(cut.inputs[i], inputs_.at(i));
    segment->run(batch, seconds);
    outputs_.resize(cut.outputs.size());
    std::vector<std::span<const TokenLogit>> best_logits;
    for (size_t i = 0; i < cut.outputs.size(); ++i) {
      const ValueId id = cut.outputs[i];
      const auto [width, rows] = program_.values[id];
      outputs_[i].resize(id == program_.logits ? 0 : static_cast<size_t>(width) * batch.rows(rows));
      segment->read(id, 0, outputs_[i]);
      for (int row = 0; id == program_.logits && row < batch.rows(rows); ++row) {
        best_logits.push_back(segment->best_logits(row));
      }
    }
    check_files();
    reply(seconds, outputs_, best_logits);
  }

  /// Each of these names a value and a row, or a group and a page.
  static void access(Ask ask, Segment& segment, Reader& request, Writer& reply) {
    const auto id = request.next<int>();
    const auto index = request.next<int>();
    if (ask == Ask::read) {
      std::vector<float> rows(request.next<size_t>());
      segment.read(id, index, rows);
      reply(rows);
    } else if (ask == Ask::hold_pages) {
      reply(segment.hold_pages(id, index));
    } else if (ask == Ask::copy_page) {
      segment.copy_page(id, index, request.next<int>());
    } else if (ask == Ask::export_page) {
      std::vector<std::byte> bytes(request.next<size_t>());
      segment.export_page(id, index, bytes);
      reply(bytes);
    } else {
      segment.import_page(id, index, request.next<std::vector<std::byte>>());
    }
  }

  const ServedDevice& device_;
  const Program& program_;
  std::set<const Mapping*> files_;
  std::map<size_t, Compiled> compiled_;  // by where each begins
  OwnedBatch batch_;
  std::vector<std::vector<float>> inputs_;
  std::vector<std::vector<float>> outputs_;
};

void answer_until_closed(Links& links, int channel, const ServedDevice& device) {
  DeviceServer server(device);
  while (std::optional<std::string> message = links.receive(0, channel)) {
    Reader request(std::move(*message));
    const auto ask = request.next<Ask>();
    if (ask == Ask::close) return;
    links.send(0, channel, reply_from([&](Writer& reply) { server.answer(ask, request, reply); }));
  }
}

}  // namespace

void serve_device(Links& links, int channel, const ServedDevice& device) {
  const std::string last_reply =
      reply_from([&](Writer& /*reply*/) { answer_until_closed(links, channel, device); });
  device.close();
  links.send(0, channel, last_reply);
}

}  // namespace suri::hosts
