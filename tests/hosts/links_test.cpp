#include "hosts/links.h"

#include <gmock/gmock.h>

#include <atomic>
#include <future>
#include <random>
#include <thread>

#include "hosts/device_server.h"
#include "hosts/line.h"
#include "hosts/wire.h"
#include "suri/error.h"

namespace suri::hosts {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// A network in memory. As with MPI's large messages, a send ends only when it has been received.
struct Network {
  std::mutex mutex;
  std::map<std::pair<int, int>, std::vector<std::byte>> on_the_way;  // by sender and receiver
  std::atomic<int> unplugged = -1;
  std::atomic<int> finished = 0;
};

class FakeMpi final : public Mpi {
 public:
  FakeMpi(Network& network, int own, int ranks) : network_(network) {
    rank = own;
    size = ranks;
    host = "host" + std::to_string(own);
  }

  void begin(Way way, int peer, std::span<std::byte> bytes) override {
    const std::lock_guard lock(network_.mutex);
    if (way == Way::in) rooms_[peer] = bytes;
    if (way == Way::out) network_.on_the_way[{rank, peer}].assign(bytes.begin(), bytes.end());
  }
  bool is_over(Way way, int peer) override {
    const std::lock_guard lock(network_.mutex);
    if (network_.unplugged == rank || network_.unplugged == peer) return false;
    if (way == Way::out) return !network_.on_the_way.contains({rank, peer});
    const auto message = network_.on_the_way.extract({peer, rank});
    if (message) std::ranges::copy(message.mapped(), rooms_.at(peer).begin());
    return !message.empty();
  }
  void finish() override { ++network_.finished; }

 private:
  Network& network_;
  std::map<int, std::span<std::byte>> rooms_;
};

/// Runs `body` on each of three ranks.
void on_each_rank(Network& network, std::chrono::milliseconds patience,
                  const std::function<void(Links&)>& body, const Links::OnLoss& on_loss) {
  std::vector<std::future<void>> ranks;
  for (const int rank : {0, 1, 2}) {
    ranks.push_back(std::async(std::launch::async, [&, rank] {
      Links links([&] { return std::make_unique<FakeMpi>(network, rank, 3); }, on_loss, patience);
      body(links);
    }));
  }
  for (std::future<void>& rank : ranks) rank.get();
}

TEST(Links, MessagesOfAnySizeArriveWholeAndInOrderOnTheirChannels) {
  std::mt19937 random(1);
  std::vector<std::string> messages;
  for (const int size : {0, 1, (1 << 20) - 1, 1 << 20, (2 << 20) + 1, 77}) {
    std::ranges::generate(messages.emplace_back(size, ' '), [&] { return char(random()); });
  }
  Network network;
  const auto body = [&](Links& links) {
    if (links.rank() > 0) {
      for (const int channel : {5, 3}) {
        for (size_t i = 0; i < messages.size(); ++i) {
          links.send(0, channel, links.receive(0, channel).value());
        }
      }
      EXPECT_EQ(links.receive(0, 0), std::nullopt);
      return;
    }
    EXPECT_EQ(links.name(2), "rank 2 on host2");
    for (const std::string& message : messages) {
      for (const int each : {13, 15, 23, 25}) links.send(each / 10, each % 10, message);
    }
    for (const int each : {25, 13, 15, 23}) {
      for (const std::string& message : messages) {
        EXPECT_TRUE(links.receive(each / 10, each % 10) == message);
      }
    }
  };
  on_each_rank(network, 60s, body, [](const std::string& problem) { ADD_FAILURE() << problem; });
  EXPECT_EQ(network.finished, 3);
}

TEST(Links, EveryRankHearsOfOneThatIsUnplugged) {
  Network network;
  std::atomic<int> losses = 0;
  const auto body = [&](Links& links) {
    if (links.rank() == 0) {
      links.receive(1, 0);
      links.receive(2, 0);
      network.unplugged = 2;
    } else {
      links.send(0, 0, "started");
    }
    const char* lost = links.rank() == 0 ? "rank 2 on host2 was lost" : "rank 0 on host0 was lost";
    EXPECT_THAT([&] { links.receive(links.rank() == 0 ? 1 : 0, 0); },
                ThrowsMessage<Error>(HasSubstr(lost)));
  };
  on_each_rank(network, 500ms, body, [&](const std::string& /*problem*/) { ++losses; });
  EXPECT_EQ(losses, 3);
  EXPECT_EQ(network.finished, 0);
}

TEST(Links, ARankThatNeverStartsIsALoss) {
  std::promise<std::string> loss;
  const std::shared_future<std::string> problem = loss.get_future();
  const auto start = [&]() -> std::unique_ptr<Mpi> { throw Error(problem.get()); };
  const auto on_loss = [&](const std::string& text) { loss.set_value(text); };
  EXPECT_THAT([&] { Links(start, on_loss, 5ms); },
              ThrowsMessage<Error>("not every rank has started within 0.03 s"));
}

/// Notes whether two threads are ever in `compile` at once.
struct SlowDevice final : Backend {
  std::string name() const override { return "slow"; }
  uint64_t free_bytes() const override { return 0; }
  bool supports(const Program&, const Operation&) const override { return true; }
  MemoryNeed measure(const Program&, const Cut&, const Capacity&) const override { return {}; }
  std::unique_ptr<Segment> compile(const Program&, const Cut&, const Capacity&,
                                   const Progress&) override {
    ++calls;
    if (++users > 1) was_shared = true;
    std::this_thread::sleep_for(50ms);
    --users;
    return nullptr;
  }

