// Requests and replies of the native API.

#ifndef POOLSERVE_SERVER_NATIVE_EXCHANGE_H_
#define POOLSERVE_SERVER_NATIVE_EXCHANGE_H_

#include <optional>
#include <span>

#include "poolserve/v1/service.pb.h"
#include "server/exchange.h"
#include "server/upload.h"

namespace poolserve::server {

class NativeExchange : public Exchange {
 public:
  NativeExchange(State& state, Call& call, bool on_stream = false)
      : Exchange(state, call), on_stream_(on_stream) {}

  // In place of Serve.
  absl::StatusOr<v1::ExplainResponse> Explain(std::span<const ByteRange> bytes);

  // Before Serve: decodes a RunRequest, which must outlive this, and gives the place for the bytes
  // of its chunked inputs. Serve then ignores its own message.
  absl::StatusOr<Upload*> BeginChunked(std::span<const ByteRange> bytes);

 private:
  absl::Status Decode(std::span<const ByteRange> bytes) override;
  MessageWriter Encode(Response& response) override;
  absl::StatusOr<MessageWriter> EncodeFailure(const absl::Status& failure) override;

  // Parses the message, and finds its model or program.
  absl::Status Parse(std::span<const ByteRange> bytes);
  absl::Status DecodeTensors();
  absl::Status DecodeInput(int index);
  absl::Status AddResident(const v1::Tensor& input);
  absl::Status AddTypeToExplain(const v1::Tensor& input);
  absl::StatusOr<int64_t> ChunkedSize(const v1::Tensor& input) const;

  const bool on_stream_;
  v1::RunRequest message_;
  bool parsed_ = false;
  Payloads payloads_;
  const Model* model_ = nullptr;
  std::optional<Upload> chunks_;
  ByteRange unclaimed_chunks_;
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_NATIVE_EXCHANGE_H_
