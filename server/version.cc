#include "server/version.h"

namespace fuseline {

std::string_view version() { return FUSELINE_VERSION; }

}  // namespace fuseline
