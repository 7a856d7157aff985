#include "runtime/vetting.h"

#include <gmock/gmock.h>

#include "backends/reference/reference.h"
#include "base/scratch_folder.h"
#include "runtime/fake_device.h"
#include "runtime/probe.h"
#include "runtime/short_model.h"

namespace suri::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

/// Each instruction from the first norm to the last layer's end gets its layer, as in a real model.
RandomModel layered_model(const ModelShape& shape) {
  RandomModel model(shape);
  int layer = 0;
  int norms = 0;
  for (Instruction& instruction : std::span(model.program.instructions).subspan(1)) {
    if (instruction.name == "gather") break;
    if (instruction.name == "norm") layer = norms++ / 2;
    instruction.layer = layer;
  }
  return model;
}

class Vetting : public ScratchFolder {
 protected:
  Placement placed(int gpu_layers = 100, int cpu_expert_layers = 0) const {
    return place_split(model_.program, devices_, {{gpu_layers}, cpu_expert_layers});
  }

  std::string verdict(const Placement& placement, const Findings& findings = {}) {
    try {
      vet_gpus(model_.program, placement, devices_, true, findings);
    } catch (const Error& error) {
      return error.what();
    }
    return "sound";
  }

  /// Multiplies what the products called `name` add to any residual.
  void scale_product(const std::string& name, float factor) {
    gpu_.spoil = [=](Program& program) {
      for (Instruction& instruction : program.instructions) {
        if (instruction.name != name) continue;
        if (auto* linear = std::get_if<Linear>(&instruction.operation)) linear->scale *= factor;
        if (auto* experts = std::get_if<Experts>(&instruction.operation)) experts->scale *= factor;
      }
    };
  }

  /// Multiplies the results of the instructions called `name`, in steps of `least` to `most` rows.
  void scale(const std::string& name, float factor, size_t least = 1, size_t most = 1000) {
    gpu_.garble = [=](const Program& program, const Batch& batch, ValueId value,
                      std::span<float> rows) {
      if (batch.tokens.size() < least || batch.tokens.size() > most) return;
      for (const Instruction& instruction : program.instructions) {
        if (instruction.name != name || operands(instruction.operation).outputs.back() != value)
          continue;
        for (float& x : rows) x *= factor;
      }
    };
  }

  /// Counts the parts of the model itself that the GPU is given, and not the probe's sample.
  void count_comparisons() {
    gpu_.spoil = [this](Program& program) { compared_ += program.hidden.has_value(); };
  }

  RandomModel model_ =
      layered_model({.type = WeightType::Q8_0, .width = 64, .experts = 4, .layers = 6});
  FakeDevice cpu_{"cpu", true};
  FakeDevice gpu_{"gpu", false};
  Devices devices_{&cpu_, &gpu_};
  int compared_ = 0;
};

TEST_F(Vetting, OnePercentInOneOperationPassesTheProbeButNotTheComparison) {
  EXPECT_EQ(verdict(placed()), "sound");
  for (const std::string name : {"linear", "attention", "project", "route", "experts"}) {
    scale_product(name, 1.01F);
    scale(name, name == "attention" || name == "route" ? 1.01F : 1);
    EXPECT_NO_THROW(probe_gpu(model_.program, placed(), gpu_, cpu_, true)) << name;
    EXPECT_THAT(verdict(placed()), AllOf(StartsWith("gpu computes " + name), HasSubstr("larger")));
  }
}

TEST_F(Vetting, AnErrorInTheKernelsForOneSizeOfStepIsSeen) {
  scale("linear", 0.99F, 65);
  EXPECT_THAT(verdict(placed()), HasSubstr("in a prompt its results are 1.0% smaller"));
  scale("linear", 0.99F, 2, 16);
  EXPECT_THAT(verdict(placed()), HasSubstr("in a short step"));
  scale("linear", 0.99F, 1, 1);
  EXPECT_THAT(verdict(placed()), HasSubstr("in decoding"));
}

TEST_F(Vetting, AnErrorInAFusedNormIsSeenInItsProduct) {
  model_ = layered_model({});
  gpu_.spoil = [&](Program& program) {
    for (Instruction& instruction : program.instructions) {
      auto* norm = std::get_if<Norm>(&instruction.operation);
      if (norm != nullptr && std::ranges::count(gpu_.last_cut.outputs, norm->out) == 0)
        norm->scale = 1.01F;
    }
  };
  EXPECT_THAT(verdict(placed()), HasSubstr("gated (Norm and GatedLinear) wrongly on this model's"));
}

TEST_F(Vetting, OtherRoundingPassesBesideOutliersAndStillShowsAnError) {
  const auto reference = make_reference_backend(1);
  devices_[kCpuDevice] = reference.get();
  for (const WeightType cache : {WeightType::F16, WeightType::Q4_0}) {
    model_ = layered_model({.type = WeightType::Q4_K, .cache = cache, .width = 256, .layers = 1});
    for (Instruction& instruction : model_.program.instructions) {
      if (auto* norm = std::get_if<Norm>(&instruction.operation)) norm->normalizer.gain[3] = 40;
    }
    EXPECT_EQ(verdict(placed()), "sound");
  }
  scale_product("linear", 1.02F);
  EXPECT_THAT(verdict(placed()), HasSubstr("linear"));
}

