#include "runtime/check.h"

#include <gmock/gmock.h>

#include "backends/reference/reference.h"
#include "runtime/fake_device.h"
#include "runtime/probe.h"
#include "suri/error.h"

namespace suri::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// With the last `gpu_layers` on `device`.
std::vector<OperationCheck> divergences(const ModelShape& shape, FakeDevice& device,
                                        int gpu_layers = 3) {
  RandomModel model(shape);
  const auto cpu = make_cpu_backend({});
  auto checks = check_device(model.program, model.tokens(14, RandomModel::kVocabulary), true,
                             place_split(model.program, {cpu.get(), &device}, {{gpu_layers}, 0}),
                             *make_reference_backend(1), {});
  EXPECT_EQ(checks.size(), model.program.instructions.size());
  std::erase_if(checks, [](const OperationCheck& check) { return !check.diverges(); });
  return checks;
}

TEST(Check, PassesASoundDevice) {
  FakeDevice device("gpu", false);
  EXPECT_TRUE(
      divergences({.type = WeightType::Q4_K, .width = 256, .window = 5, .experts = 4}, device)
          .empty());
}

TEST(Check, NamesAWrongRotation) {
  FakeDevice device("gpu", false);
  device.spoil = [](Program& program) {
    program.rotations[0].pairing = Rotation::Pairing::adjacent;
  };
  const auto found = divergences({}, device);
  ASSERT_FALSE(found.empty());
  EXPECT_EQ(found[0].kind, "RopeStore");
  EXPECT_EQ(found[0].layer, 0);
  EXPECT_EQ(divergences({}, device, 2).at(0).layer, 1);
}

TEST(Check, SeesAnErrorBesideALargeResidualAndOnlyThere) {
  FakeDevice device("gpu", false);
  device.spoil = [](Program& program) {
    for (Instruction& instruction : program.instructions) {
      if (instruction.name == "project" && instruction.layer == 1) {
        std::get<Linear>(instruction.operation).scale = 1.02F;
      }
    }
  };
  const auto found = divergences({}, device);
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(found[0].name, "project");
  EXPECT_NEAR(found[0].error, 0.02, 1e-3);
}

TEST(Runner, ACutAnywhereChangesNothing) {
  RandomModel model({.window = 9, .experts = 3});
  const Program& program = model.program;
  const auto tokens = model.tokens(20, RandomModel::kVocabulary);
  const auto first = make_cpu_backend({});
  const auto second = make_cpu_backend({});
  const Floats expected = logits_alone(program, *first, tokens);
  const std::vector<int> page = {0};
  Batch batch;
  batch.add(tokens, 0, {page, page});
  for (int row = 0; row < 20; ++row) batch.keep(row, true);

  const size_t end = program.instructions.size();
  const std::vector<size_t> points = cut_points(program);
  ASSERT_EQ(points.size(), end + 1 - 2);  // anywhere but before the two attentions
  for (const size_t at : std::span(points).subspan(1, points.size() - 2)) {
    Runner runner(
        program,
        {{first.get(), Cut::of(program, 0, at)}, {second.get(), Cut::of(program, at, end)}},
        {20, 20, 20, {1, 1}}, {}, nullptr);
    runner.run(batch);
    Floats logits(expected.size());
    runner.read(*program.logits, 0, logits);
    EXPECT_TRUE(logits == expected) << "cut before " << at;
  }
}

TEST(Runner, RunsInTheBackgroundOnlyIfNothingSlowComesFirst) {
  const RandomModel model({});
  const Program& program = model.program;
  ShortlistingCpu cpu(make_cpu_backend({}), false);
  ShortlistingCpu gpu(make_cpu_backend({}), true);
  for (const int gpu_layers : {0, 1, 3}) {
    const Runner runner(program, place_split(program, {&cpu, &gpu}, {{gpu_layers}, 0}),
                        {1, 1, 1, {1, 1}}, {}, nullptr);
    EXPECT_EQ(runner.runs_in_background(), gpu_layers == 3);
    EXPECT_EQ(runner.row_cost(), (gpu_layers == 3 ? gpu : cpu).row_cost());
  }
}

class Loading : public ::testing::Test {
 protected:
  Loading() {
    set_log_handler([this](LogLevel, std::string_view line) { log_.emplace_back(line); });
  }
  ~Loading() override {
    set_log_handler([](LogLevel, std::string_view) {});
  }

