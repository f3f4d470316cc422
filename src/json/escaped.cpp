#include "runwax/json/escaped.hpp"

#include "runwax/sys/text.hpp"

namespace runwax::json {

Value escaped(const std::vector<std::string>& texts) {
  Value list = array();
  for (const std::string& text : texts) {
    list.push(sys::escape(text));
  }
  return list;
}

std::vector<std::string> unescaped(const Node& list) {
  std::vector<std::string> texts = list.strings();
  for (std::string& text : texts) {
    text = sys::unescape(text);
  }
  return texts;
}

}  // namespace runwax::json
