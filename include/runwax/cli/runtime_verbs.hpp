#pragma once

#include "runwax/cli/verb.hpp"

// runc's verbs. Each is defined in the file of its name. For `runwax` and `runwax-plan`.
namespace runwax::cli {

int create_verb(const Globals& globals, Arguments& arguments);
int start_verb(const Globals& globals, Arguments& arguments);
int run_verb(const Globals& globals, Arguments& arguments);
int exec_verb(const Globals& globals, Arguments& arguments);
int state_verb(const Globals& globals, Arguments& arguments);
int list_verb(const Globals& globals, Arguments& arguments);
int kill_verb(const Globals& globals, Arguments& arguments);
int delete_verb(const Globals& globals, Arguments& arguments);
int spec_verb(const Globals& globals, Arguments& arguments);
int features_verb(const Globals& globals, Arguments& arguments);
int events_verb(const Globals& globals, Arguments& arguments);
int pause_verb(const Globals& globals, Arguments& arguments);
int ps_verb(const Globals& globals, Arguments& arguments);
int resume_verb(const Globals& globals, Arguments& arguments);
int update_verb(const Globals& globals, Arguments& arguments);

// Only `runwax-plan` has these, because they load a library.
int checkpoint_verb(const Globals& globals, Arguments& arguments);
int restore_verb(const Globals& globals, Arguments& arguments);

}  // namespace runwax::cli
