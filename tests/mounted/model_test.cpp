// Two clients take turns at random operations. Each is repeated on a local folder, the reference,
// and must have the same result. --gtest_random_seed=N picks another sequence.

#include <sys/mman.h>

#include <numeric>
#include <random>

#include "tests/mounted/fixture.h"

namespace mounted {
namespace {

// One operation, with its arguments chosen, to be applied below any root. It returns what it saw.
struct Operation {
    std::string description;
    Path subject;
    std::function<std::string(const Path& root)> apply;
};

std::string result_of(const Operation& operation, const Path& root) {
    try {
        return operation.apply(root);
    } catch (const std::system_error& error) {
        return strerrorname_np(error.code().value());
    }
}

std::string digest(std::string_view data) {
    return std::to_string(data.size()) + " bytes, hash " +
           std::to_string(std::hash<std::string_view>{}(data));
}

class Generator {
public:
    Generator(Path reference, unsigned seed) : reference_(std::move(reference)), random_(seed) {}

    size_t below(size_t limit) { return random_() % limit; }

    // A path below `top`, which may exist or not.
    Path path_below(Path top) {
        for (int depth = 0;; ++depth) {
            top /= std::string(1, static_cast<char>('a' + below(5)));
            if (depth == 2 || !is_directory(symlink_status(reference_ / top)) || below(4) == 0) return top;
        }
    }

    // Opens a file, works on it and closes it, since only that sequence is promised to be coherent.
    Operation session(const Path& path) {
        static constexpr int kFlags[] = {
            O_RDONLY,          O_RDONLY | O_DIRECT,        O_RDWR,
            O_RDWR | O_CREAT,  O_RDWR | O_CREAT,           O_RDWR | O_CREAT | O_EXCL,
            O_RDWR | O_APPEND, O_RDWR | O_CREAT | O_TRUNC, O_RDWR | O_SYNC};
        int flags = kFlags[below(std::size(kFlags))];
        if (is_directory(reference_ / path)) flags &= ~O_DIRECT;
        std::string description = "open " + path.string() + " with " + std::to_string(flags);
        std::vector<Step> steps;
        for (size_t count = 1 + below(4); count > 0; --count) {
            const size_t kinds = (flags & O_ACCMODE) == O_RDONLY ? 1 : kStepNames.size();
            const Step step{static_cast<Action>(below(kinds)), size(), 1 + size(), random_()};
            description += std::string(", ") + kStepNames[step.action] + " " + std::to_string(step.offset) +
                           "+" + std::to_string(step.length);
            steps.push_back(step);
        }
        const auto apply = [=, reference = reference_](const Path& root) {
            File file(root / path, (root == reference ? flags & ~O_DIRECT : flags) | O_NOFOLLOW);
            const struct stat status = file.status();
            if (S_ISDIR(status.st_mode)) return std::string("directory");
            std::string seen = "size " + std::to_string(status.st_size);
            for (const Step& step : steps) seen += "; " + perform(file, step);
            seen += "; " + digest(file.read_all());
            file.close();
            return seen;
        };
        return {description, path, apply};
    }

    Operation name_change(const Path& top) {
        const Path path = path_below(top);
        const Path second = path_below(top);
        const auto call = [&](const std::string& name, int (*function)(const char*, const char*)) {
            return Operation{name + " " + path.string() + " " + second.string(), path, [=](const Path& root) {
                                 return outcome(function((root / path).c_str(), (root / second).c_str()));
                             }};
        };
        switch (below(10)) {
            case 0: return call("mkdir", [](const char* a, const char*) { return mkdir(a, 0755); });
            case 1: return call("rmdir", [](const char* a, const char*) { return rmdir(a); });
            case 2:
            case 3: return call("unlink", [](const char* a, const char*) { return unlink(a); });
            case 4: return call("symlink", [](const char* a, const char*) { return symlink("nowhere", a); });
            case 5: return call("link", link);
            case 6:
            case 7: return call("rename", rename);
            case 8:
                return {"type of " + path.string(), path,
                        [=](const Path& root) { return std::to_string(status_of(root / path).st_mode); }};
            default:
                return {"list " + path.parent_path().string(), path, [=](const Path& root) {
                            return testing::PrintToString(list(root / path.parent_path()));
                        }};
        }
    }

private:
    enum Action { kRead, kWrite, kWriteAgain, kTruncate, kWriteMapped, kSync };
    static constexpr std::array kStepNames{"read", "write", "write", "truncate", "write mapped", "fsync"};
    struct Step {
        Action action;
        size_t offset;
        size_t length;
        uint64_t seed;
    };

