// The OpenCL C programs.

#ifndef POOLSERVE_KERNELS_OPENCL_SOURCES_H_
#define POOLSERVE_KERNELS_OPENCL_SOURCES_H_

#include <array>
#include <cstdint>
#include <string>

namespace poolserve::opencl {

// Each is the file of that name in cl/, and has one kernel, called Run.
enum class Source : uint8_t { kFold, kCombine, kStrip, kTile, kNormalize };

inline constexpr std::array kSources = {Source::kFold, Source::kCombine, Source::kStrip,
                                        Source::kTile, Source::kNormalize};

std::string SourceText(Source source);

}  // namespace poolserve::opencl

#endif  // POOLSERVE_KERNELS_OPENCL_SOURCES_H_
