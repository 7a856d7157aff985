#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/task.h"

namespace suri {

/// The order in which tasks start. Clients take turns, a client being a cache namespace. Within one
/// client, requests go in order of arrival, but the tasks of a large one alternate with later ones.
class WaitingLine {
 public:
  using Filter = std::function<bool(const Task&)>;

  bool empty() const { return clients_.empty(); }
  int size() const;
  /// The line must not be empty, for these two.
  const Task& front() const { return *clients_.front().by_turn.begin()->second; }
  std::unique_ptr<Task> take_front();

  /// Takes the tasks of one request, and gives them its number.
  void add(std::vector<std::unique_ptr<Task>> tasks);
  void put_first(std::unique_ptr<Task> task);
  /// Removes up to `most` of the tasks that are `wanted`, each client's in their order.
  std::vector<std::unique_ptr<Task>> take(const Filter& wanted, size_t most = SIZE_MAX);

 private:
  struct Client {
    std::string name;
    /// A request's tasks take consecutive turns from the current one.
    std::multimap<uint64_t, std::unique_ptr<Task>> by_turn;
    uint64_t turn = 0;
  };

  /// A client that has no task waiting joins at the back.
  std::list<Client>::iterator client_of(const Task& task);

  std::list<Client> clients_;  // none is empty
  uint64_t requests_ = 0;
};

}  // namespace suri
