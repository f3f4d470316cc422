#pragma once

#include <string_view>

// What the build was configured with. For any process.
namespace runwax {

extern const std::string_view kVersion;
extern const std::string_view kCommit;
extern const std::string_view kInstallPrefix;
// Beneath the prefix, unless absolute.
extern const std::string_view kBinDirectory;
extern const std::string_view kHelperDirectory;
extern const std::string_view kShareDirectory;

}  // namespace runwax