  /// What the probe throws.
  std::string verdict(const Program& program, bool causal = true) {
    try {
      probe_gpu(program, place_whole(program, *devices_[1]), *devices_[1], *devices_[kCpuDevice],
                causal);
    } catch (const Error& error) {
      return error.what();
    }
    return "sound";
  }

  /// Spoils the last number that the instructions called `name` give, in the batches that `when`
  /// picks.
  void garble(const std::string& name, const std::function<bool(const Batch&, int width)>& when,
              float error = 5) {
    gpu_.garble = [=](const Program& program, const Batch& batch, ValueId value,
                      std::span<float> rows) {
      for (const Instruction& instruction : program.instructions) {
        if (instruction.name == name && operands(instruction.operation).outputs[0] == value &&
            when(batch, program.values[value].width)) {
          rows.back() += error;
        }
      }
    };
  }

  Deployment load(const LoadRequest& how) {
    return load_deployment(std::array{&std::as_const(model_.program)}, devices_, request_, how);
  }

  RandomModel model_{{.type = WeightType::Q4_K, .width = 256, .window = 5, .experts = 4}};
  FakeDevice cpu_{"cpu", true};
  FakeDevice gpu_{"gpu", false};
  Devices devices_{&cpu_, &gpu_};
  PlanRequest request_{.context = 512};
  std::vector<std::string> log_;
};

TEST_F(Loading, TheProbePassesOtherArithmeticInEveryFormat) {
  const auto reference = make_reference_backend(1);
  devices_[1] = reference.get();
  int round = 0;
  for (const TypeInfo& info : all_types()) {
    const bool causal = ++round % 4 != 0;
    const RandomModel model({.type = info.type,
                             .cache = round % 3 == 0 ? WeightType::Q8_0 : WeightType::F16,
                             .width = std::max(32, info.block_values),
                             .causal = causal,
                             .window = causal ? 5 : 0,
                             .experts = 3 * (round % 2)});
    EXPECT_EQ(verdict(model.program, causal), "sound") << info.name;
  }
}

TEST_F(Loading, TheProbeSeesAMissingScaleAndThatOfAnotherExpert) {
  for (Weight& weight : model_.program.weights) weight.scales.assign(weight.count, 0.5F);
  EXPECT_EQ(verdict(model_.program), "sound");
  gpu_.spoil = [](Program& program) {
    for (Weight& weight : program.weights) {
      if (weight.type == WeightType::F16) weight.scales.clear();
    }
  };
  EXPECT_THAT(verdict(model_.program), HasSubstr("project"));
  gpu_.spoil = [](Program& program) {
    for (Weight& weight : program.weights) weight.scales.assign(weight.count, weight.scale(0));
  };
  EXPECT_THAT(verdict(model_.program), HasSubstr("experts"));
}

TEST_F(Loading, TheProbeOfALargeModelIsSmallAndReadsNoWeight) {
  for (const int experts : {0, 128}) {
    gpu_.compiled_bytes = 0;
    EXPECT_EQ(verdict(large_model({.layers = 100, .experts = experts})), "sound");
    EXPECT_LT(gpu_.compiled_bytes, 64 << 20);
  }
}

TEST_F(Loading, TheProbeSeesOneWrongNumberInAnyKindOfStep) {
  garble("experts", [](const Batch& batch, int) { return batch.tokens.size() == 1; });
  EXPECT_THAT(verdict(model_.program),
              AllOf(HasSubstr("experts (Experts, Q4_K"), HasSubstr("1-row")));
  garble("project", [](const Batch& batch, int) { return batch.tokens.size() > 64; });
  EXPECT_THAT(verdict(model_.program), HasSubstr("project (Linear, F16 256 x 32)"));
  for (const size_t most : {2, 4, 8, 16, 32, 64}) {
    garble("project", [=](const Batch& batch, int) {
      return batch.tokens.size() > most / 2 && batch.tokens.size() <= most;
    });
    EXPECT_THAT(verdict(model_.program), HasSubstr("project")) << most;
  }
  garble("rope_store", [](const Batch& batch, int) { return batch.positions[0] > 1024; });
  EXPECT_THAT(verdict(model_.program), HasSubstr("RopeStore"));
  garble("attention", [](const Batch& batch, int) {
    return batch.positions[0] > 0 && batch.sequences.size() > 1;
  });
  EXPECT_THAT(verdict(model_.program), HasSubstr("Attention"));
  garble(
      "norm", [](const Batch&, int) { return true; }, NAN);
  EXPECT_THAT(verdict(model_.program), HasSubstr("Norm"));
  garble("output", [](const Batch&, int width) { return width > 65535; });
  EXPECT_THAT(verdict(large_model({.layers = 1})), HasSubstr("128256 x 256"));
}

