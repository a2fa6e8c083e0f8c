// What the backend asks of the driver, and what it does when the driver fails.

#include "gtest/gtest.h"
#include "tests/opencl/devices.h"
#include "tests/opencl/driver_spy.h"
#include "tests/support/eventually.h"
#include "tests/support/temporary_folder.h"
#include "tests/unit/observed_engine.h"

namespace poolserve::test {
namespace {

Case RowMeans(int64_t rows) {
  return OnRandomData(DType::kFloat32, {rows, 256}, {Fn::kMean, Reduce{{1}}});
}

// Those two take the device's two threads, so the rest wait and run as one batch.
std::vector<Pending> SubmitBehindTheFirstTwo(Engine& engine, const std::vector<Case>& cases) {
  driver.ResetCounts();
  driver.holds_uploads = true;
  std::vector<Pending> answers;
  for (const Case& test_case : cases) {
    answers.push_back(Submit(engine, MakeRequest(test_case).value()));
    EXPECT_TRUE(Eventually([&] { return driver.uploads == std::min<int>(answers.size(), 2); }));
  }
  Release(driver.holds_uploads);
  return answers;
}

TEST(Driver, ABatchIsOneUploadOneLaunchForEachPassAndOneDownload) {
  Engine& engine = *GeneralEngine();
  std::vector<Case> cases;
  for (int64_t rows = 20; rows < 30; ++rows) {
    cases.push_back(OnRandomData(DType::kFloat32, {rows, 6, 16}, {Fn::kMean, Reduce{{1}}, "mask"}));
    cases.back().inputs["mask"] = OnRandomData(DType::kUint8, {rows, 6}, {}).inputs.at("x");
    cases.back().steps.push_back({Fn::kL2, Normalize{}});
  }
  std::vector<HostTensor> alone;
  for (const Case& test_case : cases) alone.push_back(RunCase(engine, test_case).value());

  std::vector<Pending> answers = SubmitBehindTheFirstTwo(engine, cases);
  for (size_t i = 0; i < cases.size(); ++i) {
    const Response response = answers[i].get().value();
    EXPECT_EQ(response.batch_size, i < 2 ? 1 : 8);
    EXPECT_TRUE(Copy(response.outputs[0]) == alone[i]);
  }
  EXPECT_EQ(driver.uploads, 3);
  EXPECT_EQ(driver.launches, 3 * 3);  // The mean, the norms and the division.
  EXPECT_EQ(driver.downloads, 3);
}

TEST(Driver, ABatchPastTheLargestBufferIsCutAndARequestPastItDeclines) {
  driver.max_buffer_bytes = 100'000;
  const auto engine = MakeEngine(MakeDevice());
  const std::vector<Case> cases(7, RowMeans(40));
  for (Pending& answer : SubmitBehindTheFirstTwo(*engine, cases)) {
    EXPECT_EQ(Disagreement(cases[0], Copy(answer.get().value().outputs[0])), "");
  }
  EXPECT_EQ(driver.uploads, 2 + 3);
  EXPECT_TRUE(absl::IsFailedPrecondition(RunCase(*engine, RowMeans(100)).status()));
  driver.max_buffer_bytes = 0;
}

TEST(Driver, TensorsLargerThanTheStagingMemoryMoveInParts) {
  Case copy{{{Fn::kMax, Segment{.offsets = "offsets"}}},
            {{"x", HostTensor::Zeros({DType::kUint8, {1, 17'000'000}})},
             {"offsets", HostTensor::Of(DType::kInt32, {2}, {0, 1})}}};
  HostTensor& x = copy.inputs.at("x");
  for (size_t i = 0; i < x.bytes.size(); ++i) x.bytes[i] = static_cast<std::byte>(i % 251);
  Engine& engine = *SpecializedEngine();
  driver.ResetCounts();
  EXPECT_TRUE(RunCase(engine, copy).value() == x);
  EXPECT_EQ(driver.uploads, 3);
  EXPECT_EQ(driver.downloads, 3);
}

TEST(Driver, BuffersAreReusedAndAResidentTensorIsUploadedOnce) {
  Engine& engine = *GeneralEngine();
  const Case test_case = RowMeans(100);
  auto owner = std::make_shared<char>();
  Request request = MakeRequest(test_case).value();
  request.inputs[0].owner = owner;
  engine.Run(request).value();
  EXPECT_EQ(engine.device_stats(0).backend.resident_bytes, 100 * 256 * 4);

  driver.ResetCounts();
  EXPECT_EQ(Disagreement(test_case, Copy(engine.Run(request).value().outputs[0])), "");
  EXPECT_EQ(driver.allocations, 0);
  EXPECT_EQ(driver.uploads, 1);  // The launch's table.
  owner.reset();
  EXPECT_TRUE(Eventually([&] { return engine.device_stats(0).backend.resident_bytes == 0; }));
}

TEST(Driver, WhenMemoryRunsOutIdleBuffersAreFreedAndTheBatchIsTriedOnceMore) {
  Engine& engine = *GeneralEngine();
  RunCase(engine, RowMeans(1500)).value();
  ASSERT_GT(engine.device_stats(0).backend.idle_bytes, 1 << 20);
  const Case test_case = RowMeans(700);
  driver.failing_allocations = 1;
  EXPECT_EQ(Disagreement(test_case, RunCase(engine, test_case)), "");
  EXPECT_EQ(driver.failing_allocations, 0);
  EXPECT_LT(engine.device_stats(0).backend.idle_bytes, 1 << 20);
}

// A copy of the user's cache once it holds the general programs, so that only the rest is cold.
class WarmCache {
 public:
  WarmCache() {
    RunCase(*GeneralEngine(), RowMeans(1)).value();
    std::filesystem::copy(options.cache_root, folder.path(),
                          std::filesystem::copy_options::recursive);
    options.cache_root = folder.path();
  }