TEST_F(Vetting, AGpuWithSomeLayersIsJudgedOnlyOnItsOwnPart) {
  scale_product("experts", 1.01F);
  EXPECT_THAT(verdict(placed(3)), HasSubstr("experts"));
  EXPECT_EQ(verdict(placed(3, 6)), "sound");
  // As on a host that knows only its own cut, in the middle of the model.
  FakeDevice last("last", false);
  Placement own = place_split(model_.program, {&cpu_, &last, &gpu_}, {{2, 2}, 0});
  std::erase_if(own, [&](const PlacedCut& placed) { return placed.backend != &gpu_; });
  EXPECT_THAT(verdict(own), HasSubstr("experts"));
}

TEST_F(Vetting, AnotherHostsDeviceAndAProcessorAreNeverAsked) {
  FakeRemoteDevice remote("gpu", false);
  FakeDevice processor("cpu 2", false);
  devices_ = {&cpu_, &remote, &processor};
  EXPECT_EQ(verdict(place_split(model_.program, devices_, {{3, 3}, 0})), "sound");
  EXPECT_EQ(remote.compiled_bytes + processor.compiled_bytes, 0);
}

TEST_F(Vetting, OnlyTheFirstLayerOfEachKindAndWhatItNeedsAreRun) {
  const auto layers_run = [&](int gpu_layers) {
    std::set<int> layers;
    const ShortModel shortened(model_.program, placed(gpu_layers), gpu_);
    for (const Instruction& each : shortened.program.instructions) layers.insert(each.layer);
    EXPECT_EQ(verdict(placed(gpu_layers)), "sound");
    return layers;
  };
  EXPECT_EQ(layers_run(7), std::set({-1, 0}));
  EXPECT_EQ(layers_run(3), std::set({-1, 0, 4}));
  for (Instruction& instruction : model_.program.instructions) {
    auto* attention = std::get_if<Attention>(&instruction.operation);
    if (attention == nullptr || instruction.layer != 5) continue;
    attention->soft_cap = 30;
    attention->state = 2;
  }
  EXPECT_EQ(layers_run(7), std::set({-1, 0, 2, 5}));
}

TEST_F(Vetting, NumbersThatAreNotFiniteCountOnlyIfTheCpusAre) {
  gpu_.garble = [](const Program& program, const Batch&, ValueId value, std::span<float> rows) {
    if (value == program.hidden) rows.back() = INFINITY;
  };
  EXPECT_THAT(verdict(placed()), HasSubstr("not finite"));
  std::get<Norm>(model_.program.instructions[1].operation).normalizer.gain[0] = NAN;
  EXPECT_EQ(verdict(placed()), "sound");
}

TEST_F(Vetting, AVerdictIsKeptByFileDeviceAndBuild) {
  const auto is_compared = [&](const std::string& build, int gpu_layers = 3) {
    compared_ = 0;
    EXPECT_EQ(verdict(placed(gpu_layers), {folder_, build}), "sound");
    return compared_ > 0;
  };
  const auto replace_file = [&](const std::string& ending) {
    Weight& weight = model_.program.weights.back();
    const std::string bytes(reinterpret_cast<const char*>(weight.data), weight.bytes());
    weight.file = nullptr;
    write(target_, bytes + ending);
    weight.file = std::make_shared<Mapping>(Mapping::of_file(target_));
    weight.data = weight.file->data();
  };
  model_ = layered_model({.layers = 4});
  count_comparisons();
  replace_file("one");
  EXPECT_TRUE(is_compared("a"));
  EXPECT_FALSE(is_compared("a"));
  EXPECT_FALSE(is_compared("a", 2));
  EXPECT_TRUE(is_compared("b"));
  replace_file("another");
  EXPECT_TRUE(is_compared("a"));
  model_.program.states[2].key_type = WeightType::Q8_0;
  EXPECT_TRUE(is_compared("a"));
  FakeDevice updated("gpu with another driver", false);
  updated.spoil = gpu_.spoil;
  devices_[1] = &updated;
  EXPECT_TRUE(is_compared("a"));
  model_.program.weights.back().file = nullptr;
}

TEST_F(Vetting, AWrongGpuIsLeftOrRefusedAndStaysSo) {
  const auto load = [&](bool may_leave_gpu) {
    return load_deployment(std::array{&std::as_const(model_.program)}, devices_, {.context = 512},
                           {.may_leave_gpu = may_leave_gpu, .findings = {folder_, "build"}});
  };
  scale_product("experts", 1.01F);
  EXPECT_EQ(load(true).memory.device, "cpu");
  count_comparisons();
  EXPECT_THAT([&] { load(false); },
              ::testing::ThrowsMessage<Error>(
                  AllOf(StartsWith("gpu computes experts"), HasSubstr("to try again"))));
  EXPECT_EQ(compared_, 0);
}

}  // namespace
}  // namespace suri::testing
