// Cache keys: values written as bytes, so that equal keys come only from equal values.

#ifndef POOLSERVE_ENGINE_FINGERPRINT_H_
#define POOLSERVE_ENGINE_FINGERPRINT_H_

#include <string>

namespace poolserve {

// Takes numbers, enums, and optionals or contiguous containers of them.
template <class Value, class... More>
void AddToFingerprint(std::string& out, const Value& value, const More&... more) {
  if constexpr (requires { value.data(); }) {
    AddToFingerprint(out, value.size());
    out.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof(*value.data()));
  } else if constexpr (requires { value.has_value(); }) {
    AddToFingerprint(out, value.has_value());
    if (value) AddToFingerprint(out, *value);
  } else {
    out.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }
  if constexpr (sizeof...(more) > 0) AddToFingerprint(out, more...);
}

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_FINGERPRINT_H_
