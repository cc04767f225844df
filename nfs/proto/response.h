#pragma once

#include <variant>

#include "nfs/proto/compound.h"

namespace nfs {

// A COMPOUND's results, checked against what was asked.
class Response {
public:
    // Null unless the server has given that operation's result.
    template <class T>
    [[nodiscard]] T* operator[](Asked<T> asked) {
        const size_t place = asked.operation < places_.size() ? places_[asked.operation] : 0;
        return place == 0 ? nullptr : &std::get<T>(results_[place - 1]);
    }
    template <class T>
    [[nodiscard]] bool done(Asked<T> asked) const {
        return asked.operation < completed;
    }
    // Every set of attributes whose owners are not numbers.
    [[nodiscard]] std::vector<Attributes*> with_names();

    Status status = Status::ok;
    size_t completed = 0;  // operations that succeeded
    std::optional<SequenceResult> sequence;
    base::Time sent;     // the server executed it after this
    uint64_t epoch = 0;  // of the client id that it was executed under

private:
    friend class ResultDecoder;
    using Result =
        std::variant<uint32_t, uint64_t, std::string, Attributes, FsInfo, ChangeInfo, RenameResult,
                     OpenResult, Stateid, LockRange, ReadResult, WriteResult, Verifier, ReaddirResult,
                     XattrNames, std::vector<Status>, ExchangeIdResult, SessionResult>;

    std::vector<Result> results_;
    std::array<uint8_t, kMaxOperations> places_{};  // in `results_`, from 1, by operation
};

// A Result<Response> that is cheap to hand up through the layers.
class [[nodiscard]] Answer {
public:
    Answer(tl::unexpected<base::Error> failure = base::fail(EIO))
        : error_(std::make_unique<base::Error>(std::move(failure.value()))) {}
    explicit Answer(std::unique_ptr<Response> response) : response_(std::move(response)) {}

    explicit operator bool() const { return response_ != nullptr; }
    Response* operator->() const { return response_.get(); }
    Response& operator*() const { return *response_; }
    template <class T>
    [[nodiscard]] T* operator[](Asked<T> asked) const {
        return (*response_)[asked];
    }
    [[nodiscard]] const base::Error& error() const { return *error_; }

private:
    std::unique_ptr<Response> response_;
    std::unique_ptr<base::Error> error_;
};

// Fails with EPROTO on anything malformed.
[[nodiscard]] Answer decode_response(const Compound& compound, const xprt::Reply& reply);

}  // namespace nfs
