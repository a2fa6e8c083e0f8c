#include "kernels/cpu/row_list.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/broadcast.h"
#include "kernels/cpu/schedule.h"

namespace poolserve::cpu {
namespace {

// Listing a row costs about as much as folding this many bytes of it, or as staging these.
constexpr int64_t kPlainRowBytes = 1024;
constexpr int64_t kIndirectRowBytes = 32;
constexpr int64_t kLeastPlainRows = 16;

bool IsConstantAlongRows(const std::optional<Broadcast>& operand, int64_t inner) {
  return !operand || (operand->dims.back().stride == 0 && operand->dims.back().size % inner == 0);
}

// The operand's value for each row of the box, or null.
template <class T>
const T* ForRows(const OpData& data, const std::optional<Broadcast>& operand,
                 const ByteReader& reader, const Box& box, Arena& arena) {
  if (!operand || box.volume == 0) return nullptr;
  const auto& axes = data.kernel.op().axes;
  Broadcast by_row = *operand;
  by_row.dims.back().size /= axes[2].size;
  const DType dtype = sizeof(T) == 1 ? DType::kBool : DType::kFloat64;
  const int64_t rows = box.sides[1].length;
  std::byte* const values = arena.Take(box.sides[0].length * rows * SizeOf(dtype));
  for (int64_t i = 0; i < box.sides[0].length; ++i) {
    Expand(data.kernel.target(), by_row, reader, (box.corner[0] + i) * axes[1].size + box.corner[1],
           rows, dtype, values + i * rows * SizeOf(dtype));
  }
  return reinterpret_cast<const T*>(values);
}

class RowLister {
 public:
  RowLister(const OpData& data, const Box& box, const StateLayout& layout, std::byte* states,
            bool finishes, Arena& arena)
      : data_(data),
        recipe_(data.kernel.recipe()),
        values_(recipe_.channels[0]),
        axis_(data.kernel.op().axes[1]),
        box_(box),
        layout_(layout),
        states_(states),
        finishes_(finishes),
        arena_(arena),
        width_(box.sides[2].length),
        size_(SizeOf(values_.load->input)),
        uses_(ForRows<uint8_t>(data, data.kernel.op().mask, data.mask, box, arena)),
        weights_(ForRows<double>(data, data.kernel.op().weights, data.weights, box, arena)) {}

  void Run() {
    thread_local Sweep sweep;
    sweep.outputs = width_;
    sweep.divides = finishes_ && recipe_.formula == Formula::kMean;
    sweep.streams = StreamsFor(*values_.load, data_.kernel.tiling().Extent(2));
    int64_t output = 0;
    for (int64_t sample = 0; sample < box_.sides[0].length; ++sample) {
      for (const Band& band : box_.BandsOf(1)) {
        for (int64_t i = 0; i < band.outputs; ++i, output += width_) {
          const Arena::Scope scope(arena_);
          ListRows(sample, band.first + i * axis_.stride, band.taps, sweep.taps);
          std::byte* const dst = states_ + output * SizeOf(values_.merge->lane);
          double divisor = 1;
          if (finishes_) {
            divisor = Total(sweep.divides && weights_ != nullptr ? Term::kWeight : Term::kUse,
                            sweep.taps);
            if (std::ssize(sweep.taps) < data_.kernel.op().min_count || divisor == 0) {
              FillEmpty(dst);
              continue;
            }
          } else {
            Tally(sweep.taps, output);
          }
          // Of rows that are ranked by position alone, only one can win.
          if (values_.merge->reducer == Reducer::kBestRank && sweep.taps.size() > 1) {
            sweep.taps.assign({values_.params.last ? sweep.taps.back() : sweep.taps.front()});
          }
          const std::byte* const base = Locate(sweep.taps);
          if (Prefetches(recipe_.target->vector_bytes))
            PrefetchFollowingTaps(sweep.taps, sweep.streams);
          sweep.strips.assign(
              {{.width = width_, .taps = std::ssize(sweep.taps), .divisor = divisor}});
          values_.load->fold_lanes(sweep, {&values_.params, base, 0, dst, layout_.plane()});
        }
      }
    }
  }

 private:
  // With offsets in x.
  void ListRows(int64_t sample, int64_t first, int64_t count, std::vector<Tap>& taps) const {
    const std::span<const int64_t> strides = data_.kernel.x_strides();
    const int64_t origin = (box_.corner[0] + sample) * strides[0] + box_.corner[2];
    const int64_t rank_stride = RankStride(values_, axis_);
    const int64_t row_step = strides[1];
    const int64_t dilation = axis_.dilation;
    const int64_t* const indices = data_.indices.empty() ? nullptr : data_.indices.data();
    const int64_t in_box = sample * box_.sides[1].length + first;
    const uint8_t* const uses = uses_ != nullptr ? uses_ + in_box : nullptr;
    const double* const weights = weights_ != nullptr ? weights_ + in_box : nullptr;
    taps.resize(count);
    Tap* next = taps.data();
    const int64_t start = box_.corner[1] + first;
    for (int64_t t = 0; t < count * dilation; t += dilation) {
      if (uses != nullptr && uses[t] == 0) continue;
      const int64_t row = indices != nullptr ? indices[start + t] : start + t;
      *next++ = {origin + row * row_step, (start + t) * rank_stride,
                 weights != nullptr ? weights[t] : 1};
    }
    taps.resize(next - taps.data());
  }

