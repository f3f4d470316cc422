#pragma once

#include <optional>
#include <span>
#include <string>

#include "runwax/layout/mended.hpp"
#include "runwax/views/copy.hpp"

// An overlay that takes a run's writes to an image or a borrowed directory. For `create`.
namespace runwax::layout {

// The calling thread has a mount namespace of its own, in which `space`, an empty directory, lies.
// `lower` is a detached mount, and `covered` are paths in it that the overlay is to lack. Its top
// and the `mended` files belong to `owner`, or else to the owner of `lower`. Every file shows
// the SELinux `label`, if there is one, while those of `lower` keep their own.
sys::Fd make_private_layer(int space, int lower, const std::string& label,
                           std::optional<views::Owner> owner, std::span<const std::string> covered,
                           std::span<const MendedFile> mended);

// Shows the files of the directory's owner as the user's, where the host allows that. The caller
// has one thread.
void try_lend(int mount, views::Owner user);

}  // namespace runwax::layout
