// NumPy's .npy files. NumPy has no bfloat16: it travels as "<V2", which is what ml_dtypes saves.

#ifndef POOLSERVE_FORMATS_NPY_H_
#define POOLSERVE_FORMATS_NPY_H_

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "formats/held_tensor.h"

namespace poolserve {

// Gives one range, row-major and little-endian. A file that is so already is mapped, not read; one
// in Fortran order or big-endian is converted. Errors name the file.
absl::StatusOr<HeldTensor> ReadNpy(const std::filesystem::path& path);

// The same for a file's bytes. If they need no conversion, the result borrows them.
absl::StatusOr<HeldTensor> ParseNpy(ByteRange file);

// `path` may be the file that `tensor` is mapped from. The format has no place for a quantization.
absl::Status WriteNpy(const std::filesystem::path& path, const TensorView& tensor);

}  // namespace poolserve

#endif  // POOLSERVE_FORMATS_NPY_H_
