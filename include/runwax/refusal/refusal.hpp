#pragma once

#include <string>
#include <string_view>

#include "runwax/refusal/codes.hpp"
#include "runwax/sys/error.hpp"

// The error that has a code and a remedy, and gets a receipt. For any process that deals with
// plans.
namespace runwax {

// A refusal on its way from one of our processes to another.
struct RefusalParts {
  std::string code;
  std::string cause;
  std::string remedy;
  std::string public_;
};

// Why a planned run does not start. `what()` is `refused [CODE]: cause; remedy`.
// A receipt may hold no host path, argument or value, so it gets `public_cause` where one is given.
class Refusal : public sys::Error {
 public:
  Refusal(std::string_view code, std::string_view cause, std::string_view remedy,
          std::string_view public_cause = {})
      : Error(fmt::format("refused [{}]: {}; {}", code, cause, remedy)),
        reason_code_(code),
        cause_(cause),
        remedy_(remedy),
        public_message_(public_cause.empty() ? fmt::format("{}; {}", cause, remedy)
                                             : std::string(public_cause)) {}

  explicit Refusal(const RefusalParts& parts)
      : Refusal(parts.code, parts.cause, parts.remedy, parts.public_) {}

  [[nodiscard]] RefusalParts parts() const {
    return {reason_code_, cause_, remedy_, public_message_};
  }
  [[nodiscard]] const std::string& reason_code() const { return reason_code_; }
  [[nodiscard]] const std::string& cause() const { return cause_; }
  [[nodiscard]] const std::string& remedy() const { return remedy_; }
  [[nodiscard]] const std::string& public_message() const { return public_message_; }

 private:
  std::string reason_code_;
  std::string cause_;
  std::string remedy_;
  std::string public_message_;
};

// `problem` names the file and the line, which the receipt leaves out.
inline Refusal invalid_policy(std::string_view problem) {
  return {code::kPolicyInvalid, problem, "mend the policy, then run `runwax check`",
          "the policy is invalid; `runwax check` says where"};
}

}  // namespace runwax
