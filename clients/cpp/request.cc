#include "clients/cpp/request.h"

#include <utility>

#include "formats/convert.h"

namespace poolserve::client {
namespace {

void SetPlace(const RegionOffset& place, v1::RegionSlice& slice) {
  slice.set_region(place.region);
  slice.set_offset(place.offset);
}

}  // namespace

Request& Request::AddInput(std::string name, HeldTensor tensor) {
  AddInput(std::move(name), tensor.view.type);
  message_.mutable_inputs()->rbegin()->set_data("");
  payloads_.back() = std::move(tensor);
  return *this;
}

Request& Request::AddInput(std::string name, const Resident& tensor) {
  v1::Tensor& input = *message_.add_inputs();
  input.set_name(std::move(name));
  input.set_handle(tensor.handle);
  payloads_.emplace_back();
  return *this;
}

Request& Request::AddInput(std::string name, const TensorType& type, const RegionOffset& place) {
  AddInput(std::move(name), type);
  SetPlace(place, *message_.mutable_inputs()->rbegin()->mutable_shared());
  return *this;
}

Request& Request::AddInput(std::string name, const TensorType& type) {
  v1::Tensor& input = *message_.add_inputs();
  input.set_name(std::move(name));
  TypeToProto(type, input);
  payloads_.emplace_back();
  return *this;
}

Request& Request::AddPipeline(v1::Pipeline pipeline) {
  *message_.add_pipelines() = std::move(pipeline);
  return *this;
}

Request& Request::AddDestination(std::string name, const RegionOffset& place) {
  v1::Destination& destination = *message_.add_destinations();
  destination.set_name(std::move(name));
  SetPlace(place, *destination.mutable_shared());
  return *this;
}

}  // namespace poolserve::client
