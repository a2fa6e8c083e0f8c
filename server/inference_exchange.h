// Requests and replies of the Open Inference Protocol.

#ifndef POOLSERVE_SERVER_INFERENCE_EXCHANGE_H_
#define POOLSERVE_SERVER_INFERENCE_EXCHANGE_H_

#include <map>
#include <mutex>
#include <span>
#include <string>

#include "inference/inference.pb.h"
#include "server/exchange.h"

namespace poolserve::server {

inline constexpr const char* kModelVersion = "1";

// The protocol's name for a dtype, such as "FP32".
const char* DatatypeName(DType dtype);

// Gives null for the model "adhoc".
absl::StatusOr<const Model*> FindVersionedModel(const Models& models, const std::string& name,
                                                const std::string& version);

// The totals of ModelStatistics, for each model. Thread-safe.
class Statistics {
 public:
  void Record(const std::string& model, const RequestRecord& request);
  inference::ModelStatistics Of(const std::string& model) const;

 private:
  struct Totals {
    inference::ModelStatistics message;
    double executions = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::string, Totals> totals_;
};

class InferenceExchange : public Exchange {
 public:
  InferenceExchange(State& state, Call& call, Statistics& statistics, bool on_stream)
      : Exchange(state, call), statistics_(statistics), on_stream_(on_stream) {}

 private:
  using InputMessage = inference::ModelInferRequest::InferInputTensor;
  using OutputMessage = inference::ModelInferRequest::InferRequestedOutputTensor;

  absl::Status Decode(std::span<const ByteRange> bytes) override;
  MessageWriter Encode(Response& response) override;
  absl::StatusOr<MessageWriter> EncodeFailure(const absl::Status& failure) override;
  void Observe(const RequestRecord& record) override;

  absl::Status DecodeInputs(const Payloads& payloads);
  absl::Status DecodeInput(const InputMessage& input, ByteRanges raw, const ByteRanges& contents);
  absl::Status DecodeOutput(const OutputMessage& output);
  absl::StatusOr<ByteRanges> DecodeContents(const TensorType& type, const ByteRanges& contents);
  inference::ModelInferResponse ReplyHead() const;

  Statistics& statistics_;
  const bool on_stream_;
  inference::ModelInferRequest message_;
  bool model_exists_ = false;
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_INFERENCE_EXCHANGE_H_
