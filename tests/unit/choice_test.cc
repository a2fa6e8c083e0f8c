// The choice of algorithm and of device, on a fake clock, and the cache on disk.

#include <fstream>
#include <mutex>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/core/cache_folder.h"
#include "tests/support/eventually.h"
#include "tests/support/temporary_folder.h"
#include "tests/unit/scripted_backend.h"

namespace poolserve::test {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::UnorderedElementsAre;
using Kind = Backend::Kind;

Case Rows(Fn fn, int64_t rows = 4) {
  return {{{.fn = fn, .geometry = Reduce{{1}}}},
          {{"x", HostTensor::Zeros({DType::kFloat32, {rows, 250}})}}};
}

class Choice : public ::testing::Test {
 protected:
  ScriptedBackend& Add(const std::string& name, Kind kind, const std::vector<Script>& scripts) {
    backends_.push_back(std::make_unique<ScriptedBackend>(name, kind, scripts, nanoseconds_));
    return static_cast<ScriptedBackend&>(*backends_.back());
  }

  ScriptedBackend& AddHostWithAChoice() {
    return Add("cpu", Kind::kHost,
               {{.name = "picky", .nanoseconds_per_element = 1, .refusal = "it is picky"},
                {.name = "odd", .nanoseconds_per_element = 40, .drawback = "it is odd"},
                {"usual", 50, 100, "", "", /*variant_nanoseconds=*/45},
                {"lean", 30, 10},
                {"greedy", 20, 1000},
                {"slow", 90, 0}});
  }

  void Start(EngineOptions options = {}) {
    options.probe_delay = std::chrono::milliseconds(2);
    options.now = [this] { return Clock::time_point(std::chrono::nanoseconds(nanoseconds_)); };
    options.log = [this](const LogLine& line) {
      const std::lock_guard lock(log_mutex_);
      log_.push_back(line.event + (": " + line.detail));
    };
    engine_ = std::make_unique<Engine>(options, std::exchange(backends_, {}));
  }

  Request Ask(const Case& test_case, const Placement& placement = {}, bool resident = false) {
    Request request = MakeRequest(test_case).value();
    request.placement = placement;
    if (resident) request.inputs[0].owner = owner_;
    return request;
  }

  // The device that ran it, or the failure.
  std::string Where(const Request& request) {
    const absl::StatusOr<Response> response = Submit(*engine_, request).get();
    return response.ok() ? response->device : response.status().ToString();
  }

  std::string AlgorithmFor(ScriptedBackend& host, Fn fn, const Policy& policy) {
    const Case test_case = Rows(fn);
    const Request request = Ask(test_case, {.policy = policy});
    if (std::string where = Where(request); where != "cpu") return where;
    EXPECT_EQ(engine_->Explain(request).value().steps[0].algorithm, host.last_algorithm);
    return host.last_algorithm;
  }

  std::vector<std::string> Declined(const Request& request) {
    std::vector<std::string> lines;
    const Explanation explanation = engine_->Explain(request).value();
    for (const auto& [device, algorithm, reason] : explanation.steps[0].declined) {
      lines.push_back((algorithm.empty() ? device : algorithm) + ": " + reason);
    }
    return lines;
  }

  bool BecomesReady(int times = 1) {
    return Eventually([&] {
      const std::lock_guard lock(log_mutex_);
      return std::ranges::count(log_, "device ready: ") >= times;
    });
  }

