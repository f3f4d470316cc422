#pragma once

#include <map>
#include <string>
#include <vector>

#include "json_text.hpp"
#include "reply.hpp"
#include "runwax/receipt/model_use.hpp"

// The sums of tokens by host and model, in few enough rows for a receipt. For the broker.
namespace runwax::models {

class Accounts {
 public:
  void add(const std::string& name, const Usage& usage, bool is_unknown, const Redact& redact);
  [[nodiscard]] std::vector<receipt::ModelUse> rows() const;

 private:
  struct Sum {
    Tokens tokens;
    uint64_t requests = 0;
    uint64_t unknown = 0;
  };

  Sum& sum_of(const std::string& name, const std::string& model);

  std::map<std::pair<std::string, std::string>, Sum> sums_;
};

}  // namespace runwax::models
