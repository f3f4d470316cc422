#include "steps.hpp"

#include "runwax/changes/originals.hpp"
#include "runwax/sys/temporary.hpp"

namespace runwax::changes {

bool are_alike(const Version& one, const Version& other) {
  return one.mode == other.mode && one.content.size == other.content.size &&
         blob_id(one.content) == blob_id(other.content);
}

Steps read_steps(int patch, int originals, int spool) {
  Steps steps;
  for (const auto& [path, file] : read_versions(patch, Originals(originals), spool)) {
    steps[path] = {file.before, {file.mode, Content::of_range(spool, file.offset, file.size)}};
  }
  return steps;
}

Steps steps_between(const Steps& from, Steps to) {
  for (const auto& [path, step] : from) {
    to.try_emplace(path, Step{.to = step.from}).first->second.from = step.to;
  }
  std::erase_if(to, [](const auto& step) { return are_alike(step.second.from, step.second.to); });
  return to;
}

Patch write_steps(const site::PrivateDirectory& data, const Steps& steps, const Claim& claim) {
  const auto& base = claim.view.selected.git;
  const size_t id_size = base && base->commit ? base->commit->size() : kSha1IdSize;
  Patch made{sys::make_nameless_file(data.fd()), sys::make_nameless_file(data.fd())};
  BufferedFile patch(made.patch.get());
  BufferedFile originals(made.originals.get());
  for (const auto& [path, step] : steps) {
    if (!are_alike(step.from, step.to)) {
      write_file_patch(path, step.from, step.to, patch.sink(), id_size);
      write_original(path, step.from.content, originals.sink());
    }
  }
  patch.flush();
  originals.flush();
  sys::check(::lseek(made.patch.get(), 0, SEEK_SET), "rewind the patch");
  return made;
}

}  // namespace runwax::changes
