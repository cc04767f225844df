#include "tests/mounted/fixture.h"

#include <grp.h>

#include <csignal>

namespace mounted {
namespace {

constexpr std::chrono::seconds kTestLimit{240};

std::optional<Mount> shared_ours;
std::optional<Mount> shared_other;
std::optional<Mount> shared_twin;

std::string setting(const char* name) {
    const char* value = std::getenv(name);
    if (!value) throw std::runtime_error(std::string(name) + " is not set: use tests/mounted/run");
    return value;
}

MountOptions our_client(const std::string& path, const std::string& options) {
    return {.source = server().address + ":" + path,
            .options = server().options + (options.empty() ? "" : ",") + options};
}

MountOptions other_client(const std::string& path, const std::string& options) {
    MountOptions client = our_client(path, options);
    if (server().knfsd) {
        client.kernel_client = true;
        client.options = "vers=4.1,proto=tcp,nosharecache," + options;
    }
    return client;
}

// A daemon that has died fails the test that was running, and is replaced for the next.
void retire_if_dead(std::optional<Mount>& mount) {
    if (!mount || !mount->daemon() || mount->daemon()->running()) return;
    ADD_FAILURE() << "rdma-fuse exited with " << mount->daemon()->wait() << ":\n"
                  << mount->daemon()->output();
    mount.reset();
}

class SharedMounts : public testing::Environment {
    void TearDown() override {
        for (auto* mount : {&shared_ours, &shared_other, &shared_twin}) {
            if (!*mount) continue;
            EXPECT_NO_THROW((*mount)->unmount());
            mount->reset();
        }
    }
};

}  // namespace

int try_open(const Path& path, int flags) {
    const int fd = open(path.c_str(), flags | O_CLOEXEC, 0644);
    return fd < 0 ? fd : close(fd);
}

int try_stat(const Path& path) {
    struct stat status{};
    return lstat(path.c_str(), &status);
}

void await_clock_tick(const Path& path) {
    struct stat status{};
    if (lstat(path.c_str(), &status) < 0) return;
    for (timespec now{}; clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0; usleep(200)) {
        const timespec& changed = status.st_ctim;
        if (std::tie(now.tv_sec, now.tv_nsec) > std::tie(changed.tv_sec, changed.tv_nsec)) return;
    }
}

void become(const User& user) {
    checked(setgroups(user.groups.size(), user.groups.data()), "setgroups");
    checked(setgid(user.id), "setgid");
    checked(setuid(user.id), "setuid");
}

std::function<int()> checking(const std::function<void()>& body) {
    return [body] {
        const auto& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
        const int failures = result.total_part_count();
        body();
        return result.total_part_count() == failures ? 0 : 1;
    };
}

void as_user(const User& user, const std::function<void()>& body) {
    Process child(checking([&] {
        become(user);
        body();
    }));
    EXPECT_EQ(child.wait(), 0) << "as user " << user.id << ":\n" << child.output();
}

const Server& server() {
    static const Server described{.knfsd = setting("SERVER_KIND") == "knfsd",
                                  .address = setting("SERVER"),
                                  .options = setting("SERVER_OPTIONS"),
                                  .disk = setting("SERVER_DISK")};
    return described;
}

Watchdog::Watchdog()
    : thread_([this, stopped = stopped_.get_future()] {
          if (stopped.wait_for(kTestLimit) == std::future_status::ready) return;
          const std::scoped_lock lock(mutex_);
          fired_ = true;
          for (const Process* daemon : daemons_) daemon->signal(SIGKILL);
      }) {}

Mount& Watchdog::watch(Mount& mount) {
    const std::scoped_lock lock(mutex_);
    if (mount.daemon()) daemons_.push_back(mount.daemon());
    return mount;
}

bool Watchdog::stop() {
    stopped_.set_value();
    thread_.join();
    if (fired_) {
        for (Process* daemon : daemons_) daemon->wait();
    }
    return fired_;
}

void Mounted::SetUp() {
    static int number = 0;
    name_ = "test" + std::to_string(++number);
    path_ = folder_in("export");
    if (!shared_ours) shared_ours.emplace(our_client("/export", ""));
    if (!shared_other) shared_other.emplace(other_client("/export", "rw"));
    watchdog_.watch(*shared_ours);
    watchdog_.watch(*shared_other);
    disk = server().disk / "export" / name_;
    ours = *shared_ours / name_;
    other = *shared_other / name_;
}

void Mounted::TearDown() {
    for (Mount& mount : mounts_) EXPECT_NO_THROW(mount.unmount());
    EXPECT_FALSE(watchdog_.stop()) << "the test hung, and its daemons were killed";
    retire_if_dead(shared_ours);
    retire_if_dead(shared_other);
    retire_if_dead(shared_twin);
}

Path Mounted::twin() {
    if (!server().knfsd) return other;
    if (!shared_twin) shared_twin.emplace(our_client("/export", ""));
    return watchdog_.watch(*shared_twin) / name_;
}

Mount& Mounted::mount(const std::string& options) {
    return mount_path(path_, options);
}

Mount& Mounted::mount_other(const std::string& options) {
    return watchdog_.watch(mounts_.emplace_back(other_client(path_, options)));
}

Mount& Mounted::mount_path(const std::string& path, const std::string& options, std::optional<uid_t> user) {
    MountOptions client = our_client(path, options);
    client.user = user;
    return watchdog_.watch(mounts_.emplace_back(client));
}

std::string Mounted::folder_in(const std::string& export_name) {
    const Path folder = server().disk / export_name / name_;
    make_directory(folder);
    checked(chmod(folder.c_str(), 0777), "chmod");
    return "/" + export_name + "/" + name_;
}

Stats cost_of(const Mount& mount, const std::function<void()>& work) {
    const Stats before = mount.stats();
    work();
    return mount.stats() - before;
}

uint64_t round_trips(const Stats& cost) {
    uint64_t total = 0;
    for (const auto& [name, count] : cost.calls) {
        if (name != "CLOSE" && name != "SEQUENCE") total += count;
    }
    return total;
}

}  // namespace mounted

int main(int argc, char** argv) {
    testing::InitGoogleTest(&argc, argv);
    testing::AddGlobalTestEnvironment(new mounted::SharedMounts);
    umask(022);
    return RUN_ALL_TESTS();
}
