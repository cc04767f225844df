#pragma once

#include "nfs/references.h"
#include "nfs/state/session.h"

namespace nfs {

[[nodiscard]] bool in_doubt(const auto& result) {
    return !result && result.error().code == kInDoubt;
}

// One step of a change. It returns a coroutine's task, and is no coroutine itself.
template <class T = void>
using Step = std::function<Outcome<T>()>;

// Makes a change that must not be made twice. If the server loses the session while it is on the wire, `look`
// finds out what became of it: it gives the change's outcome, or fails with kInDoubt to have it sent again.
template <class T>
Outcome<T> exactly_once(const Step<T>& send, const Step<T>& look) {
    while (true) {
        base::Result<T> outcome = co_await send();
        if (in_doubt(outcome)) outcome = co_await look();
        if (!in_doubt(outcome)) co_return outcome;
    }
}

}  // namespace nfs
