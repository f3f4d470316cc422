#include "runwax/models/meter.hpp"

#include <set>

#include "accounts.hpp"
#include "recorder.hpp"
#include "reply_reader.hpp"
#include "runwax/models/decoder.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::models {
namespace {

constexpr size_t kMaxReplyBytes = size_t{64} << 20;

bool can_decode(const std::string& content_encoding) {
  const std::string name = sys::lower_case(sys::trim(content_encoding));
  return name.empty() || name == "identity" || Decoder::make(name) != nullptr;
}

}  // namespace

class MeteredCall;

// What the calls of one meter share.
struct Books {
  explicit Books(Meter::Setup setup)
      : budget(setup.budget),
        redact(setup.redact ? std::move(setup.redact) : [](std::string text) { return text; }),
        on_stop(std::move(setup.on_stop)) {
    if (setup.transcript) {
      recorder.emplace(std::move(setup.transcript), setup.room, redact);
    }
  }

  // The caller must touch nothing of its own afterwards, since `on_stop` may end every call.
  void hold_to_budget(bool has_unknown) {
    if (budget && !has_stopped && (spent > *budget || has_unknown)) {
      has_stopped = true;
      if (on_stop) {
        on_stop(spent > *budget ? Stop::kSpent : Stop::kUnknown);
      }
    }
  }

  std::optional<uint64_t> budget;
  Redact redact;
  std::function<void(Stop)> on_stop;
  bool has_stopped = false;
  uint64_t spent = 0;  // by open calls too
  Accounts settled;
  std::set<const MeteredCall*> open;

  // Apart, so that a workload's requests cannot take the room for the replies.
  Allowance for_requests{kMaxRequestBytes, 4 * kMaxRequestBytes};
  Allowance for_unparsed{kMaxReplyBytes, 2 * kMaxReplyBytes};
  Allowance for_replies{kMaxReplyBytes, 2 * kMaxReplyBytes};
  std::optional<Recorder> recorder;
};

class MeteredCall final : public Call {
 public:
  MeteredCall(Books& books, const Meter::Request& request, Endpoint endpoint)
      : books_(books),
        name_(request.name),
        endpoint_(endpoint),
        is_readable_(can_decode(request.content_encoding)),
        request_(std::make_shared<SentRequest>(
            SentRequest{request, std::chrono::system_clock::now(), Share(books.for_requests)})),
        reply_(books.for_replies) {
    books_.open.insert(this);
  }
  MeteredCall(const MeteredCall&) = delete;
  MeteredCall& operator=(const MeteredCall&) = delete;

  ~MeteredCall() override {
    try {
      record_request();
      settle();
    } catch (const std::exception&) {
      books_.open.erase(this);
      books_.hold_to_budget(true);
    }
  }

  bool take_request(std::string_view bytes) override {
    if (!is_readable_ || number_ || !request_->share.take(bytes.size())) {
      return false;
    }
    request_->body += bytes;
    has_sent_body_ |= !bytes.empty();
    return true;
  }

  void end_request() override {
    was_sent_ = true;
    record_request();
  }

  void note_unprocessed() override { is_unprocessed_ = true; }

  void begin_reply(unsigned status, std::string_view content_type) override {
    if (status >= 200 && reply_.status == 0 && !is_settled_) {
      reply_.status = status;
      reader_.emplace(endpoint_, content_type, reply_, books_.for_unparsed);
    }
  }

  void take_reply(std::string_view bytes) override {
    if (is_malformed_) {
      sys::fail("read a model's reply: it was malformed earlier");
    }
    try {
      if (reader_) {
        reader_->take(bytes);
      }
    } catch (const std::exception&) {
      is_malformed_ = true;
      reader_.reset();
      settle();
      throw;
    }
    let_request_go();
    count_spent();
    books_.hold_to_budget(false);
  }

  void end_reply() override {
    reply_.is_whole = !is_malformed_ && reader_;
    settle();
  }

  [[nodiscard]] bool needs_rest() const override {
    // A server may wait for ever for the rest of a request.
    return books_.budget && !is_settled_ && may_cost() && (was_sent_ || reply_.status != 0) &&
           !reply_.usage.is_over && endpoint_ != Endpoint::kUnknown;
  }

