#pragma once

#include <unordered_set>

#include "nfs/io/writer.h"

namespace nfs {

class OpenFiles;

// An open file or directory, whose node is checked for changes for as long as this lives.
struct Watched : AutoUnlink {
    Node* node = nullptr;
    const Caller* opener = nullptr;
};

class OpenFile : public FileAccess {
public:
    explicit OpenFile(OpenFiles& of) : table(of) {}

    OpenFiles& table;
    Watched watched;
};

// What is open on this client.
class OpenFiles {
public:
    struct Uses {
        Chores& chores;
        Client& client;
        Nodes& nodes;
        Calls& calls;
        Writer& writer;
    };
    // What has to happen to a file after it has stopped counting as open.
    using Closing = std::function<base::Task<>(OpenFile&)>;

    OpenFiles(Uses uses, Closing closing);

    FileRef add(NodeRef node, std::shared_ptr<Open> open, const Caller& caller);
    base::Task<> close(std::unique_ptr<OpenFile> file);
    void close_in_background(std::unique_ptr<OpenFile> file) { use_.chores.spawn(close(std::move(file))); }
    // If the file is closed here, waits until it is on the server too. Some refuse to remove an open file,
    // and others keep it under another name.
    base::Task<> await_closes(const Node& node, const Caller& caller) const;
    // Reads that a front end's cache answers never come here, so what is open is checked on a timer.
    void watch(Watched& watched, Node& node, const Caller& opener);

    [[nodiscard]] bool is_open(const Node& node) const { return counts_.contains(&node); }
    // Closed here, but not yet on the server.
    [[nodiscard]] bool is_closing(const Node& node) const {
        return !is_open(node) && use_.client.is_closing(node.handle());
    }
    [[nodiscard]] bool has_writer(const Node& node) const;

private:
    struct Counts {
        unsigned files = 0;
        unsigned writers = 0;
    };

    bool sweep(base::Time now);
    base::Task<> check(NodeRef node, Caller caller);

    Uses use_;
    Closing closing_;
    std::unordered_map<const Node*, Counts> counts_;
    AutoList<Watched> watched_;
    std::unordered_set<const Node*> checking_;
};

}  // namespace nfs
