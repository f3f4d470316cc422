#include "history.hpp"

#include <algorithm>

#include "runwax/json/codec.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/views/linked_tree.hpp"

namespace runwax::git {
namespace {

constexpr const char* kLayersFile = "layers.json";
constexpr std::string_view kPackPrefix = "pack-";
constexpr std::array<const char*, 2> kPackEndings{".pack", ".idx"};
constexpr size_t kMaxLayers = 8;
// Less is packed anew for each run, which is as quick as to check a layer.
constexpr off_t kLeastLayerBytes = off_t{1} << 20;
// The first layer ends this far behind HEAD, where an amend or a rebase seldom reaches.
constexpr std::string_view kSettledHistory = "~32";

off_t size_of(int directory, const Layer& layer) {
  off_t bytes = 0;
  for (const std::string& name : layer.packs) {
    const auto status = sys::try_stat(directory, name + ".pack");
    bytes += status ? status->st_size : 0;
  }
  return bytes;
}

bool is_whole(int store, const Layer& layer) {
  return std::ranges::all_of(layer.packs, [&](const std::string& name) {
    return sys::try_stat(store, name + ".pack") && sys::try_stat(store, name + ".idx");
  });
}

void save_layers(int store, const Layers& layers) {
  sys::replace_under_lock(store, kLayersFile, json::serialize(layers), 0600,
                          sys::Durability::kCached);
  for (const std::string& file : sys::list_directory(store)) {
    const auto has_file = [&](const Layer& layer) {
      return sys::contains(layer.packs, file.substr(0, file.find('.')));
    };
    if (file.starts_with(kPackPrefix) && std::ranges::none_of(layers.list, has_file)) {
      sys::remove_tree(store, file);
    }
  }
}

void keep_layer(int made, int store, const Layer& layer) {
  for (const std::string& name : layer.packs) {
    for (const char* ending : kPackEndings) {
      sys::check(::fsync(sys::open_file(made, name + ending, O_RDONLY | O_NOFOLLOW).get()),
                 "sync a pack");
      sys::remove_tree(store, name + ending);
    }
    link_pack(made, store, name);
  }
}

}  // namespace

Layers load_layers(const views::ProjectStore& store, const std::string& shape) {
  const int directory = store.directory().fd();
  // Each change set has a link to its packs.
  for (const std::string& name : sys::list_directory(directory)) {
    const auto status =
        name.starts_with(kPackPrefix) ? sys::try_stat(directory, name) : std::nullopt;
    if (status && views::has_many_names(*status)) {
      sys::remove_tree(directory, name);
    }
  }
  try {
    auto layers = json::deserialize<Layers>(kLayersFile, sys::read_file(directory, kLayersFile));
    if (layers.shape == shape && std::ranges::all_of(layers.list, [&](const Layer& layer) {
          return is_whole(directory, layer);
        })) {
      return layers;
    }
  } catch (const sys::Error&) {  // NOLINT(bugprone-empty-catch): a cache is made anew
  }
  return {.shape = shape};
}

Words write_packs(const Git& git, const std::string& directory, const Words& options,
                  const std::string& revisions) {
  // Without a window git keeps the deltas that it has, and looks for no more.
  Words arguments{"pack-objects",        "--quiet",   "--revs", "--non-empty",
                  "--delta-base-offset", "--window=0"};
  arguments.insert(arguments.end(), options.begin(), options.end());
  arguments.push_back(directory + "/pack");
  Words names = words_of(git.run(arguments, revisions));
  for (std::string& name : names) {
    name.insert(0, kPackPrefix);
  }
  return names;
}

void pack_history(const Git& git, const std::string& directory, const Words& options,
                  const Words& tips, const std::string& head, Layers& layers) {
  const auto is_out_of_reach = [&](const Layer& layer) {
    return layer.tips != tips && git.try_run({"rev-list", "--max-count=1", "--stdin"},
                                             as_lines(layer.tips) + as_lines(tips, "^")) != "";
  };
  std::vector<Layer>& list = layers.list;
  list.resize(list.size() >= kMaxLayers ? 1 : list.size());
  list.erase(std::ranges::find_if(list, is_out_of_reach), list.end());
  const auto add = [&](const Words& ends) {
    std::string revisions = as_lines(ends);
    for (const Layer& layer : list) {
      revisions += as_lines(layer.tips, "^");
    }
    list.push_back({ends, write_packs(git, directory, options, revisions)});
  };
  if (list.empty() && !head.empty()) {
    if (const Words settled = git.resolve({head + std::string(kSettledHistory)});
        !settled[0].empty()) {
      add(settled);
    }
  }
  if (!tips.empty() && (list.empty() || list.back().tips != tips)) {
    add(tips);
  }
}

void link_pack(int from, int to, const std::string& name) {
  if (!name.starts_with(kPackPrefix) || !is_object_id(name.substr(kPackPrefix.size()))) {
    sys::fail("git names a pack as it should not");
  }
  for (const char* ending : kPackEndings) {
    const std::string file = name + ending;
    const sys::Fd pack = views::try_open_regular(from, file);
    sys::check(::fchmod(pack.get(), 0444), "open {}", file);
    if (::linkat(from, file.c_str(), to, file.c_str(), 0) != 0 && errno != EEXIST) {
      sys::fail_with(errno, "link {}", file);
    }
  }
}

void share_layers(const views::ProjectStore& store, Layers layers, int made, int destination) {
  const int kept = store.directory().fd();
  size_t worth_keeping = 0;
  for (size_t index = 0; index < layers.list.size(); ++index) {
    const Layer& layer = layers.list[index];
    const bool is_new = !is_whole(kept, layer);
    for (const std::string& name : layer.packs) {
      link_pack(is_new ? made : kept, destination, name);
    }
    worth_keeping = size_of(destination, layer) >= kLeastLayerBytes ? index + 1 : worth_keeping;
  }
  layers.list.resize(worth_keeping);
  for (const Layer& layer : layers.list) {
    if (!is_whole(kept, layer)) {
      keep_layer(made, kept, layer);
    }
  }
  save_layers(kept, layers);
}

}  // namespace runwax::git