  // Turns offsets in x into offsets from the address that it returns. A row is copied if it is
  // split, lies out of step with the first, or is too narrow to read whole vectors of.
  const std::byte* Locate(std::vector<Tap>& taps) const {
    const int64_t bytes = width_ * size_;
    const int64_t read = std::max(width_, values_.load->lanes) * size_;
    if (const std::byte* whole = data_.x.InPlace(0, data_.x.size()); whole && read == bytes) {
      return whole;
    }
    const std::byte* base = nullptr;
    for (Tap& tap : taps) {
      const std::byte* row = data_.x.InPlace(tap.offset * size_, read);
      if (base == nullptr) base = row != nullptr ? row : arena_.Take(0);
      const auto distance = [&](const std::byte* to) {
        return reinterpret_cast<intptr_t>(to) - reinterpret_cast<intptr_t>(base);
      };
      if (row == nullptr || (distance(row) & (size_ - 1)) != 0) {
        std::byte* copy = arena_.Take(bytes + size_);
        copy += -distance(copy) & (size_ - 1);
        data_.x.Copy(tap.offset * size_, bytes, copy);
        row = copy;
      }
      tap.offset = distance(row) / size_;
    }
    return base;
  }

  // Rounded as the recipe's `real` type holds it.
  double Total(Term term, std::span<const Tap> taps) const {
    if (term == Term::kUse) return static_cast<double>(taps.size());
    double total = 0;
    for (const Tap& tap : taps)
      total += term == Term::kWeight ? tap.weight : tap.weight * tap.weight;
    return recipe_.real == DType::kFloat32 ? static_cast<float>(total) : total;
  }

  void FillEmpty(std::byte* results) const {
    const int64_t size = SizeOf(recipe_.result);
    for (int64_t i = 0; i < width_; ++i)
      std::memcpy(results + i * size, recipe_.empty.data(), size);
  }

  void Tally(std::span<const Tap> taps, int64_t output) const {
    for (size_t i = 1; i < recipe_.channels.size(); ++i) {
      const double total = Total(recipe_.channels[i].term, taps);
      std::byte* const plane = states_ + layout_.offset(i);
      if (recipe_.real == DType::kFloat32) {
        std::fill_n(reinterpret_cast<float*>(plane) + output, width_, static_cast<float>(total));
      } else {
        std::fill_n(reinterpret_cast<double*>(plane) + output, width_, total);
      }
    }
  }

  const OpData& data_;
  const Recipe& recipe_;
  const Channel& values_;
  const Axis& axis_;
  const Box& box_;
  const StateLayout& layout_;
  std::byte* const states_;
  const bool finishes_;
  Arena& arena_;
  const int64_t width_;
  const int64_t size_;
  const uint8_t* const uses_;
  const double* const weights_;
};

}  // namespace

absl::Status CheckListsRows(const CpuKernel& kernel) {
  const auto decline = [](const char* why) { return absl::FailedPreconditionError(why); };
  const Op& op = kernel.op();
  const Recipe& recipe = kernel.recipe();
  if (op.axes.size() != 3 || !op.axes[2].IsKept() || op.axes[2].index_stride != 0) {
    return decline("the step does not group whole rows along one axis");
  }
  const Axis& axis = op.axes[1];
  const int64_t inner = op.axes[2].size;
  const bool indirect = op.mask || op.weights || (op.segments && op.segments->indices);
  if (inner * SizeOf(op.x_dtype) < (indirect ? kIndirectRowBytes : kPlainRowBytes)) {
    return decline("the rows are too narrow");
  }
  if (axis.IsWindow() && axis.outputs > 1 && axis.kernel > 2 * axis.stride) {
    return decline("the windows overlap");
  }
  if (!indirect && (axis.kernel < kLeastPlainRows || recipe.picks)) {
    return decline("the groups are too small");
  }
  if (op.skip_nan || !IsConstantAlongRows(op.mask, inner) ||
      !IsConstantAlongRows(op.weights, inner)) {
    return decline("what takes part varies along a row");
  }
  if (op.dequantize || !recipe.Has(Channel::Role::kValues) ||
      recipe.channels[0].term != Term::kElement || recipe.Has(Channel::Role::kEstimates)) {
    return decline("this function and dtype are staged in scratch first");
  }
  return absl::OkStatus();
}

void FoldRowList(const OpData& data, const Box& box, const StateLayout& layout, std::byte* states,
                 Arena& arena) {
  const Arena::Scope scope(arena);
  RowLister(data, box, layout, states, false, arena).Run();
}

bool CanFinishRows(const Recipe& recipe) {
  const Op& op = *recipe.op;
  const bool divides = recipe.formula == Formula::kMean && !op.exact && !op.count_include_pad;
  return (divides || recipe.formula == Formula::kStored) && !recipe.picks &&
         recipe.StatesHaveResultType();
}

void FinishRowList(const OpData& data, const Box& box, const StateLayout& layout,
                   std::byte* results, Arena& arena) {
  const Arena::Scope scope(arena);
  RowLister(data, box, layout, results, true, arena).Run();
}

}  // namespace poolserve::cpu
