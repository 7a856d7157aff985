#pragma once

#include <memory>

#include "server/http.h"
#include "suri/model.h"

namespace suri::server {

/// What a route has to work with.
struct Call {
  const HttpRequest& request;
  Model& model;
  /// The settings of a request that names none.
  const Request& defaults;
  Wake wake;
};

using Route = std::unique_ptr<Responder> (*)(const Call& call);

}  // namespace suri::server