TEST_F(Loading, TheProbeSeesAnOptionThatIsIgnored) {
  gpu_.spoil = [](Program& program) {
    for (Instruction& instruction : program.instructions) {
      if (auto* attention = std::get_if<Attention>(&instruction.operation)) attention->window = 0;
    }
  };
  EXPECT_THAT(verdict(model_.program), HasSubstr("Attention"));
}

TEST_F(Loading, TheProbeSeesAnOptionThatOnlyALaterLayerHas) {
  const auto verdict_with = [&]<class Kind>(const Kind& /*kind*/, const auto& set_option) {
    RandomModel model({});
    for (Instruction& instruction : model.program.instructions) {
      auto* op = std::get_if<Kind>(&instruction.operation);
      if (op != nullptr && instruction.layer == 1) set_option(*op, true);
    }
    gpu_.spoil = [](Program&) {};
    EXPECT_EQ(verdict(model.program), "sound");
    gpu_.spoil = [&](Program& program) {
      for (Instruction& instruction : program.instructions) {
        if (auto* op = std::get_if<Kind>(&instruction.operation)) set_option(*op, false);
      }
    };
    return verdict(model.program);
  };
  EXPECT_THAT(verdict_with(Attention{}, [](Attention& op, bool on) { op.soft_cap = on ? 30 : 0; }),
              HasSubstr("Attention"));
  EXPECT_THAT(verdict_with(Linear{}, [](Linear& op, bool on) { op.inner_scale = on ? 3 : 1; }),
              HasSubstr("project"));
  EXPECT_THAT(verdict_with(RopeStore{},
                           [](RopeStore& op, bool on) {
                             op.query_norm =
                                 on ? std::optional(Normalizer{.gain = Floats(8)}) : std::nullopt;
                           }),
              HasSubstr("RopeStore"));
}

TEST_F(Loading, TheProbeSeesARotationThatIgnoresItsAxes) {
  model_.program.rotations[0].axes = {0, 1, 2, 0};
  EXPECT_EQ(verdict(model_.program), "sound");
  gpu_.spoil = [](Program& program) {
    for (Rotation& rotation : program.rotations) rotation.axes.clear();
  };
  EXPECT_THAT(verdict(model_.program), HasSubstr("RopeStore"));
}

/// Changes each of a program's operations of one kind.
template <class Op>
std::function<void(Program&)> changing_each(const std::function<void(Op&)>& change) {
  return [=](Program& program) {
    for (Instruction& instruction : program.instructions) {
      if (auto* op = std::get_if<Op>(&instruction.operation)) change(*op);
    }
  };
}

TEST_F(Loading, TheProbeSeesSpansThatAreIgnored) {
  const auto setting = [](Attention::Spans spans) {
    return changing_each<Attention>([=](Attention& op) { op.spans = spans; });
  };
  const auto reference = make_reference_backend(1);
  gpu_.spoil = setting(Attention::Spans::ignored);
  for (const bool causal : {true, false}) {
    RandomModel model({.causal = causal, .window = causal ? 5 : 0});
    setting(causal ? Attention::Spans::look_ahead : Attention::Spans::confine)(model.program);
    devices_[1] = reference.get();
    EXPECT_EQ(verdict(model.program, causal), "sound");
    devices_[1] = &gpu_;
    EXPECT_THAT(verdict(model.program, causal), HasSubstr("Attention"));
  }
}