  std::atomic<int64_t> nanoseconds_ = 0;
  std::vector<std::unique_ptr<Backend>> backends_;
  const std::shared_ptr<const void> owner_ = std::make_shared<char>();
  std::mutex log_mutex_;
  std::vector<std::string> log_;
  std::unique_ptr<Engine> engine_;
};

TEST_F(Choice, TheHeuristicTakesTheFirstWithoutADrawbackAndSaysWhyNotTheOthers) {
  ScriptedBackend& host = AddHostWithAChoice();
  Start();
  EXPECT_EQ(AlgorithmFor(host, Fn::kSum, {}), "usual");
  EXPECT_EQ(host.runs, 1);
  EXPECT_EQ(AlgorithmFor(host, Fn::kSum, {.max_workspace_bytes = 99}), "lean");
  EXPECT_EQ(AlgorithmFor(host, Fn::kSum, {.algorithm = "odd"}), "odd");
  EXPECT_THAT(AlgorithmFor(host, Fn::kSum, {.algorithm = "picky"}),
              AllOf(HasSubstr("FAILED_PRECONDITION"), HasSubstr("it is picky")));
  EXPECT_THAT(Declined(Ask(Rows(Fn::kSum), {.policy = {.max_workspace_bytes = 100}})),
              UnorderedElementsAre("picky: it is picky", "odd: it is odd",
                                   "lean: usual comes first in the order of preference",
                                   "greedy: it needs 1000 bytes of workspace, and the limit is 100",
                                   "slow: usual comes first in the order of preference"));
}

TEST_F(Choice, AProfileTakesTheFastestThatTheFiltersAllow) {
  ScriptedBackend& host = AddHostWithAChoice();
  Start({.policy = {.profile = true}});
  EXPECT_EQ(AlgorithmFor(host, Fn::kSum, {}), "greedy");
  EXPECT_EQ(AlgorithmFor(host, Fn::kSum, {.max_workspace_bytes = 999}), "lean");
  EXPECT_EQ(AlgorithmFor(host, Fn::kSum, {.max_workspace_bytes = 9}), "odd");
  EXPECT_EQ(AlgorithmFor(host, Fn::kSum, {.reproducible = true}), "usual/narrow");
  EXPECT_EQ(AlgorithmFor(host, Fn::kArgmax, {.reproducible = true}), "greedy");
  EXPECT_EQ(AlgorithmFor(host, Fn::kSum, {.algorithm = "slow"}), "slow");
  EXPECT_EQ(AlgorithmFor(host, Fn::kSum, {.profile = false}), "usual");
  EXPECT_THAT(AlgorithmFor(host, Fn::kSum, {.reproducible = true, .max_workspace_bytes = 9}),
              AllOf(HasSubstr("FAILED_PRECONDITION"), HasSubstr("reproducible")));
}

TEST_F(Choice, AProfileOfAChainGivesTheChainsResult) {
  engine_ = MakeCpuEngine({.policy = {.profile = true}});
  const Case chain{{{.fn = Fn::kMax, .geometry = Pool{.kernel = {2, 2}}, .mask = "mask"},
                    {.fn = Fn::kSum, .geometry = Reduce{}}},
                   {{"x", HostTensor::Of(DType::kFloat32, {2, 4}, {1, 2, 3, 4, 5, 6, 7, 8})},
                    {"mask", HostTensor::Of(DType::kBool, {2}, {1, 0})}}};
  EXPECT_EQ(RunCase(*engine_, chain).value().Get(0), 6);
  EXPECT_EQ(engine_->stats().tunings.entries, 1);
}

TEST_F(Choice, AProfileIsKeptOnDiskForItsOwnDeviceAlone) {
  const TemporaryFolder folder;
  const auto runs_after_restart = [&](const std::string& model) {
    ScriptedBackend& host = AddHostWithAChoice();
    host.model = model;
    Start({.cache_root = folder.path()});
    EXPECT_EQ(AlgorithmFor(host, Fn::kSum, {.profile = true}), "greedy");
    return host.runs.load();
  };
  EXPECT_GT(runs_after_restart("model A"), 5);
  EXPECT_EQ(runs_after_restart("model A"), 1);

  const std::filesystem::path file = folder.Files().at(0);
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - 1);
  EXPECT_GT(runs_after_restart("model A"), 5);
  std::ofstream(file) << "poolserve cache 2\n";
  EXPECT_GT(runs_after_restart("model A"), 5);
  EXPECT_THAT(log_, ElementsAre(HasSubstr("damaged"), HasSubstr("not in this release's format")));
  EXPECT_GT(runs_after_restart("model B"), 5);
}

