// One request on its way from a message to a reply: decode, submit, encode, record. Each protocol
// supplies the two ends.

#ifndef POOLSERVE_SERVER_EXCHANGE_H_
#define POOLSERVE_SERVER_EXCHANGE_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/method.h"
#include "server/state.h"

namespace poolserve::server {

class Exchange {
 public:
  Exchange(State& state, Call& call) : state_(state), call_(call) {}
  virtual ~Exchange() = default;

  // Answers `message`, now or later.
  static void Serve(std::unique_ptr<Exchange> exchange, Incoming message);

 protected:
  // Fills `request_`, which may point into `bytes`.
  virtual absl::Status Decode(std::span<const ByteRange> bytes) = 0;
  virtual MessageWriter Encode(Response& response) = 0;
  // A stream puts the failure in a reply, so that it can go on.
  virtual absl::StatusOr<MessageWriter> EncodeFailure(const absl::Status& failure) = 0;
  virtual void Observe(const RequestRecord& /*record*/) {}

  // For Decode. This comes first, since it bounds the time that the others take.
  absl::Status CheckCounts(int64_t inputs, int64_t outputs) const;
  absl::StatusOr<int64_t> CheckedSize(const TensorType& type) const;
  absl::Status AddInput(const std::string& name, TensorType type, ByteRanges ranges);
  // A `stated_size` or `room` of 0 is not given.
  absl::Status AddSharedInput(const std::string& name, TensorType type, const std::string& region,
                              int64_t offset, int64_t stated_size);
  absl::Status AddDestination(const std::string& name, const std::string& region, int64_t offset,
                              int64_t room);
  // After the inputs.
  absl::Status UseModel(const Model& model);
  std::vector<NamedType> InputTypes() const;

  // For Encode: adds a bytes field that takes over the output's memory.
  static void AddOutputBytes(int field, Output& output, MessageWriter& writer);

  State& state_;
  Call& call_;
  Request request_;
  std::vector<std::shared_ptr<const void>> owners_;  // Of inputs that are not in the message.

 private:
  struct SharedUse {
    std::string name;
    RegionBytes place;
    bool is_output;
  };

  absl::Status CheckOverlaps();
  void Finish(absl::StatusOr<Response> result);

  Incoming incoming_;
  std::vector<SharedUse> shared_;
  std::shared_ptr<const Program> program_;
  std::string device_;
  Clock::duration decode_time_{};
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_EXCHANGE_H_
