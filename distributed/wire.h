#pragma once

// The encoding of control messages. Both ends are the same build on the same kind of machine, so
// plain data travels as its bytes. A struct with more in it gives a function, found by
// argument-dependent lookup: template <class Wire> void transfer(Wire&, Struct&).

#include <cstring>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "core/error.h"

namespace outrider {

// Walks a value. Direction is WireWriter or WireReader, and says what becomes of the bytes.
template <class Direction>
class Wire {
 public:
  template <class... Fields>
  void operator()(Fields&... fields) {
    (walk(fields), ...);
  }

 private:
  Direction& direction() { return static_cast<Direction&>(*this); }

  template <class T>
  void walk(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      direction().bytes(&value, sizeof value);
    } else {
      transfer(*this, value);
    }
  }

  template <class Container>
  void walk_elements(Container& elements) {
    using Element = typename Container::value_type;
    constexpr bool kPlain = std::is_trivially_copyable_v<Element>;
    auto count = static_cast<uint32_t>(elements.size());
    walk(count);
    direction().expect(count * (kPlain ? sizeof(Element) : sizeof count));
    elements.resize(count);
    if constexpr (kPlain) {
      if (count > 0) direction().bytes(elements.data(), count * sizeof(Element));
    } else {
      for (Element& element : elements) walk(element);
    }
  }

  void walk(std::string& text) { walk_elements(text); }

  template <class T>
  void walk(std::vector<T>& elements) {
    walk_elements(elements);
  }

  template <class... Kinds>
  void walk(std::variant<Kinds...>& value) {
    auto index = static_cast<uint32_t>(value.index());
    walk(index);
    ensure(index < sizeof...(Kinds), "a control message of an unknown kind");
    if (index != value.index()) {
      uint32_t candidate = 0;
      ((candidate++ == index ? void(value.template emplace<Kinds>()) : void()), ...);
    }
    std::visit([this](auto& alternative) { this->walk(alternative); }, value);
  }
};

class WireWriter : public Wire<WireWriter> {
 public:
  void expect(size_t /*size*/) const {}
  void bytes(const void* data, size_t size) {
    written_.append(static_cast<const char*>(data), size);
  }
  std::string take() { return std::move(written_); }

 private:
  std::string written_;
};

class WireReader : public Wire<WireReader> {
 public:
  explicit WireReader(std::string_view message) : unread_(message) {}

  void expect(size_t size) const { ensure(size <= unread_.size(), "a truncated control message"); }
  void bytes(void* data, size_t size) {
    expect(size);
    std::memcpy(data, unread_.data(), size);
    unread_.remove_prefix(size);
  }
  bool finished() const { return unread_.empty(); }

 private:
  std::string_view unread_;
};

template <class Message>
std::string encode(Message message) {
  WireWriter writer;
  writer(message);
  return writer.take();
}

template <class Message>
Message decode(std::string_view bytes) {
  Message message;
  WireReader reader(bytes);
  reader(message);
  ensure(reader.finished(), "a control message with bytes left over");
  return message;
}

// The message as the kind that the conversation calls for.
template <class Kind, class Message>
Kind expect(Message message) {
  ensure(std::holds_alternative<Kind>(message), "a control message came out of turn");
  return std::get<Kind>(std::move(message));
}

}  // namespace outrider
