// Tells TSan of the ordering inside Debian's gRPC and Abseil, which are not instrumented. Only the
// thread sanitizer's build links this. Each function here stands in front of the library's own.

#include <absl/synchronization/mutex.h>
#include <dlfcn.h>
#include <grpc/grpc.h>
#include <grpcpp/support/server_callback.h>

extern "C" void __tsan_acquire(void* address);
extern "C" void __tsan_release(void* address);

namespace {

// The library's version of the function that calls this.
template <class Signature>
[[gnu::noinline]] Signature* original() {
  Dl_info caller{};
  dladdr(__builtin_return_address(0), &caller);
  return reinterpret_cast<Signature*>(dlsym(RTLD_NEXT, caller.dli_sname));
}

// Passes on one cancellation, after which the library drops a reference to the call.
class CancelRelay final : public grpc::internal::ServerReactor {
 public:
  CancelRelay(ServerReactor* reactor, void* references)
      : reactor_(reactor), references_(references) {}

  bool InternalInlineable() override { return reactor_->InternalInlineable(); }
  void OnDone() override {}
  void OnCancel() override {
    reactor_->OnCancel();
    __tsan_release(references_);
    delete this;
  }

 private:
  ServerReactor* reactor_;
  void* references_;
};

char ended_calls;  // only its address is used

}  // namespace

// What precedes the start of an operation precedes its completion.
grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  static auto* const start = original<decltype(grpc_call_start_batch)>();
  __tsan_release(tag);
  return start(call, ops, nops, tag, reserved);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue* cq, gpr_timespec deadline,
                                      void* reserved) {
  static auto* const next = original<decltype(grpc_completion_queue_next)>();
  const grpc_event event = next(cq, deadline, reserved);
  if (event.type == GRPC_OP_COMPLETE) __tsan_acquire(event.tag);
  return event;
}

// A call is let go after its OnDone(), and a server's shutdown waits for all of its calls.
void grpc_call_unref(grpc_call* call) {
  static auto* const unref = original<decltype(grpc_call_unref)>();
  __tsan_release(&ended_calls);
  unref(call);
}

void grpc_server_destroy(grpc_server* server) {
  static auto* const destroy = original<decltype(grpc_server_destroy)>();
  destroy(server);
  __tsan_acquire(&ended_calls);
}

// The library has its own copies of the inline code that counts down to these two events.
void grpc::internal::ServerCallbackCall::CallOnCancel(ServerReactor* reactor) {
  static auto* const cancel = original<void(ServerCallbackCall*, ServerReactor*)>();
  __tsan_acquire(&on_cancel_conditions_remaining_);
  cancel(this, new CancelRelay(reactor, &callbacks_outstanding_));
}

void grpc::internal::ServerCallbackCall::ScheduleOnDone(bool inline_ondone) {
  static auto* const schedule = original<void(ServerCallbackCall*, bool)>();
  __tsan_acquire(&callbacks_outstanding_);
  schedule(this, inline_ondone);
}

void absl::Mutex::Lock() {
  static auto* const lock = original<void(Mutex*)>();
  lock(this);
  __tsan_acquire(this);
}

void absl::Mutex::Unlock() {
  static auto* const unlock = original<void(Mutex*)>();
  __tsan_release(this);
  unlock(this);
}

void absl::CondVar::Wait(Mutex* mu) {
  static auto* const wait = original<void(CondVar*, Mutex*)>();
  __tsan_release(mu);
  wait(this, mu);
  __tsan_acquire(mu);
}
