#include "server/inference_exchange.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "absl/strings/str_join.h"
#include "formats/errors.h"
#include "kernels/core/status_macros.h"
#include "server/upload.h"

namespace poolserve::server {
namespace {

using inference::InferParameter;
using inference::ModelInferRequest;
using inference::ModelInferResponse;
using Contents = inference::InferTensorContents;
using Parameters = google::protobuf::Map<std::string, InferParameter>;

constexpr FieldPath kRaw{0, ModelInferRequest::kRawInputContentsFieldNumber};
constexpr FieldPath kContents{ModelInferRequest::kInputsFieldNumber,
                              ModelInferRequest::InferInputTensor::kContentsFieldNumber};

constexpr const char* kRegion = "shared_memory_region";
constexpr const char* kOffset = "shared_memory_offset";
constexpr const char* kByteSize = "shared_memory_byte_size";

struct Datatype {
  const char* name;
  int contents_field;  // 0 if there is none.
  int64_t least;       // Of an integer.
  int64_t most;
};

// In the order of DType.
constexpr std::array<Datatype, kDTypes.size()> kDatatypes = {{
    {"BOOL", Contents::kBoolContentsFieldNumber, 0, 1},
    {"INT8", Contents::kIntContentsFieldNumber, INT8_MIN, INT8_MAX},
    {"UINT8", Contents::kUintContentsFieldNumber, 0, UINT8_MAX},
    {"INT16", Contents::kIntContentsFieldNumber, INT16_MIN, INT16_MAX},
    {"UINT16", Contents::kUintContentsFieldNumber, 0, UINT16_MAX},
    {"INT32", Contents::kIntContentsFieldNumber, INT32_MIN, INT32_MAX},
    {"INT64", Contents::kInt64ContentsFieldNumber, INT64_MIN, INT64_MAX},
    {"FP16", 0},
    {"BF16", 0},
    {"FP32", Contents::kFp32ContentsFieldNumber},
    {"FP64", Contents::kFp64ContentsFieldNumber},
}};

// Gives the default for a parameter that is absent.
absl::StatusOr<std::string> Text(const Parameters& parameters, const char* name) {
  const auto found = parameters.find(name);
  if (found == parameters.end()) return "";
  if (found->second.has_string_param()) return found->second.string_param();
  return absl::InvalidArgumentError(absl::StrCat("the parameter ", name, " must be a string"));
}

absl::StatusOr<int64_t> Integer(const Parameters& parameters, const char* name) {
  const auto found = parameters.find(name);
  if (found == parameters.end()) return 0;
  const InferParameter& value = found->second;
  if (value.has_int64_param()) return value.int64_param();
  if (value.has_uint64_param() && value.uint64_param() <= INT64_MAX) {
    return static_cast<int64_t>(value.uint64_param());
  }
  return absl::InvalidArgumentError(absl::StrCat("the parameter ", name, " must be an int64"));
}

absl::StatusOr<v1::RegionSlice> SliceOf(const Parameters& parameters) {
  POOLSERVE_ASSIGN_OR_RETURN(const std::string region, Text(parameters, kRegion));
  POOLSERVE_ASSIGN_OR_RETURN(const int64_t offset, Integer(parameters, kOffset));
  POOLSERVE_ASSIGN_OR_RETURN(const int64_t size, Integer(parameters, kByteSize));
  v1::RegionSlice slice;
  slice.set_region(region);
  slice.set_offset(offset);
  slice.set_byte_size(size);
  return slice;
}

absl::StatusOr<TensorType> TypeOf(const ModelInferRequest::InferInputTensor& input) {
  const auto* datatype = std::ranges::find(kDatatypes, input.datatype(), &Datatype::name);
  if (datatype == kDatatypes.end()) {
    const auto name = [](std::string* out, const Datatype& known) { *out += known.name; };
    return absl::InvalidArgumentError(absl::StrCat("datatype is ", Quoted(input.datatype()),
                                                   "; it must be one of ",
                                                   absl::StrJoin(kDatatypes, ", ", name)));
  }
  TensorType type{static_cast<DType>(datatype - kDatatypes.begin()),
                  Shape(input.shape().begin(), input.shape().end())};
  const Parameters& parameters = input.parameters();
  if (parameters.contains("scale") || parameters.contains("zero_point")) {
    POOLSERVE_ASSIGN_OR_RETURN(const int64_t zero_point, Integer(parameters, "zero_point"));
    const auto scale = parameters.find("scale");
    if (scale == parameters.end() || !scale->second.has_double_param()) {
      return absl::InvalidArgumentError("a quantized input needs the double parameter scale");
    }
    type.quantization = {
        static_cast<float>(scale->second.double_param()),
        static_cast<int32_t>(std::clamp<int64_t>(zero_point, INT32_MIN, INT32_MAX))};
  }
  return type;
}

// Writes packed varints as elements of `type`, of which `out` has room for all.
absl::Status UnpackIntegers(const ByteRanges& packed, const TensorType& type,
                            std::span<std::byte> out) {
  const Datatype& datatype = kDatatypes[static_cast<int>(type.dtype)];
  const int64_t size = SizeOf(type.dtype);
  const int64_t wanted = ElementCount(type.shape);
  int64_t count = 0;
  uint64_t bits = 0;
  int shift = 0;
  for (const ByteRange range : packed) {
    for (const std::byte byte : range) {
      if (shift >= 64) return absl::InvalidArgumentError("contents is not valid protobuf");
      bits |= (static_cast<uint64_t>(byte) & 0x7F) << shift;
      shift += 7;
      if (static_cast<int>(byte) >= 0x80) continue;
      const auto value = static_cast<int64_t>(std::exchange(bits, 0));
      shift = 0;
      if (value < datatype.least || value > datatype.most) {
        return absl::InvalidArgumentError(
            absl::StrCat("element ", count, " of contents does not fit ", datatype.name));
      }
      if (count < wanted) std::memcpy(&out[count * size], &value, size);
      ++count;
    }
  }
  if (count == wanted && shift == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("contents has ", count, " elements, but ", ToString(type), " has ", wanted));
}

void Add(Clock::duration time, inference::StatisticDuration& total) {
  total.set_count(total.count() + 1);
  total.set_ns(total.ns() + std::chrono::nanoseconds(time).count());
}

MessageWriter InStreamReply(const MessageWriter& reply, const std::string& error) {
  inference::ModelStreamInferResponse head;
  head.set_error_message(error);
  MessageWriter wrapped(head);
  wrapped.AddMessage(inference::ModelStreamInferResponse::kInferResponseFieldNumber, reply);
  return wrapped;
}

}  // namespace

const char* DatatypeName(DType dtype) { return kDatatypes[static_cast<int>(dtype)].name; }

absl::StatusOr<const Model*> FindVersionedModel(const Models& models, const std::string& name,
                                                const std::string& version) {
  if (!version.empty() && version != kModelVersion) {
    return absl::NotFoundError(
        absl::StrCat("there is no version ", Quoted(version), "; each model has only version 1"));
  }
  if (name == kAdhocModel) return nullptr;
  return FindModel(models, name);
}

void Statistics::Record(const std::string& model, const RequestRecord& request) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const std::lock_guard lock(mutex_);
  Totals& totals = totals_[model];
  totals.message.set_last_inference(now / std::chrono::milliseconds(1));
  inference::InferStatistics& times = *totals.message.mutable_inference_stats();
  if (request.code != absl::StatusCode::kOk) return Add(request.total, *times.mutable_fail());
  Add(request.total, *times.mutable_success());
  Add(request.queue, *times.mutable_queue());
  Add(request.decode, *times.mutable_compute_input());
  Add(request.compute, *times.mutable_compute_infer());
  Add(request.encode, *times.mutable_compute_output());
  totals.executions += 1.0 / request.batch_size;
  totals.message.set_inference_count(times.success().count());
  totals.message.set_execution_count(std::llround(totals.executions));
}

