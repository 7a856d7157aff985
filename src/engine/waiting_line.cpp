#include "engine/waiting_line.h"

#include <algorithm>
#include <utility>

namespace suri {

int WaitingLine::size() const {
  size_t count = 0;
  for (const Client& client : clients_) count += client.by_turn.size();
  return static_cast<int>(count);
}

std::list<WaitingLine::Client>::iterator WaitingLine::client_of(const Task& task) {
  const auto found = std::find_if(clients_.begin(), clients_.end(), [&](const Client& client) {
    return client.name == task.cache_namespace;
  });
  return found != clients_.end() ? found : clients_.insert(found, {task.cache_namespace});
}

std::unique_ptr<Task> WaitingLine::take_front() {
  Client& client = clients_.front();
  auto first = client.by_turn.extract(client.by_turn.begin());
  client.turn = first.key();
  if (client.by_turn.empty()) {
    clients_.pop_front();
  } else {
    clients_.splice(clients_.end(), clients_, clients_.begin());
  }
  return std::move(first.mapped());
}

void WaitingLine::add(std::vector<std::unique_ptr<Task>> tasks) {
  if (tasks.empty()) return;
  Client& client = *client_of(*tasks.front());
  uint64_t turn = client.turn;
  ++requests_;
  for (std::unique_ptr<Task>& task : tasks) {
    task->request = requests_;
    client.by_turn.emplace(++turn, std::move(task));
  }
}

void WaitingLine::put_first(std::unique_ptr<Task> task) {
  const auto client = client_of(*task);
  client->by_turn.emplace_hint(client->by_turn.begin(), client->turn, std::move(task));
  clients_.splice(clients_.begin(), clients_, client);
}

std::vector<std::unique_ptr<Task>> WaitingLine::take(const Filter& wanted, size_t most) {
  std::vector<std::unique_ptr<Task>> taken;
  for (Client& client : clients_) {
    for (auto next = client.by_turn.begin(); next != client.by_turn.end() && taken.size() < most;) {
      const auto place = next++;
      if (wanted(*place->second))
        taken.push_back(std::move(client.by_turn.extract(place).mapped()));
    }
  }
  clients_.remove_if([](const Client& client) { return client.by_turn.empty(); });
  return taken;
}

}  // namespace suri
