#include "recorder.hpp"

#include <system_error>

namespace runwax::models {
namespace {

// Requests that have no body must be bounded too.
constexpr size_t kMaxWaitingJobs = 65536;
// A share covers only the bytes that were sent, and a few of those can decode to a large body.
constexpr uint64_t kMaxWaitingDecodedBytes = 4 * kMaxRequestBytes;

}  // namespace

Recorder::Recorder(sys::Fd file, uint64_t room, Redact redact)
    : file_(std::move(file), room), records_(std::move(redact)) {}

uint64_t Recorder::add_request(std::shared_ptr<SentRequest> request) {
  add({++requests_, std::move(request)});
  return requests_;
}

void Recorder::add_reply(uint64_t number, Reply reply, bool is_unknown) {
  add({number, std::move(reply), is_unknown});
}

// A job that is dropped here counts as omitted.
void Recorder::add(Job job) {
  const std::lock_guard lock(mutex_);
  if (is_finishing_ || jobs_.size() >= kMaxWaitingJobs) {
    return;
  }
  try {
    if (!worker_.joinable()) {
      worker_ = std::thread([this] { work(); });
    }
  } catch (const std::system_error&) {
    return;
  }
  job.decoded_before = decoded_;
  jobs_.push_back(std::move(job));
  changed_.notify_one();
}

void Recorder::work() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_finishing_ || !jobs_.empty(); });
    if (jobs_.empty()) {
      is_done_ = true;
      changed_.notify_all();
      return;
    }
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    write_first_line();
    try {
      if (!has_stopped_) {
        write(std::move(job));
      }
    } catch (const std::exception&) {
      has_stopped_ = true;  // later records would refer to what is missing
    }
  }
}

void Recorder::write_first_line() {
  try {
    if (!std::exchange(has_begun_, true)) {
      file_.append(Records::first_line());
    }
  } catch (const std::exception&) {
    has_stopped_ = true;
  }
}

// The encoded bytes are never stored, since they may hide a secret.
std::optional<Records::Line> Recorder::line_with_body(const Job& job, const SentRequest& request) {
  if (is_late_ || !file_.can_spare(0) || decoded_ - job.decoded_before >= kMaxWaitingDecodedBytes) {
    return std::nullopt;
  }
  const std::optional<DecodedBody> decoded = request.decode(kMaxRequestBytes);
  if (decoded) {
    decoded_ += decoded->is_lacking ? kMaxRequestBytes : decoded->text.size();
  }
  std::optional<Records::Line> line = records_.of_request(job.number, request, decoded, is_late_);
  if (!line || !file_.can_spare(line->text.size())) {
    records_.forget_last_request();
    return std::nullopt;
  }
  return line;
}

void Recorder::write(Job job) {
  if (const auto* request = std::get_if<std::shared_ptr<SentRequest>>(&job.subject)) {
    std::optional<Records::Line> whole = line_with_body(job, **request);
    Records::Line line = whole ? std::move(*whole) : records_.of_head(job.number, **request);
    file_.append(std::move(line.text));
    if (whole && request->use_count() > 1) {
      (*request)->shrink();
    }
    if (!line.is_lacking && unanswered_.size() < kMaxWaitingJobs) {
      unanswered_.insert(job.number);
    }
    return;
  }
  auto& reply = std::get<Reply>(job.subject);
  // A refusal costs the workload nothing, and may quote the request.
  if (auto& blocks = reply.content.blocks();
      reply.status / 100 != 2 && !blocks.empty() && !file_.can_spare(blocks.front().text.size())) {
    blocks.clear();
    reply.content.note_lacking();
  }
  Records::Line line = records_.of_reply(job.number, std::move(reply), job.is_unknown);
  file_.append(std::move(line.text));
  complete_ += unanswered_.erase(job.number) > 0 && !line.is_lacking ? 1 : 0;
}

Written Recorder::finish(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  is_finishing_ = true;
  changed_.notify_one();
  if (worker_.joinable()) {
    is_late_ = !changed_.wait_for(lock, patience, [&] { return is_done_; });
    lock.unlock();
    worker_.join();
  }
  write_first_line();
  return {.requests = requests_, .omitted = requests_ - complete_};
}

}  // namespace runwax::models
