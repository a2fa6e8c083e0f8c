// The wire decoder must agree with protobuf's own parser, however the bytes are cut into ranges.

#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "tests/support/wire_check.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  const std::string mismatch = poolserve::test::WireMismatch(bytes, 1 + size % 23);
  if (mismatch.empty()) return 0;
  std::cerr << mismatch << "\n";
  std::abort();
}
