#include "runwax/cli/operator_verbs.hpp"
#include "runwax/json/codec.hpp"
#include "runwax/views/library.hpp"
#include "runwax/views/work.hpp"

namespace runwax::cli {

int library_list_verb(const Globals& globals, Arguments& arguments) {
  bool as_json = false;
  arguments.flag("--json", as_json, "print JSON");
  arguments.example("What is stored?", "runwax library list");
  arguments.parse();

  const site::Site site = site::Site::open(globals.config_dir(), globals.state_root);
  json::Value list = json::array();
  std::vector<std::vector<std::string>> rows{{"DIGEST", "SIZE", "ADDED", "NAME"}};
  for (const views::LibraryItem& item : views::list_library(site.data)) {
    list.push(json::encode(item));
    rows.push_back({item.digest.text(), views::describe_size(item.bytes),
                    item.added.substr(0, item.added.find('T')), item.name});
  }
  if (as_json) {
    print_json(list);
  } else {
    print_table(rows);
  }
  return 0;
}

}  // namespace runwax::cli
