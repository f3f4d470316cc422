#include "runwax/changes/patch.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

// libgit2 applies patches only to a repository, with its filters, and holds them in memory whole.
namespace runwax::changes {
namespace {

constexpr std::string_view kSectionStart = "diff --git ";
constexpr size_t kMaxExcerptBytes = size_t{64} << 10;
constexpr size_t kMaxTotalExcerptBytes = size_t{8} << 20;

[[noreturn]] void fail_on_patch(std::string_view what) {
  sys::fail("read the patch: {}", what);
}

bool ends_section(std::string_view line) {
  return line.empty() || line.starts_with(kSectionStart);
}

// Both names are the same, which is how one with blanks can be told from the other.
std::string path_in_header(std::string_view names) {
  std::string_view rest = names;
  const std::string first = names.starts_with('"') ? take_quoted_name(rest)
                                                   : std::string(names.substr(0, names.size() / 2));
  std::string path = first.substr(std::min<size_t>(first.size(), 2));
  if (names != quote_name("a/" + path) + " " + quote_name("b/" + path)) {
    fail_on_patch("a header that does not name one file twice: " + sys::quoted(names));
  }
  return path;
}

Mode parse_mode(std::string_view text) {
  for (const Mode mode : {Mode::kFile, Mode::kExecutable, Mode::kSymlink}) {
    if (sys::parse_number<uint32_t>(text, 8) == static_cast<uint32_t>(mode)) {
      return mode;
    }
  }
  fail_on_patch("an unknown file mode");
}

// How many lines of the old text come before the hunk `@@ -START[,COUNT] +...`.
size_t lines_before(std::string_view header) {
  header.remove_prefix(std::string_view("@@ -").size());
  const std::string_view range = header.substr(0, header.find(' '));
  const auto start = sys::parse_number<size_t>(range.substr(0, range.find(',')));
  if (!start) {
    fail_on_patch("a damaged hunk");
  }
  return range.ends_with(",0") || *start == 0 ? *start : *start - 1;
}

std::string_view take_line(std::string_view& text) {
  if (text.empty()) {
    fail_on_patch("a hunk beyond the end of its file");
  }
  const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
  text.remove_prefix(line.size());
  return line;
}

}  // namespace

std::string_view FileChange::status() const {
  if (old_mode == Mode::kAbsent) {
    return "added";
  }
  return new_mode == Mode::kAbsent ? "deleted" : "changed";
}

std::optional<Excerpt> Excerpt::of_link(const std::string& target) {
  return target.find('\n') == std::string::npos ? std::optional(Excerpt{"+" + target + "\n\\\n"})
                                                : std::nullopt;
}

std::string Excerpt::lines(std::string_view signs) const {
  std::string text;
  bool taken = false;
  for (const std::string_view line : sys::split(hunks, '\n')) {
    if (line.front() == '\\' && taken) {
      text.pop_back();  // "No newline at end of file"
    }
    taken = signs.find(line.front()) != std::string_view::npos;
    if (taken) {
      text.append(line.substr(1)).push_back('\n');
    }
  }
  return text;
}

std::optional<std::string> FileChange::whole_result() const {
  if (!excerpt) {
    return std::nullopt;
  }
  std::string text = excerpt->lines(" +");
  return has_id(Content::of_text(text), new_id) ? std::optional(std::move(text)) : std::nullopt;
}

bool FileChange::is_ignore_file() const {
  return without_case(views::name_of(path)) == ".gitignore";
}

bool PatchLines::fill() {
  constexpr size_t kPiece = size_t{64} << 10;
  buffer_.erase(0, std::exchange(start_, 0));
  const size_t held = buffer_.size();
  buffer_.resize(held + kPiece);
  const auto count = static_cast<size_t>(
      sys::check(sys::read_waiting(fd_, buffer_.data() + held, kPiece), "read the patch"));
  buffer_.resize(held + count);
  hasher_.update(std::string_view(buffer_).substr(held));
  if (progress_ != nullptr) {
    progress_->advance(count);
  }
  return count > 0;
}

std::string_view PatchLines::peek() {
  for (size_t searched = 0;;) {
    const std::string_view held = std::string_view(buffer_).substr(start_);
    searched = std::min(held.find('\n', searched), held.size());
    if (searched > kMaxTextBytes + 1) {
      fail_on_patch(fmt::format("a line is longer than the limit of {} bytes", kMaxTextBytes));
    }
    if (searched < held.size()) {
      return held.substr(0, searched + 1);
    }
    if (!fill()) {
      if (searched > 0) {
        fail_on_patch("its last newline is missing, or it was cut short");
      }
      return {};
    }
  }
}

std::string_view PatchLines::take() {
  const std::string_view line = peek();
  start_ += line.size();
  return line;
}

digest::Digest PatchLines::digest() {
  while (fill()) {
    start_ = buffer_.size();
  }
  return hasher_.finish();
}

PatchReader::PatchReader(int fd)
    : progress_("reading the patch", static_cast<uint64_t>(sys::stat_fd(fd).st_size)),
      lines_(fd, &progress_) {}

std::optional<std::string> PatchReader::take_after(std::string_view prefix) {
  if (!lines_.peek().starts_with(prefix)) {
    return std::nullopt;
  }
  const std::string_view line = lines_.take();
  return std::string(line.substr(prefix.size(), line.size() - prefix.size() - 1));
}

std::optional<FileChange> PatchReader::next() {
  if (lines_.peek().empty()) {
    return std::nullopt;
  }
  const auto names = take_after(kSectionStart);
  if (!names) {
    // Only so much is shown, since the file may be any other, and a secret.
    fail_on_patch(fmt::format("it is not a change set: it begins with {}, not with \"{}\"",
                              quote_name(lines_.peek().substr(0, kSectionStart.size())),
                              kSectionStart));
  }
  FileChange change{.path = path_in_header(*names)};
  for (const auto& [prefix, mode] : {std::pair{"new file mode ", &change.new_mode},
                                     {"deleted file mode ", &change.old_mode},
                                     {"old mode ", &change.old_mode},
                                     {"new mode ", &change.new_mode}}) {
    if (const auto text = take_after(prefix)) {
      *mode = parse_mode(*text);
    }
  }
  const std::string index = take_after("index ").value_or("");
  const size_t id_size = index.find("..");
  const size_t ids_end = 2 * id_size + 2;
  if ((id_size != kSha1IdSize && id_size != git::kSha256IdSize) || index.size() < ids_end) {
    fail_on_patch("a file without object ids");
  }
  change.old_id = index.substr(0, id_size);
  change.new_id = index.substr(id_size + 2, id_size);
  if (index.size() > ids_end) {
    change.old_mode = change.new_mode = parse_mode(index.substr(ids_end + 1));
  }
  if (!can_be_patched(change.path, change.new_mode)) {
    fail_on_patch(fmt::format("{} is no path in a tree", sys::printable(change.path)));
  }
  change.binary = take_after("GIT binary patch") && take_after("literal ");
  take_after("--- ");
  take_after("+++ ");
  return change;
}

void PatchReader::count_lines(FileChange& change) {
  if (!change.binary && (change.new_mode == Mode::kSymlink || change.is_ignore_file())) {
    change.excerpt.emplace();
  }
  const size_t room = std::min(kMaxExcerptBytes, kMaxTotalExcerptBytes - excerpt_bytes_);
  while (!ends_section(lines_.peek())) {
    const std::string_view line = lines_.take();
    change.added_lines += line.front() == '+' ? 1 : 0;
    change.removed_lines += line.front() == '-' ? 1 : 0;
    if (change.excerpt && change.excerpt->hunks.size() + line.size() > room) {
      change.excerpt.reset();
    } else if (change.excerpt) {
      change.excerpt->hunks += line;
    }
  }
  excerpt_bytes_ += change.excerpt ? change.excerpt->hunks.size() : 0;
}

void PatchReader::write_result(const FileChange& change, const Content& before,
                               const Sink& output) {
  if (change.binary) {
    const auto next_line = [&] {
      const std::string_view line = lines_.take();
      return line.substr(0, line.size() - 1);
    };
    read_literal(next_line, output);
  } else if (ends_section(lines_.peek())) {
    before.read(output);
  } else if (before.size <= kMaxTextBytes) {
    apply_hunks(before.text(), output);
  } else {
    fail_on_patch("hunks for a file that is too large");
  }
}

void PatchReader::apply_hunks(std::string_view before, const Sink& output) {
  size_t passed = 0;
  while (!ends_section(lines_.peek())) {
    std::string line(lines_.take());
    if (line.starts_with("@@ -")) {
      for (const size_t wanted = lines_before(line); passed < wanted; ++passed) {
        output(take_line(before));
      }
      continue;
    }
    if (line.size() > 1 && take_after("\\ ")) {
      line.pop_back();
    }
    const std::string_view text = std::string_view(line).substr(1);
    if (line.front() != '+') {
      ++passed;
      if (take_line(before) != text) {
        fail_on_patch("a hunk does not fit its file");
      }
    }
    if (line.front() != '-') {
      output(text);
    }
  }
  output(before);
}

std::vector<FileChange> PatchReader::summarize(size_t max_sections) {
  std::vector<FileChange> changes;
  while (auto change = next()) {
    count_lines(*change);
    changes.push_back(std::move(*change));
    if (changes.size() > max_sections) {
      fail_on_patch("it has more files than the change set");
    }
  }
  return changes;
}

std::vector<FileChange> summarize_stored(int patch) {
  sys::check(::lseek(patch, 0, SEEK_SET), "rewind the patch");
  return PatchReader(patch).summarize();
}

}  // namespace runwax::changes
