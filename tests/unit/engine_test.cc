// What the engine refuses, and how it treats requests that share it.

#include "engine/engine.h"

#include <thread>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/unit/observed_engine.h"

namespace poolserve::test {
namespace {

using absl::StatusCode;
using ::testing::HasSubstr;

void ExpectRefusal(const absl::Status& status, StatusCode code, const std::string& word) {
  EXPECT_EQ(status.code(), code) << status;
  EXPECT_THAT(std::string(status.message()), HasSubstr(word));
}

Case RowSums(int64_t rows, int64_t columns) {
  return {{{.fn = Fn::kSum, .geometry = Reduce{{1}}}},
          {{"x", HostTensor::Of(DType::kFloat32, {rows, columns}, {1})}}};
}

TEST(Validation, NamesTheStepAndTheField) {
  const auto engine = MakeCpuEngine();
  const Inputs inputs = {{"x", HostTensor::Zeros({DType::kFloat32, {4, 6}})},
                         {"three", HostTensor::Of(DType::kFloat32, {3}, {1})},
                         {"four", HostTensor::Of(DType::kFloat32, {4}, {1})},
                         {"ends", HostTensor::Of(DType::kInt64, {2}, {0, 4})},
                         {"short", HostTensor::Of(DType::kInt64, {2}, {0, 3})},
                         {"falling", HostTensor::Of(DType::kInt64, {4}, {0, 3, 2, 4})},
                         {"far", HostTensor::Of(DType::kInt32, {4}, {0, 1, 4, 2})},
                         {"reversed", HostTensor::Of(DType::kInt32, {1, 2}, {3, 1})}};
  const Reduce all;
  const std::vector<std::pair<const char*, Step>> wrong = {
      {"axes", {Fn::kSum, Reduce{{2}}}},
      {"axes", {Fn::kSum, Reduce{{1, -1}}}},
      {"kernel", {Fn::kMax, Pool{}}},
      {"kernel", {Fn::kMax, Pool{.kernel = {0}}}},
      {"kernel", {Fn::kMax, Pool{.kernel = {7}}}},
      {"strides", {Fn::kMax, Pool{.kernel = {2}, .strides = {1, 1}}}},
      {"dilations", {Fn::kMax, Pool{.kernel = {2}, .dilations = {0}}}},
      {"pads", {Fn::kMax, Pool{.kernel = {2}, .pads = {2, 0}}}},
      {"auto_pad", {Fn::kMax, Pool{.kernel = {2}, .pads = {1, 0}, .auto_pad = AutoPad{}}}},
      {"auto_pad", {Fn::kMax, Pool{.kernel = {2}, .auto_pad = AutoPad{}, .ceil_mode = true}}},
      {"output_size", {Fn::kMax, Pool{.kernel = {2}, .output_size = {2}}}},
      {"count_include_pad", {Fn::kMax, Pool{.kernel = {2}, .count_include_pad = true}}},
      {"offsets", {Fn::kSum, Segment{.offsets = "short"}}},
      {"offsets", {Fn::kSum, Segment{.offsets = "falling"}}},
      {"offsets", {Fn::kSum, Segment{.offsets = "four"}}},
      {"spans", {Fn::kSum, Segment{.spans = "reversed"}}},
      {"indices", {Fn::kSum, Segment{.offsets = "ends", .indices = "far"}}},
      {"normalize", {Fn::kSum, Normalize{}}},
      {"keep_first", {Fn::kL2, Normalize{.keep_first = 7}}},
      {"mask", {.fn = Fn::kL2, .geometry = Normalize{}, .mask = "four"}},
      {"mask", {.fn = Fn::kSum, .geometry = all, .mask = "three"}},
      {"absent", {.fn = Fn::kSum, .geometry = all, .mask = "absent"}},
      {"weights", {.fn = Fn::kMax, .geometry = all, .weights = "four"}},
      {"weights", {.fn = Fn::kSum, .geometry = all, .weights = "far"}},
      {"correction", {.fn = Fn::kVar, .geometry = all, .weights = "four", .correction = 1}},
      {"correction", {.fn = Fn::kSum, .geometry = all, .correction = 1}},
      {"last_index", {.fn = Fn::kMax, .geometry = all, .last_index = true}},
      {"dtype", {.fn = Fn::kArgmax, .geometry = all, .dtype = DType::kInt32}},
      {"rounding", {.fn = Fn::kMean, .geometry = all, .rounding = Rounding::kTowardZero}},
      {"fill", {.fn = Fn::kCount, .geometry = all, .fill = 1}},
      {"min_count", {.fn = Fn::kSum, .geometry = all, .min_count = -1}},
      {"p ", {.fn = Fn::kLp, .geometry = all}},
      {"p ", {.fn = Fn::kLp, .geometry = all, .p = 0}},
      {"eps", {.fn = Fn::kSum, .geometry = all, .eps = 1}},
  };
  for (const auto& [field, step] : wrong) {
    Case test_case{{step}};
    const std::string text = Describe(test_case);
    SCOPED_TRACE(text);
    for (const auto& input : inputs) {
      if (input.first == "x" || text.find('"' + input.first + '"') != std::string::npos) {
        test_case.inputs.insert(input);
      }
    }
    const absl::Status status = RunCase(*engine, test_case).status();
    ExpectRefusal(status, StatusCode::kInvalidArgument, field);
    EXPECT_THAT(std::string(status.message()), HasSubstr("step 0"));
  }
}

TEST(Validation, RefusesBytesThatDoNotMatchTheShape) {
  const auto engine = MakeCpuEngine();
  Case test_case = RowSums(2, 3);
  ASSERT_TRUE(RunCase(*engine, test_case).ok());
  test_case.inputs["x"].bytes.pop_back();
  ExpectRefusal(RunCase(*engine, test_case).status(), StatusCode::kInvalidArgument, "23");
  test_case.inputs["x"].type.shape = {int64_t{1} << 62, 4};
  ExpectRefusal(RunCase(*engine, test_case).status(), StatusCode::kInvalidArgument, "overflow");
}

TEST(Validation, RefusesADestinationThatIsTooSmall) {
  const Case test_case = RowSums(2, 3);
  std::vector<std::byte> memory(7);
  Request request = MakeRequest(test_case).value();
  request.destinations = {{"y", memory}};
  EXPECT_EQ(MakeCpuEngine()->Run(request).status().code(), StatusCode::kInvalidArgument);
}

TEST(Placement, RefusesWhatIsAbsent) {
  const auto engine = MakeCpuEngine();
  const Case test_case = RowSums(2, 3);
  Request request = MakeRequest(test_case).value();
  request.placement = {.device = "opencl:7"};
  ExpectRefusal(engine->Run(request).status(), StatusCode::kFailedPrecondition, "opencl:7");
  request.placement = {.policy = {.algorithm = "guess"}};
  ExpectRefusal(engine->Run(request).status(), StatusCode::kFailedPrecondition, "guess");
}

TEST(Limits, EachRefusalNamesItsFlag) {
  Case test_case = RowSums(100, 100);
  test_case.inputs["mask"] = HostTensor::Of(DType::kBool, {100}, {1});
  test_case.steps[0].mask = "mask";
  test_case.steps.push_back({Fn::kMax, Reduce{}});
  Request request = MakeRequest(test_case).value();
  request.program = Program::Create({{"a", test_case.steps}, {"b", test_case.steps}}).value();
  ASSERT_TRUE(MakeCpuEngine()->Run(request).ok());
  const std::vector<std::pair<const char*, Limits>> limits = {
      {"--max-inputs", {.max_inputs = 1}},
      {"--max-pipelines", {.max_pipelines = 1}},
      {"--max-steps", {.max_steps = 1}},
      {"--max-output-bytes", {.max_output_bytes = 399}},
      {"--max-work", {.max_work = 5000}}};
  for (const auto& [flag, limit] : limits) {
    ExpectRefusal(MakeCpuEngine({.limits = limit})->Run(request).status(),
                  StatusCode::kResourceExhausted, flag);
  }
}

TEST(Limits, ATinyInputCannotAskForAHugeResult) {
  const Case test_case{{{Fn::kMax, Pool{.output_size = {1 << 20, 1 << 20}}}}, RowSums(1, 1).inputs};
  EXPECT_EQ(RunCase(*MakeCpuEngine(), test_case).status().code(), StatusCode::kResourceExhausted);
}

TEST(Pipelines, EachGivesItsOwnOutputInOrder) {
  const HostTensor x = HostTensor::Of(DType::kInt8, {2, 2}, {1, 7, 5, 3});
  const Step row_max{Fn::kMax, Reduce{{1}}};
  const Request request{Program::Create({{"total", {row_max, {Fn::kSum, Reduce{}}}},
                                         {"max", {row_max}},
                                         {"where", {{Fn::kArgmax, Reduce{{1}}}}}})
                            .value(),
                        {{"x", x.View()}}};
  const Response response = MakeCpuEngine()->Run(request).value();
  ASSERT_EQ(response.outputs.size(), 3);
  EXPECT_EQ(response.outputs[1].name, "max");
  EXPECT_TRUE(Copy(response.outputs[0]) == HostTensor::Of(DType::kInt64, {}, {12}));
  EXPECT_TRUE(Copy(response.outputs[1]) == HostTensor::Of(DType::kInt8, {2}, {7, 5}));
  EXPECT_TRUE(Copy(response.outputs[2]) == HostTensor::Of(DType::kInt64, {2}, {1, 0}));
}

TEST(Batches, OneBadRequestFailsAlone) {
  const Step sums{Fn::kSum, Reduce{{1}}};
  const Case good{{sums}, {{"x", HostTensor::Of(DType::kInt64, {300, 128}, {1})}}};
  const Case overflowing{{sums}, {{"x", HostTensor::Of(DType::kInt64, {300, 128}, {0x1p60L})}}};
  const Request request = MakeRequest(good).value();
  std::atomic<bool> cancelled = false;
  Request to_cancel = request;
  to_cancel.cancelled = &cancelled;
  Request to_expire = request;

  BusyEngine busy;
  Pending first = Submit(busy.engine(), request);
  Pending overflow = Submit(busy.engine(), MakeRequest(overflowing).value());
  Pending cancel = Submit(busy.engine(), to_cancel);
  to_expire.deadline = Clock::now() + std::chrono::milliseconds(2);
  Pending expire = Submit(busy.engine(), to_expire);
  Pending last = Submit(busy.engine(), request);
  cancelled = true;
  std::this_thread::sleep_until(to_expire.deadline);
  busy.Release();

  EXPECT_EQ(overflow.get().status().code(), StatusCode::kOutOfRange);
  EXPECT_EQ(cancel.get().status().code(), StatusCode::kCancelled);
  EXPECT_EQ(expire.get().status().code(), StatusCode::kDeadlineExceeded);
  for (Pending* pending : {&first, &last}) {
    const Response response = pending->get().value();
    EXPECT_GT(response.batch_size, 1);
    EXPECT_TRUE(Copy(response.outputs[0]) == HostTensor::Of(DType::kInt64, {300}, {128}));
  }
}

TEST(Cancellation, StopsARequestBetweenTiles) {
  std::atomic<bool> cancelled = false;
  int tiles = 0;
  const auto engine = MakeEngine(std::make_unique<ObservedBackend>([&] {
    ++tiles;
    cancelled = true;
  }));
  const Case test_case = ManyTileCase();
  Request request = MakeRequest(test_case).value();
  ASSERT_TRUE(engine->Run(request).ok());
  ASSERT_GT(std::exchange(tiles, 0), 1);

  cancelled = false;
  request.cancelled = &cancelled;
  EXPECT_EQ(engine->Run(request).status().code(), StatusCode::kCancelled);
  EXPECT_EQ(tiles, 1);
}

TEST(Queue, IsBoundedInRequestsAndInBytes) {
  const Case test_case = RowSums(512, 512);
  const Request request = MakeRequest(test_case).value();
  for (const EngineOptions& options :
       {EngineOptions{.max_queue_requests = 2}, EngineOptions{.max_queue_bytes = 3 << 20}}) {
    BusyEngine busy(options);
    Pending accepted = Submit(busy.engine(), request, 2 << 20);
    Pending refused = Submit(busy.engine(), request, 2 << 20);
    busy.Release();
    EXPECT_EQ(refused.get().status().code(), StatusCode::kUnavailable);
    EXPECT_TRUE(accepted.get().ok());
  }
}

TEST(Queue, IsFinishedBeforeTheEngineGoes) {
  const Case test_case = RowSums(512, 512);
  std::vector<Pending> answers(20);
  {
    const auto engine = MakeCpuEngine({.threads = 2});
    for (Pending& answer : answers) answer = Submit(*engine, MakeRequest(test_case).value());
  }
  for (Pending& answer : answers) EXPECT_TRUE(answer.get().ok());
}

TEST(Threads, ManyCallersEachGetTheirOwnAnswer) {
  const auto engine = MakeCpuEngine({.threads = 3, .max_cached_plans = 4});
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&engine, caller] {
      for (int64_t i = 0; i < 60; ++i) {
        const int64_t rows = 1 + (i + caller) % 4 * 150;
        const int64_t columns = 1 + i % 7 * 100;
        const Case test_case = RowSums(rows, columns);
        const Request request = MakeRequest(test_case).value();
        const auto response = i % 3 == 0 ? engine->Run(request) : Submit(*engine, request).get();
        EXPECT_TRUE(Copy(response.value().outputs[0]) ==
                    HostTensor::Of(DType::kFloat32, {rows}, {static_cast<Real>(columns)}));
      }
    });
  }
}

