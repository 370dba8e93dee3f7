#pragma once

#include <gmock/gmock.h>

#include <string>

#include "base/status.h"

namespace fuseline {

// Matches a function that throws an `Error` with this code, and with `part` in its message.
inline auto fails(Code code, const std::string& part) {
  return ::testing::Throws<Error>(
      ::testing::AllOf(::testing::Property(&Error::code, code),
                       ::testing::Property(&Error::what, ::testing::HasSubstr(part))));
}

}  // namespace fuseline
