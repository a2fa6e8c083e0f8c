// An engine on the CPU backend whose tiles a test can watch and hold up.

#ifndef POOLSERVE_TESTS_UNIT_OBSERVED_ENGINE_H_
#define POOLSERVE_TESTS_UNIT_OBSERVED_ENGINE_H_

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <utility>

#include "kernels/cpu/cpu_backend.h"
#include "tests/support/engine_check.h"

namespace poolserve::test {

inline std::unique_ptr<Engine> MakeCpuEngine(const EngineOptions& options = {}) {
  return MakeEngine(MakeCpuBackend().value(), options);
}

// Calls `before_tile` on the thread that is about to run each tile.
class ObservedBackend : public Backend {
 public:
  explicit ObservedBackend(std::function<void()> before_tile)
      : before_tile_(std::move(before_tile)) {}

  const std::string& name() const override { return cpu_->name(); }
  std::string description() const override { return cpu_->description(); }
  std::span<const Algorithm> algorithms() const override { return cpu_->algorithms(); }
  double max_batch_cost() const override { return cpu_->max_batch_cost(); }
  std::unique_ptr<Execution> Start(std::span<Job* const> jobs, BufferPool& pool,
                                   int threads) override {
    return std::make_unique<Observed>(cpu_->Start(jobs, pool, threads), before_tile_);
  }

 private:
  struct Observed : Execution {
    Observed(std::unique_ptr<Execution> execution, const std::function<void()>& before)
        : inner(std::move(execution)), before_tile(before) {}
    int64_t NextStage() override { return inner->NextStage(); }
    void RunTile(int64_t tile) override {
      before_tile();
      inner->RunTile(tile);
    }

    std::unique_ptr<Execution> inner;
    const std::function<void()>& before_tile;
  };

  const std::unique_ptr<Backend> cpu_ = MakeCpuBackend().value();
  const std::function<void()> before_tile_;
};

using Pending = std::future<absl::StatusOr<Response>>;

inline Pending Submit(Engine& engine, Request request, int64_t held_bytes = 0) {
  std::promise<absl::StatusOr<Response>> promise;
  Pending pending = promise.get_future();
  engine.Submit(
      std::move(request),
      [promise = std::move(promise)](absl::StatusOr<Response> response) mutable {
        promise.set_value(std::move(response));
      },
      held_bytes);
  return pending;
}

// Large enough to go through the queue, and to take many tiles.
inline Case ManyTileCase() {
  return {{{.fn = Fn::kSum, .geometry = Reduce{{1}}}},
          {{"x", HostTensor::Zeros({DType::kFloat32, {8192, 1024}})}}};
}

// Its one worker is stuck inside a request until Release, so that what is submitted waits.
class BusyEngine {
 public:
  explicit BusyEngine(const EngineOptions& options = {})
      : engine_(
            MakeEngine(std::make_unique<ObservedBackend>([this] { HoldFirstTile(); }), options)) {
    blocker_answer_ = Submit(*engine_, MakeRequest(blocker_).value());
    stuck_.wait(false);
  }
  ~BusyEngine() { Release(); }

  Engine& engine() { return *engine_; }

  void Release() {
    released_ = true;
    released_.notify_all();
    blocker_answer_.wait();
  }

 private:
  void HoldFirstTile() {
    if (stuck_.exchange(true)) return;
    stuck_.notify_all();
    released_.wait(false);
  }

  const Case blocker_ = ManyTileCase();
  std::atomic<bool> stuck_ = false;
  std::atomic<bool> released_ = false;
  std::unique_ptr<Engine> engine_;
  Pending blocker_answer_;
};

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_UNIT_OBSERVED_ENGINE_H_
