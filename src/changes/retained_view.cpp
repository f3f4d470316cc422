#include "runwax/changes/retained_view.hpp"

#include "runwax/changes/store.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/views/libgit2.hpp"

namespace runwax::changes {
namespace {

// On disk and without a name, so it takes no memory and cannot outlive us.
sys::Fd make_baseline_store(const site::PrivateDirectory& data) {
  const site::PrivateDirectory changes = data.subdirectory(kChangesDirectory);
  return sys::with_context(changes.path(), [&] { return sys::make_nameless_file(changes.fd()); });
}

void sync_stored(int fd) {
  sys::check(::fsync(fd), "sync a change set");
}

}  // namespace

RetainedView::RetainedView(const site::PrivateDirectory& data, int source, int view,
                           const std::string& name, const views::CopyOptions& options,
                           std::string host_directory)
    : baseline_(views::copy_with_baseline(source, view, name, options, make_baseline_store(data))),
      view_(sys::duplicate(view)),
      host_directory_(std::move(host_directory)) {
  views::require_libgit2();  // the differ's cell has no libraries
}

Taken RetainedView::store_changes(const site::PrivateDirectory& data, const std::string& run_id,
                                  const std::string& alias, Differ& differ) const {
  const site::PrivateDirectory changes = data.subdirectory(kChangesDirectory);
  const site::PrivateDirectory run = changes.subdirectory(run_id);
  const std::string name = alias + ".patch";
  try {
    const sys::Fd patch = run.open_file(name, O_WRONLY | O_CREAT | O_EXCL);
    Taken taken = differ.take(view_.get(), patch.get());
    sync_stored(patch.get());
    // Quoted as in a patch, because a path need not be UTF-8.
    const json::Value note =
        json::object({{"version", kChangeSetVersion}, {"directory", quote_name(host_directory_)}});
    sys::replace_file(run.fd(), alias + ".json", json::pretty(note), 0600,
                      sys::Durability::kSynced);
    for (const int directory : {run.fd(), changes.fd(), data.fd()}) {
      sync_stored(directory);
    }
    receipt::Records(data).try_sync(run_id);
    return taken;
  } catch (const sys::Error&) {
    ::unlinkat(run.fd(), name.c_str(), 0);  // on a full disk, the exit receipt needs the room
    throw;
  }
}

}  // namespace runwax::changes
