#pragma once

#include "nfs/cache/names.h"
#include "nfs/io/blocks.h"
#include "nfs/ops/open_files.h"
#include "nfs/ops/turns.h"

namespace nfs {

// Another client has removed a file between two steps of finding and opening it, so they are taken again.
constexpr int kOvertaken = EIDRM;

// Calls `attempt(round)` until it is not overtaken.
template <class Attempt>
Outcome<Entry> until_not_overtaken(const Attempt& attempt) {
    for (int round = 0; round < 64; ++round) {
        base::Result<Entry> entry = co_await attempt(round);
        if (entry || entry.error().code != kOvertaken) co_return entry;
    }
    co_return base::fail(ESTALE);
}

// Opens files that exist, with close-to-open consistency.
class Opener {
public:
    struct Uses {
        const Config& config;
        const Export& mounted;
        Monitor& monitor;
        Client& client;
        Nodes& nodes;
        Names& names;
        Calls& calls;
        Blocks& blocks;
        const Writer& writer;
        OpenFiles& files;
        Turns& turns;
    };
    // An OPEN in a COMPOUND, and the operations that follow it.
    struct Attempt {
        OpenMode mode;
        Client::Opening opening;
        Asked<Attributes> attributes;
        Asked<uint32_t> allowed;
        Asked<ReadResult> read;
    };

    explicit Opener(Uses uses) : use_(uses) {}

    Outcome<Entry> open(Node& directory, std::string_view name, const Caller& caller, OpenMode mode);
    Outcome<FileRef> open(const NodeRef& node, const Caller& caller, OpenMode mode);

    // Adds an OPEN of the current file, or of a name in the current directory. Up to `data` bytes come with
    // it.
    Attempt add_open(Compound& compound, const Caller& caller, OpenMode mode, std::string_view name,
                     uint32_t data) const;
    // Takes in what followed an OPEN that has succeeded. True if it brought a delegation that is being kept.
    bool absorb(Node& node, const Attempt& attempt, Response& response, const Caller& caller);
    // Then makes an open file of it, if the caller may have one.
    Outcome<FileRef> finish(const NodeRef& node, const Attempt& attempt, Response& response,
                            const Caller& caller);

    // Fetches a file's data, and a delegation if the server will, and leaves it closed. True if it got one.
    base::Task<bool> fetch_ahead(NodeRef node, Caller caller);

    [[nodiscard]] static uint32_t share_access(OpenMode mode) {
        return (mode.read ? share::kRead : 0) | (mode.write ? share::kWrite : 0);
    }

private:
    Outcome<FileRef> open_unasked(const NodeRef& node, const Caller& caller, OpenMode mode);
    Outcome<Entry> open_known_name(Node& directory, std::string_view name, const Caller& caller,
                                   OpenMode mode);
    Outcome<Entry> send_open(Node& directory, std::string_view name, const Caller& caller, OpenMode mode,
                             uint32_t data);
    Entry absorb_named(Node& directory, std::string_view name, const Attempt& attempt, Response& response,
                       const Caller& caller);
    [[nodiscard]] bool vouched_for(const Node& directory, std::string_view name, const NodeRef& node) const;
    [[nodiscard]] uint32_t data_for(const Node& node, OpenMode mode, uint32_t largest) const;

    Uses use_;
};

}  // namespace nfs
