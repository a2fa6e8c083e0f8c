// One request on one device, from its checks to its response.

#ifndef POOLSERVE_ENGINE_REQUEST_TASK_H_
#define POOLSERVE_ENGINE_REQUEST_TASK_H_

#include <memory>
#include <span>

#include "engine/planner.h"
#include "engine/request.h"
#include "engine/scheduler.h"

namespace poolserve {

class RequestTask : public Task {
 public:
  RequestTask(const Request& request, BufferPool& pool, int threads)
      : request_(request), pool_(pool), threads_(threads) {}

  // Checks the request's data against the plan. Call it before a scheduler sees the task.
  absl::Status Bind(std::shared_ptr<const PreparedPlan> prepared);

  std::unique_ptr<Execution> Start(std::span<Task* const> batch) override;
  void Fail(absl::Status status) override { job_.Fail(std::move(status)); }
  bool failed() const override { return job_.failed(); }
  void Finish(const Report& report) override;

  absl::StatusOr<Response> TakeResponse();

 private:
  absl::Status LoadSegmentTables();
  absl::Status PlaceOutputs();

  const Request& request_;
  BufferPool& pool_;
  const int threads_;
  std::shared_ptr<const PreparedPlan> prepared_;
  Job job_;
  Response response_;
};

}  // namespace poolserve

#endif  // POOLSERVE_ENGINE_REQUEST_TASK_H_
