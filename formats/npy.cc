#include "formats/npy.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <fstream>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "formats/errors.h"
#include "formats/file_descriptor.h"
#include "formats/json.h"
#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";

// NumPy's type codes, in the order of DType.
constexpr std::array<std::string_view, kDTypes.size()> kTypeCodes = {
    "b1", "i1", "u1", "i2", "u2", "i4", "i8", "f2", "V2", "f4", "f8"};

struct Header {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
};

// Reads the Python literal {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : whole_(text), rest_(text) {}

  absl::StatusOr<Header> Parse() {
    Header header;
    unsigned seen = 0;
    if (!Take("{")) return Malformed();
    while (!Take("}")) {
      const std::optional<std::string_view> key = TakeString();
      if (!Take(":")) return Malformed();
      if (key == "descr") {
        POOLSERVE_RETURN_IF_ERROR(TakeType(header));
        seen |= 1;
      } else if (key == "fortran_order") {
        header.fortran_order = Take("True");
        if (!header.fortran_order && !Take("False")) return Malformed();
        seen |= 2;
      } else if (key == "shape" && TakeShape(header.type.shape)) {
        seen |= 4;
      } else {
        return Malformed();
      }
      Take(",");
    }
    if (seen != 7) return Malformed();
    return header;
  }

 private:
  absl::Status Malformed() const {
    return absl::InvalidArgumentError(
        absl::StrCat("the header is malformed: ", Quoted(std::string(whole_))));
  }

  bool Take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::optional<std::string_view> TakeString() {
    if (!Take("'") && !Take("\"")) return std::nullopt;
    const size_t end = rest_.find_first_of("'\"");
    if (end == std::string_view::npos) return std::nullopt;
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  absl::Status TakeType(Header& header) {
    const std::optional<std::string_view> descr = TakeString();
    if (!descr) {
      return absl::InvalidArgumentError("it holds a structured array; save one of its fields");
    }
    std::string_view code = *descr;
    header.big_endian = code.starts_with('>');
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    const auto* found = std::find(kTypeCodes.begin(), kTypeCodes.end(), code);
    if (found == kTypeCodes.end()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "its dtype is ", Quoted(std::string(*descr)), "; convert it with astype() to one of ",
          absl::StrJoin(kDTypes, ", ",
                        [](std::string* out, const DTypeInfo& info) { *out += info.name; })));
    }
    header.type.dtype = static_cast<DType>(found - kTypeCodes.begin());
    return absl::OkStatus();
  }

  bool TakeShape(Shape& shape) {
    shape.clear();
    if (!Take("(")) return false;
    while (!Take(")")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      if (error != std::errc()) return false;
      rest_.remove_prefix(end - rest_.data());
      Take("L");  // Python 2 marked long integers so.
      if (!Take(",")) return Take(")");
    }
    return true;
  }

  std::string_view whole_;
  std::string_view rest_;
};

// Copies a column-major array to row-major order.
class Transposer {
 public:
  explicit Transposer(const TensorType& type)
      : size_(SizeOf(type.dtype)), from_(type.shape), to_(type.shape) {
    int64_t stride = size_;
    for (size_t axis = 0; axis < from_.size(); ++axis) {
      from_[axis] = std::exchange(stride, stride * type.shape[axis]);
    }
    stride = size_;
    for (size_t axis = to_.size(); axis-- > 0;) {
      to_[axis] = std::exchange(stride, stride * type.shape[axis]);
    }
  }

  // Halves the block until it fits in the cache, since one side is always strided.
  void Copy(Shape block, const std::byte* from, std::byte* to) const {
    if (ElementCount(block) <= 1024) return CopyRows(block, 0, from, to);
    const size_t axis = std::max_element(block.begin(), block.end()) - block.begin();
    const int64_t length = block[axis];
    const int64_t half = length / 2;
    block[axis] = half;
    Copy(block, from, to);
    block[axis] = length - half;
    Copy(block, from + half * from_[axis], to + half * to_[axis]);
  }

 private:
  void CopyRows(const Shape& block, size_t axis, const std::byte* from, std::byte* to) const {
    if (axis == block.size()) {
      std::memcpy(to, from, size_);
      return;
    }
    for (int64_t i = 0; i < block[axis]; ++i) {
      CopyRows(block, axis + 1, from + i * from_[axis], to + i * to_[axis]);
    }
  }

  int64_t size_;
  Shape from_;  // Strides in bytes.
  Shape to_;
};

HeldTensor Convert(const Header& header, ByteRange data) {
  const auto copy = std::make_shared<std::vector<std::byte>>(data.begin(), data.end());
  if (header.fortran_order)
    Transposer(header.type).Copy(header.type.shape, data.data(), copy->data());
  if (header.big_endian) {
    const int64_t size = SizeOf(header.type.dtype);
    for (auto element = copy->begin(); element != copy->end(); element += size) {
      std::reverse(element, element + size);
    }
  }
  return {{header.type, {ByteRange(*copy)}}, copy};
}

