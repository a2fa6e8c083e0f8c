#include "kernels/cpu/box_fold.h"

#include <algorithm>
#include <cstring>

namespace poolserve::cpu {
namespace {

// The dense arrays that the terms of a box are made from.
struct Staged {
  int64_t count;
  const std::byte* x;
  const uint8_t* uses;
  const std::byte* weights;
};

// The rest of an int64 that a double cannot hold starts the sums of differences.
void StageInt64Remainders(const Staged& staged, double* fields, int64_t plane) {
  for (int64_t i = 0; i < staged.count; ++i) {
    int64_t x = 0;
    std::memcpy(&x, staged.x + i * sizeof(x), sizeof(x));
    const int64_t low = x % 2048;
    const double remainder = (static_cast<double>(x - low) - fields[i]) + static_cast<double>(low);
    if (staged.weights == nullptr) fields[plane + i] = 1;
    fields[2 * plane + i] = fields[plane + i] * remainder;
    fields[3 * plane + i] = fields[plane + i] * remainder * remainder;
  }
}

void StageTerms(const SimdTarget& target, const Channel& channel, const Staged& staged,
                std::byte* terms, int64_t plane) {
  const DType dtype = channel.load->input;
  const int64_t count = staged.count;
  const int64_t plane_bytes = plane * SizeOf(dtype);
  switch (channel.term) {
    case Term::kNonzero:
      return target.terms.nonzero(channel.element, staged.x, reinterpret_cast<uint8_t*>(terms),
                                  count);
    case Term::kUse:
      return target.Convert(DType::kUint8, staged.uses, dtype, terms, count);
    case Term::kWeight:
    case Term::kSquaredWeight:
      target.Convert(dtype, staged.weights, dtype, terms, count);
      break;
    default:
      target.Convert(channel.element, staged.x, dtype, terms, count);
  }
  if (channel.term == Term::kPower) target.terms.power(dtype, channel.params, terms, count);
  if (channel.term == Term::kWeighted || channel.term == Term::kSquaredWeight) {
    target.terms.multiply(dtype, terms, staged.weights, count);
  }
  if (channel.term == Term::kMagnitude) {
    FoldParams first_power = channel.params;
    first_power.p = 1;
    target.terms.power(dtype, first_power, terms, count);
    std::fill_n(reinterpret_cast<double*>(terms) + plane, count, 1);
  }
  if (channel.term != Term::kMoment) return;
  if (staged.weights != nullptr)
    target.Convert(dtype, staged.weights, dtype, terms + plane_bytes, count);
  if (channel.element == DType::kInt64) {
    StageInt64Remainders(staged, reinterpret_cast<double*>(terms), plane);
  } else {
    std::memset(terms + 2 * plane_bytes, 0, 2 * plane_bytes);
  }
}

void FoldStaged(const OpData& data, const Box& box, const BoxProgram& program,
                const StateLayout& layout, std::byte* states, Arena& arena) {
  const Recipe& recipe = data.kernel.recipe();
  const Op& op = data.kernel.op();
  Staged staged{.count = box.volume};
  if (op.fn != Fn::kCount || op.skip_nan) staged.x = data.RealX(box, arena);
  staged.uses = data.Uses(box, staged.x, arena);
  staged.weights = data.Weights(box, recipe.real, arena);
  // Lifting writes whole vectors, which must not reach the next plane.
  const int64_t plane = CeilDiv(box.volume, kMaxVectorBytes) * kMaxVectorBytes;
  for (size_t i = 0; i < recipe.channels.size(); ++i) {
    const Arena::Scope scope(arena);
    const Channel& channel = recipe.channels[i];
    const std::byte* source = staged.x;
    // Terms are as wide as the first field, so lifting can work in place.
    std::byte* const scratch = arena.Take(plane * channel.state_bytes());
    if (channel.term != Term::kElement) {
      StageTerms(*recipe.target, channel, staged, scratch, plane);
      source = scratch;
    }
    if (channel.lifts) {
      channel.load->lift({&channel.params, source, plane, scratch, plane}, staged.uses, box.volume);
      source = scratch;
    }
    program.schedules[i].Run(
        {&channel.params, source, plane, states + layout.offset(i), layout.plane()}, arena);
  }
}

// Null if the box has to be copied after all.
std::shared_ptr<const BoxProgram> FoldInPlace(const OpData& data, const Box& box,
                                              const StateLayout& layout, std::byte* states,
                                              Arena& arena) {
  const OpData::Place place = data.PlaceOf(box);
  if (data.x.InPlace(place.offset, place.bytes) == nullptr) return nullptr;
  std::shared_ptr<const BoxProgram> program = ProgramFor(data.kernel, box, place.contiguous);
  const std::byte* const x =
      data.x.InPlace(place.offset, place.bytes + (program->overreads ? kOverreadBytes : 0));
  if (x == nullptr || program->schedules.empty()) return nullptr;
  const auto& channels = data.kernel.recipe().channels;
  for (size_t i = 0; i < channels.size(); ++i) {
    program->schedules[i].Run(
        {&channels[i].params, x, 0, states + layout.offset(i), layout.plane()}, arena);
  }
  return program;
}

void PlaceRanks(const CpuKernel& kernel, const Box& box, const OutputTable& origins,
                const StateLayout& layout, std::byte* states) {
  const Channel& channel = kernel.recipe().channels[0];
  int64_t base = 0;
  for (size_t i = 0; i < box.corner.size(); ++i) {
    base += box.corner[i] * RankStride(channel, kernel.op().axes[i]);
  }
  const DType lane = channel.merge->lane;
  for (int64_t i = 0; i < layout.outputs(); i += kFinishPiece) {
    kernel.target().terms.add_ranks(lane, states + (layout.plane() + i) * SizeOf(lane),
                                    origins.At(i), base,
                                    std::min(kFinishPiece, layout.outputs() - i));
  }
}

}  // namespace

std::shared_ptr<const BoxProgram> FoldBox(const OpData& data, const Box& box,
                                          const StateLayout& layout, std::byte* states,
                                          Arena& arena) {
  const Recipe& recipe = data.kernel.recipe();
  if (box.volume == 0 || recipe.channels.empty()) {
    MergeStates(recipe, layout, {}, states);
    return ProgramFor(data.kernel, box, true);
  }
  std::shared_ptr<const BoxProgram> program;
  if (recipe.ReadsInPlace() && data.indices.empty()) {
    program = FoldInPlace(data, box, layout, states, arena);
  }
  if (program == nullptr) {
    const Arena::Scope scope(arena);
    program = ProgramFor(data.kernel, box, true);
    FoldStaged(data, box, *program, layout, states, arena);
  }
  if (recipe.channels[0].merge->ranked)
    PlaceRanks(data.kernel, box, program->origins, layout, states);
  return program;
}

void MergeStates(const Recipe& recipe, const StateLayout& layout,
                 std::span<const std::byte* const> parts, std::byte* states) {
  thread_local Sweep sweep;
  sweep.outputs = layout.outputs();
  sweep.strips.assign({{.width = layout.outputs(), .taps = std::ssize(parts)}});
  const std::byte* const base = parts.empty() ? states : parts[0];
  for (size_t i = 0; i < recipe.channels.size(); ++i) {
    const Channel& channel = recipe.channels[i];
    sweep.taps.clear();
    for (const std::byte* part : parts) {
      sweep.taps.push_back({(part - base) / SizeOf(channel.merge->lane)});
    }
    channel.merge->fold_lanes(sweep, {&channel.params, base + layout.offset(i), layout.plane(),
                                      states + layout.offset(i), layout.plane()});
  }
}

}  // namespace poolserve::cpu
