#include "runwax/changes/merge.hpp"

#include <git2.h>

#include <array>

#include "runwax/views/libgit2.hpp"

namespace runwax::changes {

std::optional<std::string> merge_texts(const Content& base, const Content& ours,
                                       const Content& theirs) {
  const std::array texts{as_text(base), as_text(ours), as_text(theirs)};
  std::vector<git_merge_file_input> inputs;
  for (const std::optional<std::string>& text : texts) {
    if (!text) {
      return std::nullopt;
    }
    inputs.push_back({GIT_MERGE_FILE_INPUT_VERSION, text->data(), text->size(), nullptr, 0});
  }
  git_merge_file_result result{};
  views::check_libgit2(
      RUNWAX_LIBGIT2(git_merge_file)(&result, &inputs.at(0), &inputs.at(1), &inputs.at(2), nullptr),
      "merge a file");
  auto merged =
      result.automergeable != 0 ? std::optional(std::string(result.ptr, result.len)) : std::nullopt;
  RUNWAX_LIBGIT2(git_merge_file_result_free)(&result);
  return merged;
}

}  // namespace runwax::changes