TEST_F(Loading, TheProbeSeesAWrongOverlayOrBound) {
  RandomProgram p;
  const Overlay overlay{p.value(32), p.value(32), true, p.value(32)};
  const Clamp clamp{overlay.out, -300, 400, p.value(32)};
  p.add(overlay, "deep_pictures");
  p.add(clamp, "bounds");
  p.program.fed = {overlay.in, overlay.pictures};
  p.program.lent = {clamp.out};
  EXPECT_EQ(verdict(p.program, false), "sound");
  gpu_.spoil = changing_each<Overlay>([](Overlay& op) { op.adds = false; });
  EXPECT_THAT(verdict(p.program, false), HasSubstr("deep_pictures (Overlay)"));
  gpu_.spoil = changing_each<Clamp>([](Clamp& op) { op.least = -INFINITY; });
  EXPECT_THAT(verdict(p.program, false), HasSubstr("bounds (Clamp)"));
}

TEST_F(Loading, TheProbeSeesAnAdapterThatIsLeftOutOrTakenForAnother) {
  // Of an output matrix, and so large that the probe tries it in parts. It has no data.
  RandomProgram p;
  const auto scored = [&](int width) { return p.value(width, RowSet::scored); };
  const auto matrix = [&](WeightType type, int rows, int columns) {
    p.program.weights.push_back({type, 1, rows, columns});
    return static_cast<WeightId>(p.program.weights.size()) - 1;
  };
  const std::vector<Adapt::Term> terms = {
      {0, matrix(WeightType::F32, 1, 1024), matrix(WeightType::F32, 4000, 1)},
      {2, matrix(WeightType::BF16, 128, 1024), matrix(WeightType::F16, 4000, 128)}};
  const Adapt op{scored(1024), scored(3), {{scored(4000), terms, scored(4000)}}};
  p.add(op, "output");
  p.program.logits = op.parts[0].out;
  const auto reference = make_reference_backend(1);
  devices_[1] = reference.get();
  EXPECT_EQ(verdict(p.program), "sound");
  devices_[1] = &gpu_;
  gpu_.garble_best = [](std::vector<TokenLogit>& best) { best.back().token = -1; };
  EXPECT_THAT(verdict(p.program), HasSubstr("best logits"));
  gpu_.garble_best = {};
  gpu_.spoil = changing_each<Adapt>([](Adapt& own) { own.parts[0].terms.pop_back(); });
  EXPECT_THAT(verdict(p.program), HasSubstr("output (Adapt"));
  gpu_.spoil = changing_each<Adapt>([](Adapt& own) { own.parts[0].terms[0].adapter = 1; });
  EXPECT_THAT(verdict(p.program), HasSubstr("output (Adapt"));
}

TEST_F(Loading, TheProbeSeesAWrongChoiceOfBlocksAndOneThatIsIgnored) {
  RandomModel model({.layers = 1});
  std::vector<Instruction>& instructions = model.program.instructions;
  const ChooseBlocks choice{model.value(32), model.value(8),
                            model.state({.heads = 1, .key_size = 8, .block_size = 4}),
                            model.value(512)};
  instructions.insert(instructions.begin(), {choice, "indexer"});
  const auto set_blocks = [](Program& program, std::optional<ValueId> blocks) {
    for (Instruction& instruction : program.instructions) {
      auto* attention = std::get_if<Attention>(&instruction.operation);
      if (attention == nullptr) continue;
      attention->blocks = blocks;
      attention->block_size = 4;
    }
  };
  set_blocks(model.program, choice.out);
  const auto reference = make_reference_backend(1);
  devices_[1] = reference.get();
  EXPECT_EQ(verdict(model.program), "sound");
  devices_[1] = &gpu_;
  gpu_.spoil = [](Program& program) {
    auto& op = std::get<ChooseBlocks>(program.instructions.front().operation);
    op.keys = op.queries;
  };
  EXPECT_THAT(verdict(model.program), HasSubstr("indexer (ChooseBlocks)"));
  gpu_.spoil = [&](Program& program) { set_blocks(program, std::nullopt); };
  EXPECT_THAT(verdict(model.program), HasSubstr("Attention"));
}

