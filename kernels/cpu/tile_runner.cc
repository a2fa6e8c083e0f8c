#include "kernels/cpu/tile_runner.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/box_fold.h"
#include "kernels/cpu/row_list.h"
namespace poolserve::cpu {
namespace {

// The offset of a box in an array, or -1 if it is not contiguous there.
template <class Corner, class Length>
int64_t ContiguousOffset(std::span<const int64_t> strides, int64_t volume, Corner corner,
                         Length length) {
  int64_t offset = 0;
  int64_t span = 1;
  for (size_t i = 0; i < strides.size(); ++i) {
    offset += corner(i) * strides[i];
    span += (length(i) - 1) * strides[i];
  }
  return span == volume ? offset : -1;
}

}  // namespace

TileRunner::TileRunner(const OpData& data, const TileGrid& grid, const Tile& tile, Arena& arena)
    : data_(data),
      kernel_(data.kernel),
      recipe_(kernel_.recipe()),
      grid_(grid),
      tile_(tile),
      arena_(arena),
      layout_(recipe_, tile.outputs) {}

absl::Status TileRunner::Run() {
  // With no channels, the op only counts taps.
  const Range chunks = {0, recipe_.channels.empty() ? 1 : tile_.chunks};
  const bool finishes_rows = kernel_.lists_rows() && tile_.chunks == 1 && CanFinishRows(recipe_);
  if (finishes_rows || recipe_.NeedsNoFinish()) {
    const int64_t offset = ContiguousOffset(
        kernel_.result_strides(), tile_.outputs, [&](size_t i) { return tile_.axes[i].begin; },
        [&](size_t i) { return tile_.axes[i].outputs; });
    if (offset >= 0) {
      std::byte* const results = data_.result + offset * SizeOf(recipe_.result);
      if (finishes_rows) {
        FinishRowList(data_, grid_.BoxOf(tile_, 0), layout_, results, arena_);
      } else {
        FoldPart(chunks, results);
      }
      return absl::OkStatus();
    }
  }
  const Arena::Scope scope(arena_);
  std::byte* const states = arena_.Take(layout_.bytes());
  FoldPart(chunks, states);
  return Finish(states, chunks);
}

void TileRunner::FoldPart(Range chunks, std::byte* states) {
  const auto fold_chunk = [&](int64_t chunk, std::byte* into) {
    const Box box = grid_.BoxOf(tile_, chunk);
    if (kernel_.lists_rows()) {
      FoldRowList(data_, box, layout_, into, arena_);
    } else {
      program_ = FoldBox(data_, box, layout_, into, arena_);
    }
  };
  FoldTree(chunks, fold_chunk, states);
}

absl::Status TileRunner::FinishParts(std::span<const std::byte* const> parts, Range chunks) {
  const Arena::Scope scope(arena_);
  std::byte* const states = arena_.Take(layout_.bytes());
  const auto copy_part = [&](int64_t part, std::byte* into) {
    std::memcpy(into, parts[part], layout_.bytes());
  };
  FoldTree({0, std::ssize(parts)}, copy_part, states);
  return Finish(states, chunks);
}

void TileRunner::FoldTree(Range leaves, Leaf leaf, std::byte* states) {
  const auto count = static_cast<uint64_t>(leaves.end - leaves.begin);
  if (count == 1) return leaf(leaves.begin, states);
  const Arena::Scope scope(arena_);
  std::byte* const left = arena_.Take(2 * layout_.bytes());
  std::byte* const right = left + layout_.bytes();
  const int64_t middle = leaves.begin + static_cast<int64_t>(std::bit_floor(count - 1));
  FoldTree({leaves.begin, middle}, leaf, left);
  FoldTree({middle, leaves.end}, leaf, right);
  MergeStates(recipe_, layout_, std::array<const std::byte*, 2>{left, right}, states);
}

absl::Status TileRunner::Finish(const std::byte* states, Range chunks) {
  const bool counts_taps = recipe_.NeedsCounts() && !recipe_.Has(Channel::Role::kCounts);
  if (program_ == nullptr && (counts_taps || kernel_.op().count_include_pad)) {
    program_ = ProgramFor(kernel_, grid_.BoxOf(tile_, 0), true);
  }
  if (kernel_.op().normalize) {
    Normalize(states, chunks);
    return absl::OkStatus();
  }
  PerAxis<int64_t> corner;
  PerAxis<int64_t> lengths;
  for (const Tile::Span& span : tile_.axes) {
    corner.push_back(span.begin);
    lengths.push_back(span.outputs);
  }
  const SimdTarget& target = kernel_.target();
  const int64_t size = SizeOf(recipe_.result);
  int64_t output = 0;
  bool overflows = false;
  if (recipe_.NeedsNoFinish()) {
    ForEachRun(corner, lengths, kernel_.result_strides(), [&](int64_t first, int64_t length) {
      std::memcpy(data_.result + first * size, states, length * size);
      states += length * size;
    });
    return absl::OkStatus();
  }
  ForEachRun(corner, lengths, kernel_.result_strides(), [&](int64_t first, int64_t length) {
    for (int64_t done = 0; done < length; done += kFinishPiece) {
      const int64_t count = std::min(kFinishPiece, length - done);
      const Folded folded = FoldedAt(states, output);
      std::byte* const out = data_.result + (first + done) * size;
      const FinishOutcome outcome = target.finish(recipe_, folded, out, count);
      overflows = overflows || outcome == FinishOutcome::kOverflow;
      if (outcome == FinishOutcome::kNeedsScaling) {
        RedoNorms(folded, output, count, [&](int64_t i, Norm norm) {
          const double value = norm.scale * norm.factor;
          target.Convert(DType::kFloat64, &value, recipe_.result, out + i * size, 1,
                         kernel_.op().rounding);
        });
      }
      output += count;
    }
  });
  if (!overflows) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat(
      kernel_.op().label, ": an exact result does not fit int64; ask for the dtype float64"));
}