inference::ModelStatistics Statistics::Of(const std::string& model) const {
  inference::ModelStatistics message;
  const std::lock_guard lock(mutex_);
  if (const auto found = totals_.find(model); found != totals_.end())
    message = found->second.message;
  message.set_name(model);
  message.set_version(kModelVersion);
  return message;
}

absl::Status InferenceExchange::Decode(std::span<const ByteRange> bytes) {
  POOLSERVE_ASSIGN_OR_RETURN(const Payloads payloads,
                             ParseAround(bytes, std::array{kRaw, kContents},
                                         state_.options.limits.max_description_bytes, message_));
  POOLSERVE_RETURN_IF_ERROR(CheckCounts(message_.inputs_size(), message_.outputs_size()));
  POOLSERVE_ASSIGN_OR_RETURN(
      const Model* model,
      FindVersionedModel(state_.models, message_.model_name(), message_.model_version()));
  model_exists_ = true;
  POOLSERVE_ASSIGN_OR_RETURN(request_.placement.device, Text(message_.parameters(), "device"));
  POOLSERVE_ASSIGN_OR_RETURN(const std::string steps, Text(message_.parameters(), "steps"));
  if (steps.empty() == (model == nullptr)) {
    return absl::InvalidArgumentError(
        "the model \"adhoc\", and no other, takes a JSON list of steps in the parameter steps");
  }
  POOLSERVE_RETURN_IF_ERROR(DecodeInputs(payloads));
  if (model != nullptr) {
    POOLSERVE_RETURN_IF_ERROR(UseModel(*model));
  } else {
    POOLSERVE_ASSIGN_OR_RETURN(request_.program, state_.programs.FromJson(steps));
  }
  for (const OutputMessage& output : message_.outputs()) {
    if (const absl::Status status = DecodeOutput(output); !status.ok()) {
      return InContext("output " + Quoted(output.name()), status);
    }
  }
  return absl::OkStatus();
}

