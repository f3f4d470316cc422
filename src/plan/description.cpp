#include <array>

#include "runwax/json/escaped.hpp"
#include "runwax/plan/plan.hpp"
#include "runwax/policy/reading.hpp"
#include "runwax/sys/time.hpp"

// The plan as receipts show it, and as its digest covers it. Pinned digests outlive a release, so
// a later key may enter the canonical form only in plans that use it.
namespace runwax::plan {
namespace {

constexpr int kCanonicalVersion = 1;

json::Value digest_list(const std::vector<digest::Digest>& digests) {
  if (digests.empty()) {
    return {};
  }
  json::Value list = json::array();
  for (const digest::Digest& one : digests) {
    list.push(one.text());
  }
  return list;
}

json::Value images_json(const policy::Images& images) {
  return images.measure && images.digests.empty() ? "measure" : digest_list(images.digests);
}

json::Value allow_json(const policy::Allowances& allow) {
  std::vector<std::string> names;
  if (allow.exec) {
    names.emplace_back("exec");
  }
  if (allow.nested_sandbox) {
    names.emplace_back("nested-sandbox");
  }
  for (const std::string& name : spec::capability_names(allow.capabilities)) {
    names.push_back("cap:" + name);
  }
  for (const std::string& path : allow.devices) {
    names.push_back("device:" + path);
  }
  // A hook's path is the host's, so its digest stands for it.
  for (const std::string& path : allow.hooks) {
    names.push_back("hook:" + digest::of_bytes(path).text());
  }
  policy::sort_unique(names);
  return json::array(names);
}

enum class Form { kCanonical, kReceipt };

json::Value grant_json(const Grant& grant, Form purpose) {
  // The gate matches them again, so a receipt must give them back as they were.
  const auto patterns = [&](const std::vector<std::string>& list) {
    return purpose == Form::kReceipt ? json::escaped(list) : json::array(list);
  };
  constexpr std::array<std::string_view, 4> kOrigins{"source", "within", "library", "enrolled"};
  json::Value form = json::object(
      {{"access", policy::access_name(grant.access)},
       {"origin", kOrigins.at(static_cast<size_t>(grant.origin))},
       {"target", grant.target},
       {"exec", grant.exec},
       {"hide", patterns(grant.hide)},
       {"max_size", policy::is_copy(grant.access) ? json::Value(grant.max_size) : json::Value()},
       {"ttl", policy::seconds_json(grant.ttl)}});
  if (!grant.protect.empty()) {
    form.set("protect", patterns(grant.protect));
  }
  if (grant.skip_ignored) {
    form.set("skip_ignored", true);
  }
  if (grant.on_disk) {
    form.set("backing", "disk");
  }
  if (grant.enrolment) {
    form.set("under", grant.enrolment->under);
  }
  return form;
}

json::Value grants_json(const std::vector<Grant>& grants, Form purpose) {
  json::Value all = json::object();
  for (const Grant& grant : grants) {
    all.add(grant.alias, grant_json(grant, purpose));
  }
  return all;
}

json::Value egress_json(const std::map<std::string, std::vector<policy::EgressRule>>& egress) {
  json::Value all = json::object();
  for (const auto& [name, rules] : egress) {
    std::vector<std::string> texts;
    for (const policy::EgressRule& rule : rules) {
      texts.push_back(rule.text());
    }
    policy::sort_unique(texts);
    all.add(name, json::array(texts));
  }
  return all;
}

json::Value secrets_json(const std::map<std::string, policy::Secret>& secrets) {
  json::Value all = json::object();
  for (const auto& [name, secret] : secrets) {
    all.add(name,
            json::object({{"env", secret.variable.empty() ? json::Value() : secret.variable}}));
  }
  return all;
}

// The keys that both forms have.
void add_common_keys(const Plan& plan, Form purpose, json::Value& form) {
  form.set("limits", plan.limits.to_json());
  form.set("grants", grants_json(plan.grants, purpose));
  form.set("egress", egress_json(plan.egress));
  form.set("secrets", secrets_json(plan.secrets));
  form.set("rootfs", plan.rootfs_mode == policy::RootfsMode::kScratch ? "scratch" : "readonly");
  form.set("executables", digest_list(plan.executables));
  form.set("images", images_json(plan.images));
  form.set("allow", allow_json(plan.allow));
  form.set("optional_controls", json::array(plan.optional_controls));
}

json::Value with_sorted_keys(const json::Value& value) {
  if (value.kind() != json::Kind::kObject) {
    return value;  // no list of the plan holds an object
  }
  std::vector<std::string> keys = value.keys();
  policy::sort_unique(keys);
  json::Value sorted = json::object();
  for (const std::string& key : keys) {
    sorted.add(key, with_sorted_keys(value[key]));
  }
  return sorted;
}

}  // namespace

json::Value Plan::to_json() const {
  json::Value form =
      json::object({{"template", template_name},
                    {"label", label},
                    {"digest", digest.text()},
                    {"expires", expires ? sys::format_time(*expires) : json::Value()},
                    {"stdin", stdin_strategy.name()}});
  add_common_keys(*this, Form::kReceipt, form);
  return form;
}

std::string Plan::canonical_form() const {
  std::vector<std::string> env_rules = env;
  policy::sort_unique(env_rules);
  const bool has_lines = stdin_strategy.kind == policy::Stdin::Kind::kLines;
  json::Value form = json::object(
      {{"version", kCanonicalVersion},
       {"template", template_name},
       {"env", json::array(env_rules)},
       {"stdin", has_lines ? json::array(stdin_strategy.lines) : stdin_strategy.name()}});
  add_common_keys(*this, Form::kCanonical, form);
  return json::dump(with_sorted_keys(form));
}

}  // namespace runwax::plan
