#include "edits.hpp"

#include <algorithm>

#include "present.hpp"
#include "runwax/changes/merge.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::changes {
namespace {

FileChange turned_round(FileChange change) {
  std::swap(change.old_mode, change.new_mode);
  std::swap(change.old_id, change.new_id);
  std::swap(change.added_lines, change.removed_lines);
  bool starts_line = true;
  for (char& letter : change.excerpt ? std::span<char>(change.excerpt->hunks) : std::span<char>()) {
    if (starts_line && (letter == '+' || letter == '-')) {
      letter = letter == '+' ? '-' : '+';
    }
    starts_line = letter == '\n';
  }
  return change;
}

class Fitter {
 public:
  Fitter(int patch, int tree, const ApplyOptions& options)
      : reader_(patch), tree_(tree), options_(options) {}

  Edits run(const std::vector<FileChange>& all, std::vector<FileChange>& chosen) {
    for (size_t section = 0; section < all.size(); ++section) {
      FileChange read = reader_.next().value();
      if (is_chosen(read.path)) {
        chosen.push_back(options_.reverse ? turned_round(all[section]) : all[section]);
        const bool has_twin = (section > 0 && all[section - 1].path == read.path) ||
                              (section + 1 < all.size() && all[section + 1].path == read.path);
        fit({.change = chosen.back(), .section = section}, read, has_twin);
      }
      reader_.count_lines(read);
    }
    // Of a file that changes its type, the new half is there already.
    std::erase_if(edits_.conflicts,
                  [&](const std::string& path) { return replaced_.contains(path); });
    return std::move(edits_);
  }

 private:
  [[nodiscard]] bool is_chosen(const std::string& path) const {
    return options_.paths.empty() ||
           std::ranges::any_of(options_.paths, [&](const std::string& wanted) {
             return sys::path_within("/" + path, "/" + wanted);
           });
  }

  // `read` is the section as the patch has it, and the reader stands at its hunks.
  void fit(Edit edit, const FileChange& read, bool has_twin) {
    FileChange& change = edit.change;
    change.path = views::relative_to(options_.protect.prefix, read.path);
    const Present present = look_up(tree_, change.path);
    if (present.is(change.new_mode, change.new_id) && change.new_mode != Mode::kAbsent) {
      replaced_.insert(change.path);
    } else if (change.old_mode == Mode::kAbsent || present.is(change.old_mode, change.old_id)) {
      if (options_.reverse && change.new_mode != Mode::kAbsent) {
        edit.content = options_.originals.require(read).content;
      }
      edits_.list.push_back(std::move(edit));
    } else if ((has_twin || !present.is(change.new_mode, change.new_id)) &&
               !merge(edit, read, present)) {
      edits_.conflicts.push_back(change.path);
    }
  }

  // The contents that the section leads from and to. Nothing unless both are known, and small.
  std::optional<std::pair<Content, Content>> read_both(const FileChange& read,
                                                       const Present& present) {
    auto before = has_id(present.version.content, read.old_id) ? present.version
                                                               : options_.originals.find(read);
    if (!before || (read.binary && read.old_id != read.new_id)) {
      return std::nullopt;
    }
    std::string after;
    reader_.write_result(read, before->content, [&](std::string_view bytes) { after += bytes; });
    std::pair both(before->content, Content::of_text(std::move(after)));
    return options_.reverse ? std::pair(both.second, both.first) : both;
  }

  // The mode and the content are merged each by itself.
  bool merge(Edit& edit, const FileChange& read, const Present& present) {
    FileChange& change = edit.change;
    const Version& ours = present.version;
    if (!is_regular(change.old_mode) || !is_regular(change.new_mode) || !is_regular(ours.mode)) {
      return false;
    }
    const std::string our_id = blob_id(ours.content, change.old_id.size());
    if (change.old_id == change.new_id || our_id == change.new_id) {
      change.new_id = our_id;
      edit.content = Content::of_file_beneath(tree_, change.path, ours.content.size);
    } else if (our_id != change.old_id) {
      const auto both = read_both(read, present);
      auto text = both ? merge_texts(both->first, ours.content, both->second) : std::nullopt;
      if (!text) {
        return false;
      }
      edit.content = Content::of_text(std::move(*text));
      change.new_id = blob_id(*edit.content, our_id.size());
    } else if (options_.reverse) {
      edit.content = options_.originals.require(read).content;
    }
    change.new_mode = change.old_mode == change.new_mode ? ours.mode : change.new_mode;
    change.old_mode = ours.mode;
    change.old_id = our_id;
    if (change.new_mode != ours.mode || change.new_id != our_id) {
      edits_.merged.push_back(change.path);
      edits_.list.push_back(std::move(edit));
    }
    return true;
  }

  PatchReader reader_;
  int tree_;
  const ApplyOptions& options_;
  Edits edits_;
  std::set<std::string> replaced_;
};

}  // namespace

Edits fit_patch(int patch, int tree, const ApplyOptions& options, std::vector<FileChange>& chosen) {
  const std::vector<FileChange> all = summarize_stored(patch);
  sys::check(::lseek(patch, 0, SEEK_SET), "rewind the patch");
  return Fitter(patch, tree, options).run(all, chosen);
}

}  // namespace runwax::changes
