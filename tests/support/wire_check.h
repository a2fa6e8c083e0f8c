// Holds the wire decoder to protobuf's own parser.

#ifndef POOLSERVE_TESTS_SUPPORT_WIRE_CHECK_H_
#define POOLSERVE_TESTS_SUPPORT_WIRE_CHECK_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace poolserve::test {

// Parses `bytes`, cut into ranges of `range_size`, as a native request and as an inference request.
// Describes how the two parsers differ, or is empty.
std::string WireMismatch(std::string_view bytes, size_t range_size);

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_SUPPORT_WIRE_CHECK_H_
