// The folded states of a tile: a plane for each field of each channel.

#ifndef POOLSERVE_KERNELS_CPU_STATES_H_
#define POOLSERVE_KERNELS_CPU_STATES_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/recipe.h"

namespace poolserve::cpu {

class StateLayout {
 public:
  StateLayout(const Recipe& recipe, int64_t outputs)
      : outputs_(outputs), plane_(CeilDiv(outputs, kMaxVectorBytes / 2) * (kMaxVectorBytes / 2)) {
    for (size_t i = 0; i < recipe.channels.size(); ++i) {
      offsets_[i] = bytes_;
      bytes_ += plane_ * recipe.channels[i].state_bytes();
    }
  }

  int64_t outputs() const { return outputs_; }
  int64_t plane() const { return plane_; }  // In elements.
  int64_t offset(size_t channel) const { return offsets_[channel]; }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t outputs_;
  int64_t plane_;
  std::array<int64_t, 4> offsets_ = {};
  int64_t bytes_ = 0;
};

}  // namespace poolserve::cpu

#endif  // POOLSERVE_KERNELS_CPU_STATES_H_