Folded TileRunner::FoldedAt(const std::byte* states, int64_t output) const {
  Folded folded{.plane = layout_.plane()};
  if (program_ != nullptr) {
    folded.counts = program_->counts.At(output);
    folded.pads = program_->pads.At(output);
  }
  // In the order of Channel::Role.
  const std::array fields = {&folded.values, &folded.estimates, &folded.weights, &folded.counts};
  for (size_t i = 0; i < recipe_.channels.size(); ++i) {
    const Channel& channel = recipe_.channels[i];
    *fields[static_cast<size_t>(channel.role)] =
        states + layout_.offset(i) + output * SizeOf(channel.merge->lane);
  }
  return folded;
}

void TileRunner::RedoNorms(const Folded& folded, int64_t output, int64_t count,
                           absl::FunctionRef<void(int64_t, Norm)> redo) {
  const Op& op = kernel_.op();
  if (scaled_powers_ == nullptr) {
    // The whole tile, since its groups may overlap and each alone would cost its size.
    const OpData data = {kernel_.scaled(), data_.x,       data_.mask,
                         data_.weights,    data_.indices, nullptr};
    TileRunner runner(data, grid_, tile_, arena_);
    std::byte* const states = arena_.Take(runner.layout_.bytes());
    runner.FoldPart({0, tile_.chunks}, states);
    scaled_powers_ = reinterpret_cast<const double*>(states);
  }
  std::array<double, kFinishPiece> sums;
  std::array<double, kFinishPiece> counts;
  kernel_.target().Convert(recipe_.real, folded.values, DType::kFloat64, sums.data(), count);
  if (recipe_.NeedsCounts()) {
    kernel_.target().Convert(recipe_.real, folded.counts, DType::kFloat64, counts.data(), count);
  }
  for (int64_t i = 0; i < count; ++i) {
    const bool empty = recipe_.may_be_empty && counts[i] < static_cast<double>(op.min_count);
    if (empty || recipe_.TrustsPowers(sums[i])) continue;
    Norm norm = {scaled_powers_[output + i], 1};
    if (norm.scale > 0 && std::isfinite(norm.scale)) {
      const double sum = scaled_powers_[layout_.plane() + output + i];
      norm.factor = std::pow(op.fn == Fn::kPowerMean ? sum / counts[i] : sum, 1 / op.p);
    }
    redo(i, op.normalize && norm.scale * norm.factor < op.eps ? Norm{op.eps, 1} : norm);
  }
}

