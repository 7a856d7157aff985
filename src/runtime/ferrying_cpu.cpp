#include "runtime/ferrying_cpu.h"

#include <deque>
#include <utility>

namespace suri {
namespace {

/// The segments share one ferry, so that it can fetch the next one's weights ahead of it.
struct FerryService {
  struct Stop {
    const HostSegment* segment = nullptr;
    RowSet rows = RowSet::tokens;
    int least_rows = 0;
  };

  void begin_step(const Batch& batch) {
    due.clear();
    std::vector<Ferry::Trip> trips;
    for (const auto& [instruction, stop] : stops) {
      if (batch.rows(stop.rows) < stop.least_rows) continue;
      trips.push_back({instruction, stop.segment, batch.rows(stop.rows)});
      due.push_back(instruction);
    }
    if (!trips.empty()) ferry->begin(std::move(trips));
  }

  std::unique_ptr<Ferry> ferry;
  /// Where the first segment begins, and so each step does.
  size_t first_instruction = 0;
  std::map<size_t, Stop> stops;  // by instruction
  /// The instructions that are still to be ferried in this step.
  std::deque<size_t> due;
};

class FerryingSegment final : public Segment {
 public:
  FerryingSegment(std::unique_ptr<Segment> own, const Cut& cut,
                  std::shared_ptr<FerryService> service)
      : own_(std::move(own)),
        host_(dynamic_cast<HostSegment&>(*own_)),
        cut_(cut),
        service_(std::move(service)) {}
  /// A step that failed may have left weights on their way.
  ~FerryingSegment() override { service_->ferry->stop(); }

  const HostSegment& host() const { return host_; }

  void run(const Batch& batch, std::span<double> seconds) override {
    run_each(cut_, batch, seconds);
  }

  bool run_one(const Batch& batch, size_t instruction) override {
    if (instruction == service_->first_instruction) service_->begin_step(batch);
    std::deque<size_t>& due = service_->due;
    if (due.empty() || due.front() != instruction) return own_->run_one(batch, instruction);
    due.pop_front();
    host_.pass_over(batch, instruction);
    service_->ferry->run_next();
    return true;
  }

  void write(ValueId value, std::span<const float> rows) override { own_->write(value, rows); }
  void read(ValueId value, int first_row, std::span<float> rows) override {
    own_->read(value, first_row, rows);
  }
  bool hold_pages(GroupId group, int pages) override { return own_->hold_pages(group, pages); }
  void copy_page(GroupId group, int from, int to) override { own_->copy_page(group, from, to); }
  void export_page(GroupId group, int page, std::span<std::byte> bytes) override {
    own_->export_page(group, page, bytes);
  }
  void import_page(GroupId group, int page, std::span<const std::byte> bytes) override {
    own_->import_page(group, page, bytes);
  }

 private:
  std::unique_ptr<Segment> own_;
  HostSegment& host_;
  Cut cut_;
  std::shared_ptr<FerryService> service_;
};

class FerryingCpu final : public Backend {
 public:
  FerryingCpu(Backend& cpu, FerryPlan plan)
      : cpu_(dynamic_cast<HostBackend&>(cpu)), plan_(std::move(plan)) {}

  /// The GPU is the one to blame for a wrong result.
  std::string name() const override { return plan_.gpu->name() + " with ferried weights"; }
  std::string identity() const override { return plan_.gpu->identity() + " ferrying"; }
  uint64_t free_bytes() const override { return cpu_.free_bytes(); }
  double row_cost() const override { return cpu_.row_cost(); }
  bool supports(const Program& program, const Operation& operation) const override {
    return cpu_.supports(program, operation);
  }
  /// The ferry's own memory is no segment's; see `FerryGpu::measure_ferry`.
  MemoryNeed measure(const Program& program, const Cut& cut,
                     const Capacity& capacity) const override {
    return cpu_.measure(program, cut, capacity);
  }

  std::unique_ptr<Segment> compile(const Program& program, const Cut& cut, const Capacity& capacity,
                                   const Progress& progress) override {
    std::shared_ptr<FerryService> service = service_.lock();
    if (!service) {
      service_ = service = std::make_shared<FerryService>();
      service->ferry = plan_.gpu->make_ferry(program, plan_.load(capacity.rows), cpu_);
      service->first_instruction = cut.begin;
    }
    auto segment = std::make_unique<FerryingSegment>(cpu_.compile(program, cut, capacity, progress),
                                                     cut, service);
    for (const auto& [i, least_rows] : plan_.least_rows) {
      if (i < cut.begin || i >= cut.end) continue;
      const RowSet rows = row_set_of(program, program.instructions[i].operation);
      service->stops[i] = {&segment->host(), rows, least_rows};
    }
    return segment;
  }

 private:
  HostBackend& cpu_;
  FerryPlan plan_;
  /// It goes with the last segment.
  std::weak_ptr<FerryService> service_;
};

}  // namespace

std::unique_ptr<Backend> make_ferrying_cpu(Backend& cpu, FerryPlan plan) {
  return std::make_unique<FerryingCpu>(cpu, std::move(plan));
}

}  // namespace suri