TEST_F(Loading, TheProbeSeesAWrongFusion) {
  const auto when_hidden = [&]<class Kind>(const Kind& /*kind*/) {
    gpu_.spoil = [&](Program& program) {
      for (Instruction& instruction : program.instructions) {
        auto* op = std::get_if<Kind>(&instruction.operation);
        const std::vector<ValueId>& outputs = gpu_.last_cut.outputs;
        if (op == nullptr || std::count(outputs.begin(), outputs.end(), op->out) > 0) continue;
        if constexpr (requires { op->rotation; }) {
          op->rotation.reset();
        } else {
          std::reverse(op->normalizer.gain.begin(), op->normalizer.gain.end());
        }
      }
    };
    return verdict(RandomModel({}).program);
  };
  EXPECT_THAT(when_hidden(Norm{}), HasSubstr("gated (Norm and GatedLinear, F16"));
  EXPECT_THAT(when_hidden(RopeStore{}), HasSubstr("attention (RopeStore and Attention)"));
}

TEST_F(Loading, TheProbeSeesWrongBestLogits) {
  using Best = std::vector<TokenLogit>;
  const auto by_logit = [](TokenLogit a, TokenLogit b) { return a.logit < b.logit; };
  const std::function<void(Best&)> mistakes[] = {
      [&](Best& best) { best.erase(std::max_element(best.begin(), best.end(), by_logit)); },
      [](Best& best) { best.push_back(best.front()); },
      [](Best& best) { best.back().logit += 0.001F; }, [](Best& best) { best.back().token = -1; }};
  gpu_.garble_best = [](Best&) {};
  EXPECT_EQ(verdict(model_.program), "sound");
  for (const auto& mistake : mistakes) {
    gpu_.garble_best = mistake;
    EXPECT_THAT(verdict(model_.program), HasSubstr("best logits"));
  }
  gpu_.garble_best = mistakes[0];
  EXPECT_THAT(verdict(large_model({.layers = 1})), HasSubstr("best logits"));
}

TEST_F(Loading, AGpuThatFailsInPlanningIsLeftButARefusalStands) {
  request_.vram_limit = 1;
  request_.gpu_layers = 3;
  EXPECT_THAT([&] { load({.may_leave_gpu = true}); }, ThrowsMessage<Error>(HasSubstr("-ngl")));
  gpu_.is_lost = true;
  EXPECT_THAT([&] { load({}); }, ThrowsMessage<Error>(HasSubstr("lost")));
  EXPECT_EQ(load({.may_leave_gpu = true}).memory.device, "cpu");
  EXPECT_THAT(log_, ::testing::ElementsAre("the device is lost; using the CPU instead"));
}

TEST_F(Loading, AWrongGpuIsLeftOnlyIfNobodyAskedForIt) {
  EXPECT_EQ(load({}).memory.device, "gpu");
  gpu_.spoil = [](Program& program) { program.rotations[0].pairing = Rotation::Pairing::adjacent; };
  EXPECT_THAT([&] { load({}); }, ThrowsMessage<Error>(HasSubstr("gpu computes rope_store")));
  const Deployment deployment = load({.may_leave_gpu = true});
  EXPECT_EQ(deployment.memory.device, "cpu");
  EXPECT_NE(deployment.parts[0].runner, nullptr);
  EXPECT_THAT(log_, Contains(AllOf(HasSubstr("rope_store"), HasSubstr("using the CPU"))));
}

TEST_F(Loading, AGpuThatFailsAfterTheProbeIsLeftButAnAbandonedLoadStops) {
  int calls = 0;
  const auto abandon = [&](auto&&...) {
    ++calls;
    throw Error("enough");
  };
  EXPECT_THROW(load({.may_leave_gpu = true, .progress = abandon}), Error);
  EXPECT_EQ(calls, 1);
  gpu_.spoil = [&](Program& program) {
    if (program.hidden) throw Error("out of device memory");
  };
  EXPECT_EQ(load({.may_leave_gpu = true}).memory.device, "cpu");
  EXPECT_THAT(log_, Contains(HasSubstr("out of device memory")));
}

TEST_F(Loading, SaysWhatGaveWay) {
  request_.vram_limit = 1;
  load({});
  EXPECT_THAT(log_, Contains(HasSubstr("no part of the model fits on gpu")));
  EXPECT_EQ(gpu_.compiled_bytes, 0);
  request_.vram_limit = 0;
  gpu_.lacks = [](const Operation& op) { return std::holds_alternative<Route>(op); };
  EXPECT_EQ(load({}).memory.device, "gpu + cpu");
  EXPECT_THAT(log_, Contains(HasSubstr("cannot run this model's route")).Times(1));
}

}  // namespace
}  // namespace suri::testing
