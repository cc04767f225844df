// The input is the arguments of a CB_COMPOUND.

#include "nfs/proto/callback.h"
#include "tests/fuzz/message.h"

namespace {

using namespace nfs;

class Target final : public CallbackTarget {
    Status check_session(const SessionId& session) override {
        return session[0] == 0xff ? Status::badsession : Status::ok;
    }
    void recall(const Stateid& /*delegation*/, const FileHandle& file) override { notify_lock(file); }
    void recall_any(uint32_t /*keep*/) override {}
    void notify_lock(const FileHandle& file) override { fuzz::require(file.size() <= kMaxFileHandle); }
    std::optional<Version> delegated_version(const FileHandle& file) override {
        return file.empty() ? std::nullopt : std::optional(Version{1, 2});
    }
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    xprt::Decoder arguments({data, size});
    xprt::Encoder results;
    Target target;
    // The smallest inline threshold must hold any answer.
    if (serve_callback(arguments, results, target)) fuzz::require(results.size() <= 1024 - 52);
    return 0;
}