TEST(PlanCache, IsReusedAndBounded) {
  const auto engine = MakeCpuEngine({.max_cached_plans = 8});
  for (int64_t columns = 1; columns <= 50; ++columns) {
    ASSERT_TRUE(RunCase(*engine, RowSums(2, columns)).ok());
    ASSERT_TRUE(RunCase(*engine, RowSums(2, columns)).ok());
  }
  EXPECT_EQ(engine->stats().plans.misses, 50);
  EXPECT_EQ(engine->stats().plans.hits, 50);
  EXPECT_LE(engine->stats().plans.entries, 8);
}

TEST(Memory, NoneIsAllocatedInASteadyState) {
  const auto engine = MakeCpuEngine();
  const SeedRange seeds = TestSeeds(200);
  for (int64_t seed = seeds.begin; seed < seeds.end; ++seed) {
    const Case test_case = RandomCase(seed);
    RunCase(*engine, test_case).IgnoreError();
    const BufferPool::Stats warm = engine->stats().buffers;
    RunCase(*engine, test_case).IgnoreError();
    ASSERT_EQ(engine->stats().buffers.allocations, warm.allocations) << Describe(test_case);
    ASSERT_EQ(engine->stats().buffers.used_bytes, warm.used_bytes) << Describe(test_case);
  }
  EXPECT_GT(engine->stats().buffers.allocations, 0);
}

TEST(Memory, WorkspaceDoesNotGrowWithTheInput) {
  const auto engine = MakeCpuEngine({.limits = {.max_output_bytes = int64_t{1} << 40}});
  const std::vector<Step> steps = {
      {Fn::kMax, Pool{.kernel = {3, 3}, .strides = {2, 2}}},
      {Fn::kMean, Pool{.kernel = {13, 13}, .strides = {1, 1}, .axes = {0, 1}}},
      {Fn::kVar, Reduce{{0, 2}}},
      {Fn::kArgmax, Reduce{{1}}},
      {Fn::kSum, Reduce{}},
      {Fn::kL2, Normalize{}}};
  for (const Shape& shape :
       {Shape{16, 16, 1 << 20}, {16, 1 << 20, 16}, {1 << 10, 1 << 9, 1 << 9}}) {
    for (const Step& step : steps) {
      const Request request{Program::Create({{"y", {step}}}).value(),
                            {{"x", {{DType::kFloat32, shape}}}}};
      EXPECT_LE(engine->Explain(request).value().steps[0].workspace_bytes, 4 << 20)
          << Describe({{step}}) << ToString(shape);
    }
  }
}

}  // namespace
}  // namespace poolserve::test