void TileRunner::Normalize(const std::byte* states, Range chunks) {
  const SimdTarget& target = kernel_.target();
  const int64_t size = SizeOf(recipe_.real);
  std::byte* const norms = arena_.Take(tile_.outputs * size);
  std::vector<std::pair<int64_t, Norm>> redone;
  for (int64_t output = 0; output < tile_.outputs; output += kFinishPiece) {
    const int64_t count = std::min(kFinishPiece, tile_.outputs - output);
    const Folded folded = FoldedAt(states, output);
    if (target.finish(recipe_, folded, norms + output * size, count) == FinishOutcome::kDone)
      continue;
    RedoNorms(folded, output, count,
              [&](int64_t i, Norm norm) { redone.emplace_back(output + i, norm); });
  }
  const auto divide = [&](DType dtype, const void* divisors, const void* factors) {
    for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      DivideBox(grid_.BoxOf(tile_, chunk), dtype, static_cast<const std::byte*>(divisors),
                static_cast<const std::byte*>(factors));
    }
  };
  if (redone.empty()) return divide(recipe_.real, norms, nullptr);
  // Dividing in float64, and then by 1, changes no bit of the other groups' quotients.
  std::vector<double> scales(tile_.outputs);
  std::vector<double> factors(tile_.outputs, 1);
  target.Convert(recipe_.real, norms, DType::kFloat64, scales.data(), tile_.outputs);
  for (const auto& [output, norm] : redone) {
    scales[output] = norm.scale;
    factors[output] = norm.factor;
  }
  divide(DType::kFloat64, scales.data(), factors.data());
}

void TileRunner::DivideBox(const Box& box, DType dtype, const std::byte* norms,
                           const std::byte* factors) {
  const Arena::Scope scope(arena_);
  const SimdTarget& target = kernel_.target();
  const Op& op = kernel_.op();
  const auto converted = [&](DType from, const std::byte* values, DType to) {
    if (from == to) return values;
    std::byte* const copy = arena_.Take(box.volume * SizeOf(to));
    target.Convert(from, values, to, copy, box.volume);
    return static_cast<const std::byte*>(copy);
  };
  const std::byte* x =
      converted(data_.real_x_dtype(),
                op.dequantize ? data_.RealX(box, arena_) : data_.DenseX(box, 0, arena_), dtype);
  const int64_t size = SizeOf(op.result_dtype);
  const int64_t offset = ContiguousOffset(
      kernel_.result_strides(), box.volume, [&](size_t i) { return box.corner[i]; },
      [&](size_t i) { return box.sides[i].length; });
  const bool direct = offset >= 0 && dtype == op.result_dtype;
  std::byte* const out =
      direct ? data_.result + offset * size : arena_.Take(box.volume * SizeOf(dtype));
  const auto divide = [&](const std::byte* divisors, std::byte* into) {
    target.terms.divide_groups(dtype, x, divisors, into, box.sides[0].length, box.sides[1].length,
                               box.sides.size() > 2 ? box.sides[2].length : 1);
    x = into;
  };
  if (factors != nullptr) divide(norms, arena_.Take(box.volume * SizeOf(dtype)));
  divide(factors != nullptr ? factors : norms, out);
  if (direct) return;
  const std::byte* quotients = converted(dtype, out, recipe_.real);
  ForEachRun(box.corner, LengthsOf(box), kernel_.result_strides(),
             [&](int64_t first, int64_t count) {
               target.Convert(recipe_.real, quotients, op.result_dtype, data_.result + first * size,
                              count, op.rounding);
               quotients += count * SizeOf(recipe_.real);
             });
}

}  // namespace poolserve::cpu