    // Mostly within a few pages; now and then past the largest call.
    size_t size() { return below(below(200) == 0 ? 2 * MiB : below(8) == 0 ? 100 * KiB : 9 * KiB); }

    static std::string perform(const File& file, const Step& step) {
        switch (step.action) {
            case kRead: return digest(file.read(step.length, step.offset));
            case kTruncate: return outcome(ftruncate(file.fd(), step.offset));
            case kSync: return outcome(fsync(file.fd()));
            case kWriteMapped: return write_mapped(file, step);
            default: file.write(pattern(step.length, step.seed), step.offset); return "written";
        }
    }

    static std::string write_mapped(const File& file, const Step& step) {
        const size_t size = file.status().st_size;
        if (step.offset >= size) return "beyond the end";
        void* map = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.fd(), 0);
        if (map == MAP_FAILED) return outcome(-1);
        const std::string data = pattern(std::min(step.length, size - step.offset), step.seed);
        data.copy(static_cast<char*>(map) + step.offset, data.size());
        return outcome(munmap(map, size));
    }

    Path reference_;
    std::mt19937_64 random_;
};

class Model : public Mounted {
protected:
    void play(const std::array<Path, 2>& clients,
              const std::function<Operation(Generator&, size_t client)>& next) {
        const unsigned seed = GTEST_FLAG_GET(random_seed);
        Generator generator(reference, seed);
        std::map<std::string, int> results;
        std::list<std::string> history;
        const int count = server().knfsd ? 500 : 5000;
        for (int step = 0; step < count; ++step) {
            const size_t client = generator.below(2);
            const Operation operation = next(generator, client);
            history.push_back("\nclient " + std::to_string(client) + ": " + operation.description);
            if (history.size() > 25) history.pop_front();
            await_clock_tick(disk / operation.subject);
            await_clock_tick(disk / operation.subject.parent_path());
            const std::string expected = result_of(operation, reference);
            ASSERT_EQ(result_of(operation, clients[client]), expected)
                << "seed " << seed << ", step " << step
                << ", after:" << std::accumulate(history.begin(), history.end(), std::string());
            ++results[expected.starts_with('E') ? "failed" : "succeeded"];
        }
        EXPECT_GT(results["succeeded"], count / 3) << "the sequence does too little";
        for (const Path& view : {disk, clients[0], clients[1]})
            EXPECT_EQ(tree_difference(view / "top", reference / "top"), "");
    }

    void make_folder(const Path& name) {
        for (const Path& root : {disk, reference}) make_directory(root / name);
    }

    TempDir local;
    Path reference = local.path();
};

// With no cached names, nfs(5) lets no name be stale, so both clients may change any.
TEST_F(Model, SharedNamesWithoutALookupCache) {
    make_folder("top");
    play({mount("lookupcache=none").path(), mount_other("lookupcache=none").path()},
         [](Generator& generator, size_t) {
             return generator.below(2) ? generator.session(generator.path_below("top"))
                                       : generator.name_change("top");
         });
}

// By default a name may be stale, so each client changes names in its own tree, and both use a fixed set of
// files.
TEST_F(Model, SharedFilesWithDefaultCaches) {
    for (const char* name : {"top", "top/0", "top/1", "top/shared"}) make_folder(name);
    const auto shared_file = [](size_t number) { return Path("top/shared") / std::to_string(number); };
    for (size_t number = 0; number < 8; ++number) {
        for (const Path& root : {disk, reference}) write_file(root / shared_file(number), "");
    }
    play({ours, other}, [&](Generator& generator, size_t client) {
        const Path own = Path("top") / std::to_string(client);
        switch (generator.below(3)) {
            case 0: return generator.session(shared_file(generator.below(8)));
            case 1: return generator.session(generator.path_below(own));
            default: return generator.name_change(own);
        }
    });
}

}  // namespace
}  // namespace mounted
