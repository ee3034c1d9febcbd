#pragma once

#include <deque>
#include <map>
#include <optional>

#include "engine/ranks/messages.h"
#include "engine/request.h"

namespace outrider {

// Keeps track of the grammars that the ranks hold. A grammar goes to them once, in pieces that fit
// between two steps, and stays for as long as anything in the server holds it.
class GrammarShipments {
 public:
  bool has_arrived(const Grammar& grammar) const;
  // Queues a grammar that has not arrived, unless it is on its way.
  void order(const std::shared_ptr<const Grammar>& grammar, RequestHandle waiter);

  // What to send to all ranks next.
  std::optional<ToRank> next_message();
  // Takes the ranks' joint answer, and returns the requests that waited for it.
  std::vector<RequestHandle> confirm(const GrammarLoaded& answer);

 private:
  std::deque<std::shared_ptr<const Grammar>> queue_;
  size_t sent_bytes_ = 0;                         // of the first in the queue
  std::shared_ptr<const Vocabulary> vocabulary_;  // the latest that was sent
  struct Order {
    std::shared_ptr<const Grammar> grammar;
    std::vector<RequestHandle> waiters;
  };
  std::map<GrammarId, Order> orders_;
  std::map<GrammarId, std::weak_ptr<const Grammar>> arrived_;
  DropGrammars unused_;
};

}  // namespace outrider