TEST(CacheFolder, StaysWithinItsBoundAndSurvivesAFolderThatItCannotWrite) {
  const TemporaryFolder folder;
  const CacheFolder cache(folder.path(), "entries", 50'000, DiscardLogLine);
  for (int i = 0; i < 20; ++i) cache.Store(std::to_string(i), std::string(9000, 'v'));
  EXPECT_EQ(folder.Files().size(), 5);

  std::vector<std::string> events;
  const CacheFolder blocked(folder.Files()[0], "entries", 50'000,
                            [&](const LogLine& line) { events.emplace_back(line.event); });
  blocked.Store("key", "value");
  EXPECT_EQ(blocked.Load("key"), std::nullopt);
  EXPECT_THAT(events, ElementsAre("cannot write to the cache"));
}

TEST_F(Choice, AutoMeasuresADeviceAndUsesItOnlyWhereItWins) {
  Add("cpu", Kind::kHost, {{"only", 1}});
  ScriptedBackend& gpu = Add("opencl:0", Kind::kAccelerator, {{"only", 0.01}});
  gpu.nanoseconds_per_request = 20'000;
  gpu.nanoseconds_per_byte = 0.25;
  Start();
  ASSERT_TRUE(BecomesReady());
  const Case small = Rows(Fn::kSum);
  const Case large = Rows(Fn::kSum, 400);
  EXPECT_EQ(Where(Ask(small, {}, /*resident=*/true)), "cpu");
  EXPECT_EQ(Where(Ask(large, {}, /*resident=*/false)), "cpu");
  EXPECT_EQ(Where(Ask(large, {}, /*resident=*/true)), "opencl:0");
  EXPECT_EQ(Where(Ask(small, {.device = "opencl"})), "opencl:0");
  EXPECT_THAT(Declined(Ask(large)), ElementsAre(HasSubstr("opencl:0: it would take 12")));
  EXPECT_THAT(Declined(Ask(large, {}, true)), ElementsAre(HasSubstr("cpu: it would take 101 us")));
}

TEST_F(Choice, AutoNeverUsesTheHostsCpuThroughADriver) {
  Add("cpu", Kind::kHost, {{"only", 1000}});
  ScriptedBackend& pocl = Add("opencl:0", Kind::kHostBehindDriver, {{"only", 0.001}});
  Start();
  const Case large = Rows(Fn::kSum, 400);
  EXPECT_EQ(Where(Ask(large, {}, true)), "cpu");
  EXPECT_THAT(Declined(Ask(large)), Contains("opencl:0: it is the host's own CPU"));
  EXPECT_EQ(pocl.runs, 0);
}

const EngineOptions kCheapDevice = {.device_costs = {{"cpu", {1}}, {"opencl:0", {0.1}}}};

TEST_F(Choice, AFailedDeviceIsSetAsideUntilAProbePasses) {
  std::atomic<bool> broken = false;
  Add("cpu", Kind::kHost, {{"only"}});
  ScriptedBackend& gpu = Add("opencl:0", Kind::kAccelerator, {{"only"}});
  gpu.before_run = [&] {
    return broken ? absl::FailedPreconditionError("lost") : absl::OkStatus();
  };
  Start(kCheapDevice);
  ASSERT_TRUE(BecomesReady());
  const Case test_case = Rows(Fn::kSum);
  EXPECT_EQ(Where(Ask(test_case)), "opencl:0");

  broken = true;
  EXPECT_EQ(Where(Ask(test_case)), "cpu");
  EXPECT_EQ(Where(Ask(test_case)), "cpu");
  EXPECT_TRUE(engine_->device_stats(1).set_aside);
  EXPECT_EQ(engine_->device_stats(1).failures, 1);
  EXPECT_EQ(engine_->device_stats(1).fallbacks, 1);
  EXPECT_THAT(Where(Ask(test_case, {.device = "opencl"})), HasSubstr("FAILED_PRECONDITION: lost"));

  const auto probes_fail = [&] {
    nanoseconds_ += 1'000'000'000;
    return engine_->device_stats(1).failures > 3;
  };
  ASSERT_TRUE(Eventually(probes_fail));
  EXPECT_EQ(Where(Ask(test_case)), "cpu");
  broken = false;
  ASSERT_TRUE(Eventually([&] { return probes_fail() && !engine_->device_stats(1).set_aside; }));
  EXPECT_EQ(Where(Ask(test_case)), "opencl:0");
  engine_.reset();
}

TEST_F(Choice, ADeviceThatHangsDelaysNoRequestForTheHost) {
  std::atomic<bool> released = false;
  Add("cpu", Kind::kHost, {{"only"}});
  ScriptedBackend& gpu = Add("opencl:0", Kind::kAccelerator, {{"only"}});
  gpu.before_run = [&] {
    released.wait(false);
    return absl::UnavailableError("late");
  };
  Start(kCheapDevice);
  const Case test_case = Rows(Fn::kSum, 400);
  Pending stuck = Submit(*engine_, Ask(test_case, {.device = "opencl"}));
  ASSERT_TRUE(Eventually([&] { return gpu.runs == 2; }));  // With the first probe.
  EXPECT_EQ(Where(Ask(test_case)), "cpu");
  released = true;
  released.notify_all();
  EXPECT_TRUE(absl::IsUnavailable(stuck.get().status()));
  engine_.reset();
}

}  // namespace
}  // namespace poolserve::test
