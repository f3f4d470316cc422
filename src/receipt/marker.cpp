#include "runwax/receipt/marker.hpp"

#include <sys/file.h>

namespace runwax::receipt {
namespace {

constexpr const char* kMarkerDirectory = "open-runs";
constexpr const char* kSocketEnding = ".socket";

// Always this long, so that one write replaces it whole and needs no new block.
constexpr size_t kNoteBytes = 256;

struct Note {
  static constexpr int kVersion = 1;

  uint64_t first_sequence = 0;
  std::optional<RunProgress> progress;
  json::IfSet<bool> knows_amend;
};

bool is_run_id(std::string_view text) {
  return text.size() == 32 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string marker_name(const std::string& run_id) {
  if (!is_run_id(run_id)) {
    sys::fail("\"{}\" is not a run id", run_id);
  }
  return run_id;
}

}  // namespace

sys::Fd Marker::create(const site::PrivateDirectory& data, const Writer& journal,
                       const std::string& run_id) {
  const site::PrivateDirectory markers = data.subdirectory(kMarkerDirectory);
  Marker marker(markers.open_file(marker_name(run_id), O_RDWR | O_CREAT | O_EXCL), run_id);
  marker.first_sequence_ = journal.sequence() + 1;
  marker.knows_amend_ = true;
  try {
    sys::lock_file(marker.file_.get(), LOCK_EX, "the marker of run " + run_id);
    marker.note(RunProgress{});
  } catch (const sys::Error&) {
    remove(data, journal, run_id);
    throw;
  }
  return std::move(marker.file_);
}

void Marker::sync(const site::PrivateDirectory& data, int marker) {
  const site::PrivateDirectory markers = data.subdirectory(kMarkerDirectory);
  sys::check(::fsync(marker), "sync a marker in {}", markers.path());
  sys::check(::fsync(markers.fd()), "sync {}", markers.path());
}

std::optional<Marker> Marker::open(const site::PrivateDirectory& data, const std::string& run_id,
                                   int flags) {
  const auto markers = data.try_subdirectory(kMarkerDirectory);
  sys::Fd file = markers ? markers->try_open_file(marker_name(run_id), flags) : sys::Fd();
  if (!file) {
    return std::nullopt;
  }
  Marker marker(std::move(file), run_id);
  marker.read_note();
  return marker;
}

std::vector<std::string> Marker::list(const site::PrivateDirectory& data) {
  const auto markers = data.try_subdirectory(kMarkerDirectory);
  if (!markers) {
    return {};
  }
  std::vector<std::string> ids = sys::list_directory(markers->fd());
  std::erase_if(ids, [](const std::string& name) { return !is_run_id(name); });
  return ids;
}

// Not synced: a marker that comes back after a crash finds its run ended, and goes again.
void Marker::remove(const site::PrivateDirectory& data, const Writer& /*journal*/,
                    const std::string& run_id) {
  const site::PrivateDirectory markers = data.subdirectory(kMarkerDirectory);
  sys::remove_tree(markers.fd(), marker_name(run_id) + kSocketEnding);
  sys::remove_tree(markers.fd(), marker_name(run_id));
}

// By way of the descriptor, which is short and cannot lead elsewhere.
std::string Marker::socket_path(const site::PrivateDirectory& data, const std::string& run_id) {
  return fmt::format("{}/{}/{}{}", sys::fd_path(data.fd()), kMarkerDirectory, marker_name(run_id),
                     kSocketEnding);
}

bool Marker::held() const {
  if (::flock(file_.get(), LOCK_SH | LOCK_NB) == 0) {
    ::flock(file_.get(), LOCK_UN);
    return false;
  }
  if (errno != EWOULDBLOCK) {
    sys::fail_with(errno, "test the marker of run {}", run_id_);
  }
  return true;
}

void Marker::await_release() const {
  sys::lock_file(file_.get(), LOCK_SH, "the marker of run " + run_id_);
}

void Marker::read_note() {
  try {
    const auto note = json::deserialize<Note>("marker", sys::read_all(file_.get(), kNoteBytes));
    first_sequence_ = note.first_sequence;
    noted_ = note.progress;
    knows_amend_ = json::or_default(note.knows_amend);
  } catch (const sys::Error&) {
    // The whole journal has the answer.
    first_sequence_ = 0;
  }
}

void Marker::note(const std::optional<RunProgress>& progress) const {
  std::string text =
      json::serialize(Note{first_sequence_, progress, json::unless_default(knows_amend_)});
  text.resize(kNoteBytes - 1, ' ');
  sys::with_context(fmt::format("the marker of run {}", run_id_), [&] {
    sys::check(::lseek(file_.get(), 0, SEEK_SET), "seek");
    sys::write_all(file_.get(), text + "\n");
  });
}

std::optional<Receipt> Marker::last_receipt(const Writer& journal) const {
  std::optional<Receipt> last;
  ReceiptStream receipts = journal.from(first_sequence_);
  while (auto receipt = receipts.next()) {
    if (receipt->run == run_id_) {
      last = std::move(receipt);
      if (ends_run(last->event)) {
        break;
      }
    }
  }
  return last;
}

RunProgress Marker::progress(const Writer& journal) const {
  if (noted_ && held()) {
    return *noted_;
  }
  const auto last = last_receipt(journal);
  return last ? RunProgress{last->event, last->anchor.digest} : RunProgress{};
}

}  // namespace runwax::receipt