// The file's bytes, as one range.
absl::StatusOr<HeldTensor> MapFile(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!is_regular_file(path, ignored) || is_empty(path, ignored)) {
    POOLSERVE_ASSIGN_OR_RETURN(std::string contents, ReadFile(path));
    const auto owner = std::make_shared<std::string>(std::move(contents));
    return HeldTensor{{.ranges = {std::as_bytes(std::span(*owner))}}, owner};
  }
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat info {};
  if (!file.valid() || fstat(file.get(), &info) != 0) return SystemError(path);
  const auto size = static_cast<size_t>(info.st_size);
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) return SystemError(path);
  return HeldTensor{{.ranges = {ByteRange(static_cast<const std::byte*>(start), size)}},
                    std::shared_ptr<void>(start, [size](void* mapped) { munmap(mapped, size); })};
}

std::string FormatHeader(const TensorType& type) {
  std::string text =
      absl::StrCat("{'descr': '", SizeOf(type.dtype) == 1 ? "|" : "<",
                   std::string(kTypeCodes[static_cast<int>(type.dtype)]),
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(type.shape, ", "),
                   type.shape.size() == 1 ? "," : "", "), }");
  // The data starts at a multiple of 64 bytes, after a newline.
  const size_t prefix = kMagic.size() + 4;
  text.append(63 - (prefix + text.size()) % 64, ' ').push_back('\n');
  return std::string(kMagic) + '\1' + '\0' + static_cast<char>(text.size() % 256) +
         static_cast<char>(text.size() / 256) + text;
}

bool WriteTo(const std::filesystem::path& path, const TensorView& tensor) {
  std::ofstream file(path, std::ios::binary);
  file << FormatHeader(tensor.type);
  for (const ByteRange range : tensor.ranges) {
    file.write(reinterpret_cast<const char*>(range.data()), std::ssize(range));
  }
  file.close();
  return file.good();
}

}  // namespace

absl::StatusOr<HeldTensor> ParseNpy(ByteRange file) {
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (text.starts_with("PK")) {
    return absl::InvalidArgumentError(
        "it is a zip archive, such as .npz; save one array with numpy.save");
  }
  if (!text.starts_with(kMagic) || text.size() < kMagic.size() + 6) {
    return absl::InvalidArgumentError("it is not a .npy file; write it with numpy.save");
  }
  const int version = static_cast<uint8_t>(text[kMagic.size()]);
  if (version < 1 || version > 3) {
    return absl::InvalidArgumentError(
        absl::StrCat("its format version is ", version, "; versions 1 to 3 are known"));
  }
  const size_t length_size = version == 1 ? 2 : 4;
  const size_t header_start = kMagic.size() + 2 + length_size;
  uint32_t header_size = 0;
  std::memcpy(&header_size, &text[header_start - length_size], length_size);
  if (header_size > text.size() - header_start) {
    return absl::InvalidArgumentError("it is cut short, inside its header");
  }
  POOLSERVE_ASSIGN_OR_RETURN(const Header header,
                             HeaderParser(text.substr(header_start, header_size)).Parse());
  POOLSERVE_ASSIGN_OR_RETURN(const int64_t bytes, CheckedByteSize(header.type));
  const ByteRange data = file.subspan(header_start + header_size);
  if (std::ssize(data) != bytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        std::ssize(data) < bytes ? "it is cut short: " : "it holds more than one array: ",
        ToString(header.type), " takes ", bytes, " bytes, and it has ", data.size()));
  }
  if (bytes > 0 && (header.big_endian || header.fortran_order)) return Convert(header, data);
  return HeldTensor{{header.type, {data}}};
}

absl::StatusOr<HeldTensor> ReadNpy(const std::filesystem::path& path) {
  POOLSERVE_ASSIGN_OR_RETURN(const HeldTensor file, MapFile(path));
  absl::StatusOr<HeldTensor> tensor = ParseNpy(file.view.ranges.front());
  if (!tensor.ok()) return InContext(path, tensor.status());
  if (!tensor->owner) tensor->owner = file.owner;
  return tensor;
}

absl::Status WriteNpy(const std::filesystem::path& path, const TensorView& tensor) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (exists(old) && !is_regular_file(old)) {
    return WriteTo(path, tensor) ? absl::OkStatus() : SystemError(path);
  }
  // Renaming leaves the old file whole if writing fails, and for as long as it is mapped.
  const fs::path target = exists(old) ? fs::canonical(path, error) : path;
  const fs::path partial = absl::StrCat(target.string(), ".", getpid(), ".partial");
  const bool written = WriteTo(partial, tensor);
  if (written && exists(old)) fs::permissions(partial, old.permissions(), error);
  if (written && std::rename(partial.c_str(), target.c_str()) == 0) return absl::OkStatus();
  absl::Status failure = SystemError(path);
  fs::remove(partial, error);
  return failure;
}

}  // namespace poolserve
