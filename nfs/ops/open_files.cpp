#include "nfs/ops/open_files.h"

namespace nfs {

void Closer::operator()(OpenFile* file) const {
    file->table.close_in_background(std::unique_ptr<OpenFile>(file));
}

OpenFiles::OpenFiles(Uses uses, Closing closing) : use_(uses), closing_(std::move(closing)) {
    use_.chores.add([this](base::Time now) { return sweep(now); });
}

FileRef OpenFiles::add(NodeRef node, std::shared_ptr<Open> open, const Caller& caller) {
    FileRef file(new OpenFile(*this));
    file->node = std::move(node);
    file->opener = Calls::fit_groups(caller, *file->node);
    file->open = std::move(open);
    Counts& counts = counts_[file->node.get()];
    ++counts.files;
    if ((file->open->share_access & share::kWrite) != 0) {
        ++counts.writers;
        use_.writer.admit(*file);
        use_.client.give_back(file->node->delegation());
    }
    use_.nodes.resolve_doubt(*file->node);
    watch(file->watched, *file->node, file->opener);
    return file;
}

base::Task<> OpenFiles::close(std::unique_ptr<OpenFile> file) {
    Node& node = *file->node;
    file->watched.unlink();
    Counts& counts = counts_[&node];
    if (file->writable()) --counts.writers;
    if (--counts.files == 0) counts_.erase(&node);
    use_.client.expect_close(*file->open);
    co_await closing_(*file);
    if (!file->writable() || has_writer(node)) co_return;
    use_.nodes.resolve_doubt(node);
    // To later writers, what has been written so far is like data that was fetched.
    if (node.stat().size > 0) Nodes::note_read(node, base::now());
}

base::Task<> OpenFiles::await_closes(const Node& node, const Caller& caller) const {
    if (is_closing(node)) co_await use_.client.await_closes(node.handle(), caller);
}

bool OpenFiles::has_writer(const Node& node) const {
    const auto found = counts_.find(&node);
    return found != counts_.end() && found->second.writers > 0;
}

void OpenFiles::watch(Watched& watched, Node& node, const Caller& opener) {
    watched.node = &node;
    watched.opener = &opener;
    watched_.push_back(watched);
    use_.chores.schedule_sweep();
}

bool OpenFiles::sweep(base::Time now) {
    constexpr size_t kMaxAtOnce = 256;
    AutoList<Watched> checked;  // these go to the back, so that each has its turn
    for (auto next = watched_.begin(); next != watched_.end() && checking_.size() < kMaxAtOnce;) {
        Watched& watched = *next++;
        Node& node = *watched.node;
        const bool due = node.lifetime().count() > 0 && now - node.fetched() >= node.lifetime();
        if (!due || checking_.contains(&node) || node.being_changed() || use_.nodes.delegated(node, now))
            continue;
        watched.unlink();
        checked.push_back(watched);
        use_.chores.spawn(check(node.shared_from_this(), *watched.opener));
    }
    watched_.splice(watched_.end(), checked);
    return !watched_.empty();
}

base::Task<> OpenFiles::check(NodeRef node, Caller caller) {
    checking_.insert(node.get());
    const base::Result<> refreshed = co_await use_.calls.refresh(*node, caller);
    checking_.erase(node.get());
    if (!refreshed && refreshed.error().code == ESTALE) use_.nodes.give_up(*node);
}

}  // namespace nfs
