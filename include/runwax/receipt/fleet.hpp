#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runwax/receipt/given_files.hpp"
#include "runwax/receipt/verify.hpp"

// Exports of many nodes, verified together. A node is a key with those that rotations tie to it.
//
// Each export must hold as it would alone, except that others of its node may supply the receipts
// before it, and the rotation that leads to a trusted key. They may overlap but never disagree.
namespace runwax::receipt {

struct ExportVerdict {
  std::string file;
  Verification verdict;
};

struct FleetVerdict {
  std::vector<ExportVerdict> exports;
  std::vector<Verification> nodes;  // each of all its exports, where a receipt counts once
  // Unless this is empty, nothing above is to be believed.
  std::vector<std::string> problems;
};

// Each anchor must name a receipt of some node, or the one just before an export.
FleetVerdict verify_fleet(const std::vector<std::string>& files, const GivenKeys& trusted,
                          const std::vector<Anchor>& anchors);

}  // namespace runwax::receipt