absl::Status InferenceExchange::DecodeInputs(const Payloads& payloads) {
  const auto is_inline = [](const InputMessage& input) {
    return !input.parameters().contains(kRegion);
  };
  const int64_t raw_count = std::ranges::count(payloads, kRaw, &Payload::field);
  const int64_t inline_count =
      std::count_if(message_.inputs().begin(), message_.inputs().end(), is_inline);
  if (raw_count != 0 && raw_count != inline_count) {
    return absl::InvalidArgumentError(absl::StrCat("raw_input_contents has ", raw_count,
                                                   " entries, but ", inline_count,
                                                   " inputs are not in shared memory"));
  }
  const Payload* next = payloads.data();
  for (int i = 0; i < message_.inputs_size(); ++i) {
    const InputMessage& input = message_.inputs(i);
    ByteRanges raw;
    if (raw_count != 0 && is_inline(input)) {
      while (next->field != kRaw) ++next;
      raw = (next++)->ranges;
    }
    const absl::Status status =
        DecodeInput(input, std::move(raw), MergedPayload(payloads, kContents, i));
    if (!status.ok()) return InContext("input " + Quoted(input.name()), status);
  }
  return absl::OkStatus();
}

absl::Status InferenceExchange::DecodeInput(const InputMessage& input, ByteRanges raw,
                                            const ByteRanges& contents) {
  POOLSERVE_ASSIGN_OR_RETURN(TensorType type, TypeOf(input));
  const bool is_shared = input.parameters().contains(kRegion);
  if (!contents.empty()) {
    if (is_shared || !raw.empty()) {
      return absl::InvalidArgumentError(
          "it has contents, and raw or shared bytes too; give only one");
    }
    POOLSERVE_ASSIGN_OR_RETURN(raw, DecodeContents(type, contents));
  }
  if (!is_shared) return AddInput(input.name(), std::move(type), std::move(raw));
  POOLSERVE_ASSIGN_OR_RETURN(const v1::RegionSlice slice, SliceOf(input.parameters()));
  return AddSharedInput(input.name(), std::move(type), slice.region(), slice.offset(),
                        slice.byte_size());
}

