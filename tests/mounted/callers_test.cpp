// Callers whose opens and rights are not what they seem to a FUSE daemon. These need the guest's kernel,
// since a container may forbid io_uring and Landlock.

#include <linux/io_uring.h>
#include <linux/landlock.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "tests/mounted/race.h"

namespace mounted {
namespace {

// An io_uring of one entry.
class Ring {
public:
    Ring() : fd_(static_cast<int>(checked(syscall(SYS_io_uring_setup, 1, &setup_), "io_uring_setup"))) {
        queues_ = map(IORING_OFF_SQ_RING);
        entry_ = reinterpret_cast<io_uring_sqe*>(map(IORING_OFF_SQES));
    }
    Ring(const Ring&) = delete;
    ~Ring() {
        munmap(queues_, kMapped);
        munmap(entry_, kMapped);
        close(fd_);
    }

    // The kernel tries in this thread first, unless `how` is IOSQE_ASYNC, and then in a worker.
    std::string read_file(const File& folder, const char* name, uint8_t how) {
        *entry_ = {.opcode = IORING_OP_OPENAT, .flags = how, .fd = folder.fd()};
        entry_->addr = reinterpret_cast<uintptr_t>(name);
        entry_->open_flags = O_RDONLY;
        ++word(setup_.sq_off.tail);
        checked(syscall(SYS_io_uring_enter, fd_, 1, 1, IORING_ENTER_GETEVENTS, nullptr, 0), "io_uring_enter");
        const auto* completions = reinterpret_cast<io_uring_cqe*>(queues_ + setup_.cq_off.cqes);
        const int file = completions[word(setup_.cq_off.head) % setup_.cq_entries].res;
        ++word(setup_.cq_off.head);
        if (file < 0) throw std::system_error(-file, std::generic_category(), "IORING_OP_OPENAT");
        std::string data(64 * KiB, '\0');
        data.resize(checked(read(file, data.data(), data.size()), "read"));
        close(file);
        return data;
    }

private:
    static constexpr size_t kMapped = 4096;

    [[nodiscard]] char* map(off_t part) const {
        void* memory = mmap(nullptr, kMapped, PROT_READ | PROT_WRITE, MAP_SHARED, fd_, part);
        checked(memory == MAP_FAILED ? -1 : 0, "mmap");
        return static_cast<char*>(memory);
    }

    std::atomic_ref<uint32_t> word(uint32_t offset) {
        return std::atomic_ref(*reinterpret_cast<uint32_t*>(queues_ + offset));
    }

    io_uring_params setup_{};
    int fd_;
    char* queues_;
    io_uring_sqe* entry_;
};

// From now on, this thread may make no regular file anywhere.
void forbid_making_files() {
    const landlock_ruleset_attr rules{.handled_access_fs = LANDLOCK_ACCESS_FS_MAKE_REG};
    const long ruleset = checked(syscall(SYS_landlock_create_ruleset, &rules, sizeof rules, 0), "Landlock");
    checked(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
    checked(syscall(SYS_landlock_restrict_self, ruleset, 0), "landlock_restrict_self");
}

// Leaves the mode at 0640, whoever the reader is.
void admit_one_reader(const Path& path, uid_t reader) {
    const struct {
        posix_acl_xattr_header header;
        posix_acl_xattr_entry entries[5];
    } acl{{POSIX_ACL_XATTR_VERSION},
          {{ACL_USER_OBJ, ACL_READ | ACL_WRITE},
           {ACL_USER, ACL_READ, reader},
           {ACL_GROUP_OBJ, 0},
           {ACL_MASK, ACL_READ},
           {ACL_OTHER, 0}}};
    checked(setxattr(path.c_str(), "system.posix_acl_access", &acl, sizeof acl, 0), "setxattr");
}

using KnfsdCallers = Mounted;

TEST_F(KnfsdCallers, AnOpenThroughIoUringServesNoLaterOne) {
    const Path theirs = twin() / "f";
    const Path file = mount("nodelegations").path() / "f";
    size_t version = 0;
    const auto rewrite = [&](size_t size) {
        await_clock_tick(disk / "f");
        write_file(theirs, pattern(size, ++version));
        return pattern(size, version);
    };
    const File folder(file.parent_path(), O_PATH);
    Ring ring;
    size_t size = 100;
    for (const uint8_t how : {0U, IOSQE_ASYNC}) {
        for (const bool later_through_ring : {false, true}) {
            SCOPED_TRACE(testing::Message() << "flags " << +how << ", ring again " << later_through_ring);
            std::string data = rewrite(size);
            EXPECT_BYTES(read_file(file), data);
            EXPECT_EQ(status_of(file).st_size, size);
            data = rewrite(size += 100);
            EXPECT_BYTES(ring.read_file(folder, "f", how), data);
            data = rewrite(size);
            EXPECT_BYTES(later_through_ring ? ring.read_file(folder, "f", how) : read_file(file), data);
        }
    }
}

TEST_F(KnfsdCallers, LandlockForbidsOnlyTheCreation) {
    const Names names{"a", "b", "c"};
    for (const auto& name : names) write_file(disk / name, "old");
    as_user({0}, [&] {
        write_file(ours / "made", "");
        forbid_making_files();
        for (const auto& name : names) EXPECT_EQ(outcome_of([&] { write_file(ours / name, "new"); }), "0");
        EXPECT_ERRNO(try_open(ours / "forbidden", O_WRONLY | O_CREAT), EACCES);
    });
    for (const auto& name : names) EXPECT_EQ(read_file(disk / name), "new") << name;
    EXPECT_ERRNO(try_stat(disk / "forbidden"), ENOENT);
}

// The mount's own writes move the change attribute too, and the mode shows nothing.
TEST_F(KnfsdCallers, AGrantThatIsRevokedDuringWritesIsForgotten) {
    const User reader{1001};
    const Path file = mount("permissions=server,actimeo=600").path() / "f";
    const std::string block = pattern(MiB);
    write_file(disk / "f", "");
    for (int round = 0; round < 3 && !HasFailure(); ++round) {
        admit_one_reader(disk / "f", reader.id);
        File written(file, O_WRONLY | O_TRUNC);
        as_user(reader, [&] { EXPECT_OK(access(file.c_str(), R_OK)); });
        for (int i = 0; i < 8; ++i) {
            written.write(block);
            if (i == 5) admit_one_reader(disk / "f", reader.id + 1);
        }
        written.close();
        EXPECT_OK(try_open(file, O_WRONLY));
        as_user(reader, [&] {
            EXPECT_ERRNO(access(file.c_str(), R_OK), EACCES);
            EXPECT_ERRNO(try_open(file, O_RDONLY), EACCES);
        });
    }
}

}  // namespace
}  // namespace mounted
