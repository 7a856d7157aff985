#include "runtime/speed.h"

#include <gtest/gtest.h>

#include "suri/error.h"

namespace suri::testing {
namespace {

/// Computes nothing, but moves a clock of its own.
struct PacedDevice : Backend {
  struct Steps : Segment {
    Steps(PacedDevice& device, double weights) : device(device), weights(weights) {}

    void write(ValueId, std::span<const float>) override {}
    void run(const Batch& batch, std::span<double>) override {
      const int rows = batch.rows(RowSet::tokens);
      double seconds = weights * rows * (rows == 1 ? device.speed.decoding : device.speed.prompt);
      if (++runs % 3 == 0) seconds *= 4;  // another program is in the way
      queued = 1e-4 + seconds;
      device.stepping_seconds += queued;
      if (runs == 1) queued += 30;  // to compile
    }
    void read(ValueId, int, std::span<float>) override { device.now += queued; }
    void copy_page(GroupId, int, int) override {}
    void export_page(GroupId, int, std::span<std::byte>) override {}
    void import_page(GroupId, int, std::span<const std::byte>) override {}

    PacedDevice& device;
    double weights;
    int runs = 0;
    double queued = 0;
  };

  std::string name() const override { return "paced"; }
  uint64_t free_bytes() const override { return free; }
  bool supports(const Program&, const Operation&) const override { return true; }
  MemoryNeed measure(const Program& program, const Cut&, const Capacity&) const override {
    MemoryNeed need;
    for (const Weight& weight : program.weights) need.weights += weight.bytes();
    return need;
  }
  std::unique_ptr<Segment> compile(const Program& program, const Cut& cut, const Capacity& capacity,
                                   const Progress&) override {
    most_bytes = std::max(most_bytes, measure(program, cut, capacity).weights);
    double weights = 0;
    for (const Weight& weight : std::span(program.weights).subspan(1)) {
      weights += static_cast<double>(weight.rows) * weight.columns;
    }
    return std::make_unique<Steps>(*this, weights);
  }

  Speed measured() {
    return measure_speed(*this, [&](const std::function<void()>& step) {
      const double before = now;
      step();
      return now - before;
    });
  }

  Speed speed;
  uint64_t free = uint64_t{1} << 32;
  uint64_t most_bytes = 0;
  double now = 0;
  double stepping_seconds = 0;
};

TEST(Speed, IsFoundBrieflyWithoutCompilingLaunchingOrNoise) {
  // For 8 billion weights: a small board, a laptop and a large card.
  for (const auto& [prompt, decoding] : {std::pair(1.0, 0.5), {60, 10}, {8000, 130}}) {
    PacedDevice device;
    device.speed = {1 / (8e9 * prompt), 1 / (8e9 * decoding)};
    const Speed found = device.measured();
    EXPECT_NEAR(found.prompt / device.speed.prompt, 1, 0.1) << prompt;
    EXPECT_NEAR(found.decoding / device.speed.decoding, 1, 0.6) << prompt;
    EXPECT_LT(device.stepping_seconds, 1) << prompt;
    EXPECT_GT(device.most_bytes, 100 << 20) << "the weights may stay in a cache";
  }
}

TEST(Speed, IsNotGivenForADeviceThatIsNearlyFull) {
  PacedDevice device;
  device.free = 40 << 20;
  EXPECT_THROW(device.measured(), Error);
  EXPECT_LT(device.most_bytes, device.free / 2);
}

}  // namespace
}  // namespace suri::testing
