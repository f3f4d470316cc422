#include "runwax/egress/screen.hpp"

#include "runwax/egress/first_line.hpp"
#include "runwax/egress/hello.hpp"
#include "runwax/egress/ledger.hpp"

namespace runwax::egress {
namespace {

constexpr std::chrono::seconds kTimeOfDoubt{1};

// An idle connection keeps no buffer.
void drop_first(std::string& bytes, size_t size) {
  if (bytes.erase(0, size).empty()) {
    bytes.shrink_to_fit();
  }
}

}  // namespace

void Screen::take(std::string_view bytes) {
  if (!objection_) {
    held_ += bytes;
    judge_held();
  }
}

void Screen::take_end() {
  if (!objection_) {
    has_ended_ = true;
    judge_held();
  }
}

// A client sends its next handshake message only after this, and all but a second hello may be
// encrypted.
void Screen::hear(std::string_view answer) {
  if (!objection_ && stage_ == Stage::kAfterHello && !may_ask_for_second_hello(answer)) {
    stage_ = Stage::kUnread;
    judge_held();
  }
}

void Screen::end_doubt() {
  doubt_ends_.reset();
  clear_held(held_.size());
}

void Screen::note_sent(size_t size) {
  drop_first(cleared_, size);
}

void Screen::clear_held(size_t size) {
  if (size > cleared_early_) {
    cleared_.append(held_, cleared_early_, size - cleared_early_);
    cleared_early_ = size;
  }
}

void Screen::judge_held() {
  doubt_ends_.reset();
  size_t judged = 0;
  try {
    for (bool has_moved = true; has_moved && judged < held_.size();) {
      const Stage before = stage_;
      const size_t size = judge(std::string_view(held_).substr(judged));
      judged += size;
      has_moved = size > 0 || stage_ != before;
    }
    // Some clients send a spare line end after a body.
    allowed_.require_readable(!has_ended_ ||
                              held_.find_first_not_of("\r\n", judged) == std::string::npos);
  } catch (const Objection& objection) {
    objection_ = objection;
    cleared_.clear();
    return;
  }
  clear_held(judged);
  drop_first(held_, judged);
  cleared_early_ -= judged;
}

size_t Screen::judge(std::string_view bytes) {
  if (stage_ == Stage::kOpening) {
    return judge_opening(bytes);
  }
  if (stage_ == Stage::kAfterHello) {
    return judge_after_hello(bytes);
  }
  if (stage_ == Stage::kUnread) {
    return bytes.size();
  }
  const size_t size = requests_->read(bytes);
  // The server may agree or not, so what follows is judged as a new connection would be.
  if (requests_->has_asked_to_upgrade()) {
    requests_.reset();
    has_upgraded_ = true;
    stage_ = Stage::kOpening;
  }
  return size;
}

size_t Screen::judge_opening(std::string_view bytes) {
  // A WebSocket frame can look like a hello of SSL 2.
  const bool is_frame = has_upgraded_ && static_cast<uint8_t>(bytes[0]) >= 0x80;
  if (is_frame || read_opening(bytes).kind == Opening::Kind::kNotTls) {
    return judge_plain_opening(bytes);
  }
  return judge_hello(bytes, Stage::kAfterHello);
}

size_t Screen::judge_plain_opening(std::string_view bytes) {
  if (bytes.starts_with(kHttp2Preface)) {
    requests_ = make_http2_reader(allowed_);
    stage_ = Stage::kRequests;
    return kHttp2Preface.size();
  }
  const FirstLine line = read_first_line(bytes);
  if (line == FirstLine::kHttp) {
    if (!kHttp2Preface.starts_with(bytes)) {
      requests_ = make_http1_reader(allowed_);
      stage_ = Stage::kRequests;
    }
  } else if (line == FirstLine::kOther || has_ended_) {
    stage_ = Stage::kUnread;
  } else if (line == FirstLine::kLikelyOther) {
    clear_held(held_.size());
  } else {
    doubt_ends_ = Clock::now() + kTimeOfDoubt;
  }
  return 0;
}

// Other records may come before a second hello: early data, and a change of cipher.
size_t Screen::judge_after_hello(std::string_view bytes) {
  const TlsRecord record = read_record(bytes);
  if (record.kind == TlsRecord::Kind::kHandshake) {
    return judge_hello(bytes, Stage::kUnread);
  }
  if (record.kind == TlsRecord::Kind::kNotTls) {
    stage_ = Stage::kUnread;
  }
  return record.size;
}

size_t Screen::judge_hello(std::string_view bytes, Stage next) {
  const Opening hello = read_opening(bytes);
  if (hello.kind == Opening::Kind::kIncomplete) {
    return 0;
  }
  allowed_.require_readable(hello.kind == Opening::Kind::kHello);
  allowed_.require_host(hello.server_name, reason::kServerName);
  stage_ = next;
  return hello.size;
}

}  // namespace runwax::egress
