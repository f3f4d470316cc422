#pragma once

#include <string>
#include <vector>

#include "runwax/git/program.hpp"
#include "runwax/views/project_store.hpp"

// A project's history as packs that its runs share. Each layer holds what its tips reach and the
// layers before it do not. It is used only while the repository still reaches those tips, so a
// commit that was purged on the host is in no later view. For `create`.
namespace runwax::git {

struct Layer {
  Words tips;
  Words packs;  // file names, without their ending
};

struct Layers {
  static constexpr int kVersion = 1;

  std::string shape;  // changes when a shallow or partial clone gets more of its history
  std::vector<Layer> list;
};

// Those of `store`, if they are whole and of that shape.
Layers load_layers(const views::ProjectStore& store, const std::string& shape);

// In the cell. Makes packs in `directory` of all that these revisions reach.
Words write_packs(const Git& git, const std::string& directory, const Words& options,
                  const std::string& revisions);
// In the cell. Drops the layers that `tips` no longer reach, and adds new ones for the rest.
void pack_history(const Git& git, const std::string& directory, const Words& options,
                  const Words& tips, const std::string& head, Layers& layers);

// Gives `destination` the packs of all layers. New ones lie in `made`, and go into the store too if
// they are worth it.
void share_layers(const views::ProjectStore& store, Layers layers, int made, int destination);
void link_pack(int from, int to, const std::string& name);

}  // namespace runwax::git