  std::atomic<int> calls = 0;
  std::atomic<int> users = 0;
  std::atomic<bool> was_shared = false;
};

TEST(DeviceServer, AGpuIsNotVerifiedWhileTheCpuLoads) {
  Network network;
  SlowDevice cpu;
  SlowDevice gpu;
  const Program program;
  std::mutex loading;
  const auto body = [&](Links& links) {
    if (links.rank() == 0) {
      std::vector<Line> lines = {{links, 1, 1}, {links, 1, 2}};
      for (Line& line : lines) line.post(Ask::compile, size_t{0}, Cut(), Capacity());
      for (Line& line : lines) line.reply();
    } else if (links.rank() == 1) {
      const auto verify = [&](const Cut& cut) { cpu.compile(program, cut, {}, {}); };
      const os::Thread other([&] {
        serve_device(links, 2, {gpu, program, loading, verify, [] {}});
      });
      serve_device(links, 1, {cpu, program, loading, [](const Cut&) {}, [] {}});
    }
  };
  on_each_rank(network, 60s, body, [](const std::string& problem) { ADD_FAILURE() << problem; });
  EXPECT_EQ(cpu.calls, 2);
  EXPECT_FALSE(cpu.was_shared);
}

TEST(Links, AnMpiThatNeverShutsDownIsALoss) {
  struct Stuck final : Mpi {
    void begin(Way /*way*/, int /*peer*/, std::span<std::byte> /*bytes*/) override {}
    bool is_over(Way /*way*/, int /*peer*/) override { return false; }
    void finish() override { released.wait(); }

    std::shared_future<std::string> released;
  };
  std::promise<std::string> loss;
  const std::shared_future<std::string> problem = loss.get_future();
  const auto start = [&] {
    auto alone = std::make_unique<Stuck>();
    alone->size = 1;
    alone->released = problem;
    return alone;
  };
  {
    const Links links(
        start, [&](const std::string& text) { loss.set_value(text); }, 500ms);
  }
  EXPECT_THAT(problem.get(), HasSubstr("has not shut down"));
}

TEST(Wire, ABatchArrivesWholeOrIsRefused) {
  Batch batch;
  const std::vector<int> pages = {4, 2};
  batch.add(std::vector<Token>{7, 8, 9}, 63, {pages, {}}, true);
  batch.sequences.back().earlier[1] = 5;
  batch.keep(2, true);
  const std::string bytes = Writer()(batch).bytes;
  const auto copy = Reader(bytes).next<OwnedBatch>();
  EXPECT_EQ(copy.batch.positions, (std::vector{63, 64, 65}));
  EXPECT_THAT(copy.batch.sequences.at(0).pages.at(0), ::testing::ElementsAre(4, 2));
  EXPECT_EQ(Writer()(copy.batch).bytes, bytes);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THROW(Reader(bytes.substr(0, size)).next<OwnedBatch>(), Error) << size;
  }
}

}  // namespace
}  // namespace suri::hosts
