#include "runwax/changes/compare.hpp"

#include "runwax/changes/originals.hpp"
#include "runwax/policy/reading.hpp"
#include "runwax/sys/temporary.hpp"

namespace runwax::changes {

ChangeSet compare_change_sets(const site::PrivateDirectory& data, const ChangeSet& from,
                              ChangeSet to) {
  if (from.claim.view.digest != to.claim.view.digest ||
      from.claim.protect.prefix != to.claim.protect.prefix) {
    sys::fail(
        "runs {:.12} and {:.12} began with different files. Compare the branches that `runwax "
        "branch` makes of them",
        from.run_id, to.run_id);
  }
  const sys::Fd spool = sys::make_nameless_file(data.fd());
  const auto after = [&](const FileVersions& file) {
    return Version{file.mode, Content::of_range(spool.get(), file.offset, file.size)};
  };
  std::map<std::string, std::pair<Version, Version>> files;
  for (const auto& [path, file] :
       read_versions(from.patch.get(), Originals(from.originals.get()), spool.get())) {
    files[path] = {after(file), file.before};
  }
  for (const auto& [path, file] :
       read_versions(to.patch.get(), Originals(to.originals.get()), spool.get())) {
    files.try_emplace(path, file.before, Version()).first->second.second = after(file);
  }
  const auto& base = to.claim.view.selected.git;
  const size_t id_size = base && base->commit ? base->commit->size() : kSha1IdSize;
  to.patch = sys::make_nameless_file(data.fd());
  BufferedFile output(to.patch.get());
  for (const auto& [path, versions] : files) {
    const auto& [first, second] = versions;
    if (first.mode != second.mode || blob_id(first.content) != blob_id(second.content)) {
      write_file_patch(
          path, first, second, [&](std::string_view bytes) { output.write(bytes); }, id_size);
    }
  }
  output.flush();
  sys::check(::lseek(to.patch.get(), 0, SEEK_SET), "rewind the patch");
  to.claim.digest = digest_of_file(to.patch.get());
  to.claim.secrets.insert(to.claim.secrets.end(), from.claim.secrets.begin(),
                          from.claim.secrets.end());
  policy::sort_unique(to.claim.secrets);
  return to;
}

}  // namespace runwax::changes
