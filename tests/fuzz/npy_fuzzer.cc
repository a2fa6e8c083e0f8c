// Whatever the .npy reader takes must be a whole tensor, made of the bytes that end the file.

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "formats/npy.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const poolserve::ByteRange file = std::as_bytes(std::span(data, size));
  const auto tensor = poolserve::ParseNpy(file);
  if (!tensor.ok()) return 0;
  const poolserve::ByteRange got = tensor->view.ranges.at(0);
  if (std::ssize(got) != CheckedByteSize(tensor->view.type).value() ||
      !std::ranges::is_permutation(got, file.last(got.size()))) {
    std::abort();
  }
  return 0;
}
