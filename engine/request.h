// What goes into the engine, and what comes out.

#ifndef POOLSERVE_ENGINE_REQUEST_H_
#define POOLSERVE_ENGINE_REQUEST_H_

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/program.h"
#include "engine/shape_inference.h"
#include "kernels/core/buffer_pool.h"
#include "kernels/core/tensor.h"

namespace poolserve {

using Clock = std::chrono::steady_clock;

// How each step's algorithm is picked. What a request leaves unset follows EngineOptions::policy.
struct Policy {
  std::optional<bool> profile;       // Times the candidates, in place of taking the first.
  std::optional<bool> reproducible;  // Allows only those that give the heuristic's bits.
  std::optional<int64_t> max_workspace_bytes;
  std::string algorithm;  // Allows this one alone.
};

// Where and how a request runs.
struct Placement {
  // A backend's name, or "opencl" for the first of those. Empty or "auto" lets the engine choose.
  std::string device;
  Policy policy;
};

struct Input {
  std::string name;
  TensorView tensor;
  // Marks a resident tensor: its bytes never change while this lives, so a device may keep a copy.
  // No other tensor may have the same owner.
  std::weak_ptr<const void> owner;
};

// The caller's own memory for the output called `name`. It must not overlap an input.
struct Destination {
  std::string name;
  std::span<std::byte> memory;
};

// All memory that a request points to must stay valid until the engine has answered it.
struct Request {
  std::shared_ptr<const Program> program;
  std::vector<Input> inputs;
  std::vector<Destination> destinations;  // Other outputs go to pooled buffers.
  Placement placement;
  // Both are checked in the queue and between tiles.
  Clock::time_point deadline = Clock::time_point::max();
  const std::atomic<bool>* cancelled = nullptr;
};

struct Output {
  std::string name;
  TensorType type;
  std::span<std::byte> data;
  Buffer storage;  // Owns `data`, unless it went to a Destination.
};

struct Response {
  std::vector<Output> outputs;  // In the order of the pipelines.
  std::string device;
  int batch_size = 1;
  Clock::duration queue_time{};
  Clock::duration compute_time{};
  double kernel_seconds =
      0;  // The same without transfers, by the device's own clock if it has one.
};

struct Explanation {
  struct Declined {
    std::string device;
    std::string algorithm;  // Empty when the whole device was passed over.
    std::string reason;
  };
  struct StepChoice {
    std::string pipeline;
    int step = 0;
    TensorType result;
    std::string algorithm;  // Empty while a length is unknown.
    int64_t workspace_bytes = 0;
    std::vector<Declined> declined;
  };

  std::vector<NamedType> outputs;
  std::string device;
  std::vector<StepChoice> steps;
};

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_REQUEST_H_
