// What the C++ client sends, and what it gets back.

#ifndef POOLSERVE_CLIENTS_CPP_REQUEST_H_
#define POOLSERVE_CLIENTS_CPP_REQUEST_H_

#include <cstdint>
#include <string>
#include <vector>

#include "formats/held_tensor.h"
#include "poolserve/v1/service.pb.h"

namespace poolserve::client {

// A tensor that Client::Put has stored on the server.
struct Resident {
  std::string handle;
};

// A place in a registered region of shared memory.
struct RegionOffset {
  std::string region;
  int64_t offset = 0;
};

// A RunRequest whose inline tensors stay where they are until they reach the socket. It may be
// sent any number of times.
class Request {
 public:
  Request& AddInput(std::string name, HeldTensor tensor);
  Request& AddInput(std::string name, const Resident& tensor);
  Request& AddInput(std::string name, const TensorType& type, const RegionOffset& place);
  // A type without data, for Client::Explain.
  Request& AddInput(std::string name, const TensorType& type);

  // ParseSteps in formats/json.h makes one from JSON.
  Request& AddPipeline(v1::Pipeline pipeline);
  // Sends the output called `name` to shared memory.
  Request& AddDestination(std::string name, const RegionOffset& place);

  // For the id, model, device and policy. Add inputs with AddInput alone.
  v1::RunRequest& message() { return message_; }
  const v1::RunRequest& message() const { return message_; }

  // One for each input, and empty unless that input is inline.
  const std::vector<HeldTensor>& payloads() const { return payloads_; }

 private:
  v1::RunRequest message_;
  std::vector<HeldTensor> payloads_;
};

struct Response {
  // Everything but the outputs' bytes: id, names, device, batch size and times.
  v1::RunResponse message;
  // In the order of the pipelines. The ranges are gRPC's own buffers, which Gather can join. An
  // output that went to shared memory has its type and no ranges.
  std::vector<HeldTensor> outputs;
};

}  // namespace poolserve::client

#endif  // POOLSERVE_CLIENTS_CPP_REQUEST_H_
