// What goes into the engine, and what comes out.

#ifndef POOLSERVE_ENGINE_REQUEST_H_
#define POOLSERVE_ENGINE_REQUEST_H_

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/program.h"
#include "engine/shape_inference.h"
#include "kernels/core/buffer_pool.h"
#include "kernels/core/tensor.h"

namespace poolserve {

using Clock = std::chrono::steady_clock;

// Where and how a request runs.
struct Placement {
  std::string device;     // A backend's name; empty or "auto" lets the engine choose.
  std::string algorithm;  // For every step; empty takes the first that applies.
};

struct Input {
  std::string name;
  TensorView tensor;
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
};

struct Explanation {
  struct Declined {
    std::string device;
    std::string algorithm;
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