absl::StatusOr<ByteRanges> InferenceExchange::DecodeContents(const TensorType& type,
                                                             const ByteRanges& contents) {
  POOLSERVE_ASSIGN_OR_RETURN(const int64_t size, CheckedSize(type));
  const Datatype& datatype = kDatatypes[static_cast<int>(type.dtype)];
  const FieldPath field{0, datatype.contents_field};
  const int64_t limit = state_.options.limits.max_description_bytes;
  Contents rest;
  POOLSERVE_ASSIGN_OR_RETURN(Payloads packed, ParseAround(contents, {&field, 1}, limit, rest));
  if (packed.empty()) {
    // A sender may leave numbers unpacked. Serializing packs them.
    const auto repacked = std::make_shared<std::string>(rest.SerializeAsString());
    owners_.push_back(repacked);
    const ByteRange bytes = std::as_bytes(std::span(*repacked));
    POOLSERVE_ASSIGN_OR_RETURN(packed, ParseAround({&bytes, 1}, {&field, 1}, limit, rest));
  }
  if (rest.ByteSizeLong() != 0) {
    return absl::InvalidArgumentError(absl::StrCat("contents has a field that does not suit ",
                                                   datatype.name,
                                                   "; raw_input_contents takes any datatype"));
  }
  ByteRanges numbers = MergedPayload(packed, field);
  if (IsFloat(type.dtype)) return numbers;  // Packed floats are already the tensor's bytes.
  if (ElementCount(type.shape) > TotalSize(numbers)) {
    return absl::InvalidArgumentError(
        absl::StrCat("contents has too few elements for ", ToString(type)));
  }
  POOLSERVE_ASSIGN_OR_RETURN(Upload buffer, Upload::Create(size, state_.admission.memory()));
  const std::span<std::byte> elements = buffer.bytes();
  owners_.push_back(std::make_shared<Upload>(std::move(buffer)));
  POOLSERVE_RETURN_IF_ERROR(UnpackIntegers(numbers, type, elements));
  return ByteRanges{elements};
}

absl::Status InferenceExchange::DecodeOutput(const OutputMessage& output) {
  if (std::ranges::count(request_.program->pipelines(), output.name(), &Pipeline::name) == 0) {
    return absl::InvalidArgumentError(
        "the model has no such output; ModelMetadata lists those it has");
  }
  if (std::count_if(message_.outputs().begin(), message_.outputs().end(),
                    [&](const OutputMessage& other) { return other.name() == output.name(); }) >
      1) {
    return absl::InvalidArgumentError("it is asked for twice");
  }
  POOLSERVE_ASSIGN_OR_RETURN(const int64_t classes, Integer(output.parameters(), "classification"));
  if (classes != 0) return absl::InvalidArgumentError("classification is not offered; use argmax");
  if (!output.parameters().contains(kRegion)) return absl::OkStatus();
  POOLSERVE_ASSIGN_OR_RETURN(const v1::RegionSlice slice, SliceOf(output.parameters()));
  return AddDestination(output.name(), slice.region(), slice.offset(), slice.byte_size());
}

ModelInferResponse InferenceExchange::ReplyHead() const {
  ModelInferResponse head;
  head.set_model_name(message_.model_name());
  head.set_model_version(kModelVersion);
  head.set_id(message_.id());
  if (on_stream_) (*head.mutable_parameters())["triton_final_response"].set_bool_param(true);
  return head;
}

MessageWriter InferenceExchange::Encode(Response& response) {
  if (message_.outputs().empty()) {
    for (const Output& output : response.outputs) message_.add_outputs()->set_name(output.name);
  }
  ModelInferResponse head = ReplyHead();
  MessageWriter reply;
  for (const OutputMessage& wanted : message_.outputs()) {
    Output& output = *std::ranges::find(response.outputs, wanted.name(), &Output::name);
    ModelInferResponse::InferOutputTensor& tensor = *head.add_outputs();
    tensor.set_name(output.name);
    tensor.set_datatype(DatatypeName(output.type.dtype));
    tensor.mutable_shape()->Assign(output.type.shape.begin(), output.type.shape.end());
    Parameters& parameters = *tensor.mutable_parameters();
    if (wanted.parameters().contains(kRegion)) {
      parameters = wanted.parameters();
      parameters[kByteSize].set_int64_param(ByteSize(output.type));
      output.data = {};
    }
    if (const auto& quantization = output.type.quantization) {
      parameters["scale"].set_double_param(quantization->scale);
      parameters["zero_point"].set_int64_param(quantization->zero_point);
    }
    AddOutputBytes(ModelInferResponse::kRawOutputContentsFieldNumber, output, reply);
  }
  reply.Add(head);
  return on_stream_ ? InStreamReply(reply, "") : reply;
}

absl::StatusOr<MessageWriter> InferenceExchange::EncodeFailure(const absl::Status& failure) {
  if (!on_stream_) return failure;
  return InStreamReply(MessageWriter(ReplyHead()), failure.ToString());
}

void InferenceExchange::Observe(const RequestRecord& record) {
  if (model_exists_) statistics_.Record(message_.model_name(), record);
}

}  // namespace poolserve::server