  TemporaryFolder folder;
  OpenClOptions options = TestOptions();
};

TEST(Programs, ACompileStallsNothingAndARestartCompilesNothing) {
  const WarmCache cache;
  // No other test asks for these traits.
  const Step step{.fn = Fn::kMin, .geometry = Reduce{{1}}, .dtype = DType::kInt16};
  const auto run_shapes = [&](Engine& engine, int count) {
    for (int i = 0; i < count; ++i) {
      const Case test_case = OnRandomData(DType::kUint16, {2 + i, 3 + i % 3 * 2}, step);
      ASSERT_EQ(Disagreement(test_case, RunCase(engine, test_case)), "");
    }
  };
  driver.ResetCounts();
  driver.holds_compiles = true;
  auto engine = MakeEngine(MakeDevice(cache.options));
  run_shapes(*engine, 10);
  EXPECT_EQ(driver.compiles, 0) << "for a few small requests";
  run_shapes(*engine, 300);
  EXPECT_TRUE(Eventually([] { return driver.compiles == 1; }));
  run_shapes(*engine, 10);
  Release(driver.holds_compiles);
  engine.reset();
  EXPECT_EQ(driver.compiles, 1) << "for all those shapes";

  OpenClOptions at_once = cache.options;
  at_once.specialize_at_once = true;
  engine = MakeEngine(MakeDevice(at_once));
  driver.ResetCounts();
  run_shapes(*engine, 10);
  EXPECT_EQ(driver.compiles, 0);
}

TEST(Auto, RunsOnACheaperDeviceSurvivesItsFailuresAndReturnsAfterAProbe) {
  std::vector<std::unique_ptr<Backend>> backends;
  backends.push_back(MakeCpuBackend().value());
  backends.push_back(MakeDevice());
  std::atomic<Clock::time_point> now = Clock::time_point();
  Engine engine({.device_costs = {{"cpu", {.per_request = 1}}, {"opencl:0", {}}},
                 .probe_delay = std::chrono::milliseconds(10),
                 .now = [&] { return now.load(); }},
                std::move(backends));
  const auto where = [&](int64_t rows) {
    const Case test_case = RowMeans(rows);
    const Response response = Submit(engine, MakeRequest(test_case).value()).get().value();
    EXPECT_EQ(Disagreement(test_case, Copy(response.outputs[0])), "");
    return response.device;
  };
  const auto returns = [&] {
    now = now.load() + std::chrono::hours(1);
    return Eventually([&] { return where(1) == "opencl:0"; });
  };
  ASSERT_TRUE(returns());

  int64_t fallbacks = 0;
  for (std::atomic<int>* failing : {&driver.failing_allocations, &driver.failing_launches}) {
    *failing = 2;  // The retry too.
    EXPECT_EQ(where(100), "cpu");
    EXPECT_EQ(*failing, 0);
    EXPECT_TRUE(engine.device_stats(1).set_aside);
    EXPECT_EQ(engine.device_stats(1).fallbacks, ++fallbacks);
    driver.ResetCounts();
    EXPECT_EQ(where(100), "cpu");
    EXPECT_EQ(driver.launches, 0);

    ASSERT_TRUE(returns());
    EXPECT_FALSE(engine.device_stats(1).set_aside);
  }
}

}  // namespace
}  // namespace poolserve::test