  [[nodiscard]] bool has_shown_use() const {
    return !reply_.usage.model.empty() || reply_.usage.tokens.total() > 0;
  }

  void add_to(Accounts& accounts, bool is_unknown) const {
    if (reply_.usage.tokens.total() > 0 || may_cost()) {
      accounts.add(name_, reply_.usage, is_unknown, books_.redact);
    }
  }

 private:
  // Beyond what has been counted.
  [[nodiscard]] bool may_cost() const {
    if (reply_.status == 0) {
      return (was_sent_ || has_sent_body_) && !is_unprocessed_;
    }
    return reply_.status / 100 == 2 && (!reply_.usage.has_failed || reply_.content.shows_work());
  }

  // A reply that failed may give zeros in place of its counts.
  [[nodiscard]] bool is_counted() const {
    const Usage& usage = reply_.usage;
    return !is_malformed_ && usage.is_final && (!usage.has_failed || usage.tokens.output > 0);
  }

  // A workload can have any number of requests cut at no cost, so those are not decoded.
  void name_model_by_request() {
    if (may_cost() && !reply_.usage.is_named && endpoint_ != Endpoint::kUnknown) {
      reply_.usage.model = request_->model(/*may_decode=*/reply_.is_whole);
    }
  }

  void let_request_go() {
    if (number_ && (is_settled_ || reply_.usage.is_named)) {
      request_.reset();
    }
  }

  void count_spent() {
    const uint64_t total = reply_.usage.tokens.total();
    books_.spent += std::min(total - std::exchange(spent_, total), UINT64_MAX - books_.spent);
  }

  void settle() {
    if (std::exchange(is_settled_, true)) {
      return;
    }
    if (reader_) {
      reader_->finish();
      reader_.reset();
    }
    count_spent();
    is_unknown_ = may_cost() && !is_counted();
    // A client may leave once it has the last event.
    reply_.is_whole |= reply_.usage.is_over && !is_malformed_;
    name_model_by_request();
    let_request_go();
    books_.open.erase(this);
    add_to(books_.settled, is_unknown_);
    record_reply();
    books_.hold_to_budget(is_unknown_);
  }

  void record_request() {
    if (!number_) {
      request_->is_whole = was_sent_;
      number_ = books_.recorder ? books_.recorder->add_request(request_) : 0;
      let_request_go();
      record_reply();
    }
  }

  // It follows its request, even if the server did not wait for that to end.
  void record_reply() {
    if (number_ && is_settled_ && books_.recorder) {
      books_.recorder->add_reply(*number_, std::move(reply_), is_unknown_);
    }
  }

  Books& books_;
  std::string name_;
  Endpoint endpoint_;
  bool is_readable_;
  std::shared_ptr<SentRequest> request_;  // until it is recorded, and cannot name the model
  std::optional<uint64_t> number_;        // once the request is recorded
  Reply reply_;
  std::optional<ReplyReader> reader_;
  uint64_t spent_ = 0;
  bool has_sent_body_ = false;  // any of it
  bool was_sent_ = false;
  bool is_unprocessed_ = false;
  bool is_malformed_ = false;
  bool is_settled_ = false;
  bool is_unknown_ = false;
};

Meter::Meter(Setup setup) : books_(std::make_unique<Books>(std::move(setup))) {}

Meter::~Meter() = default;

std::unique_ptr<Call> Meter::begin(const Request& request) {
  const Endpoint endpoint = endpoint_of(request);
  return endpoint == Endpoint::kFree ? nullptr
                                     : std::make_unique<MeteredCall>(*books_, request, endpoint);
}

bool Meter::has_stopped() const {
  return books_->has_stopped;
}

std::vector<receipt::ModelUse> Meter::use() const {
  Accounts accounts = books_->settled;
  for (const MeteredCall* call : books_->open) {
    if (call->has_shown_use()) {
      call->add_to(accounts, false);
    }
  }
  return accounts.rows();
}

Written Meter::finish(std::chrono::milliseconds patience) {
  return books_->recorder ? books_->recorder->finish(patience) : Written();
}

}  // namespace runwax::models
