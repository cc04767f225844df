// The input is the arguments of a CB_COMPOUND, and then the operations that follow a valid CB_SEQUENCE.

#include "nfs/proto/callback.h"
#include "tests/fuzz/message.h"

namespace {

using namespace nfs;

class Target final : public CallbackTarget {
    Status check_session(const SessionId& session) override {
        return session[0] == 0xff ? Status::badsession : Status::ok;
    }
    void recall(const Stateid& /*delegation*/, const FileHandle& file) override { notify_lock(file, 0); }
    void recall_any(uint32_t /*keep*/) override {}
    void notify_lock(const FileHandle& file, uint64_t /*owner*/) override {
        fuzz::require(file.size() <= kMaxFileHandle);
    }
    std::optional<Version> delegated_version(const FileHandle& file) override {
        return file.empty() ? std::nullopt : std::optional(Version{1, 2});
    }
};

void serve(xprt::Bytes bytes) {
    const xprt::Buffer message = fuzz::copy_of(bytes);
    xprt::Decoder arguments(message.bytes());
    xprt::Encoder results;
    Target target;
    // The smallest inline threshold must hold any answer.
    if (serve_callback(arguments, results, target)) fuzz::require(results.size() <= 1024 - 52);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    constexpr uint32_t kCbSequence = 11;
    serve({data, size});
    xprt::Encoder framed;
    framed("", 1U, 0U, 10U, kCbSequence, SequenceArguments{}, 0U);
    framed.fixed(data, size);
    serve(framed.bytes());
    return 0;
}
