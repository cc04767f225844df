// Three users on each of two mounts work at random in one folder, all at once.
//
// A seed feeds the members' choices, but timing decides how they meet, so a failure may take several runs to
// come again. --gtest_random_seed=N picks the first seed and each run takes the next, so --gtest_repeat=N
// makes a long test.

#include "tests/mounted/crowd/chore.h"

namespace mounted::crowd {
namespace {

class Crowd : public Mounted {
protected:
    void work(const std::array<Path, kMounts>& folders, RaceLength length) {
        static unsigned runs = 0;
        const unsigned seed = GTEST_FLAG_GET(random_seed) + runs++;
        SCOPED_TRACE("seed " + std::to_string(seed));
        Chores chores;
        add_data_chores(chores, disk);
        add_name_chores(chores, disk);
        const Names names = list(disk);

        std::vector<Racer> racers;
        for (size_t number = 0; number < kMembers; ++number) {
            Member member{number, folders[number % kMounts], std::mt19937_64(seed * kMembers + number)};
            // Everyone has the same favourite for a while, so that they meet in it.
            const auto step = [&chores, member, seed](size_t) mutable {
                const size_t favourite =
                    seed + std::chrono::steady_clock::now().time_since_epoch() / kFashion;
                const size_t chosen = member.one_in(2) ? favourite : member.random();
                const auto& [name, chore] = *std::next(chores.begin(), chosen % chores.size());
                SCOPED_TRACE(name);
                chore->step(member);
            };
            racers.push_back({"member " + std::to_string(number), step, {member.user()}});
        }
        race(length, racers);
        if (HasFailure()) return;

        EXPECT_TRUE(eventually([&] { return list(disk) == names; })) << testing::PrintToString(list(disk));
        for (const auto& [name, chore] : chores) {
            SCOPED_TRACE(name);
            chore->check_disk();
        }
        for (const Path& folder : folders) {
            EXPECT_EQ(list(folder), names);
            for (const auto& name : names)
                EXPECT_BYTES(read_file(folder / name), read_file(disk / name)) << name;
        }
        for (const auto& name : names) remove(folders[0] / name);  // a long test would fill the disk
    }

private:
    static constexpr std::chrono::milliseconds kFashion{250};
};

TEST_F(Crowd, KeepsEveryPromise) {
    work({ours, twin()}, {std::chrono::seconds(server().knfsd ? 9 : 5), 50});
}

}  // namespace
}  // namespace mounted::crowd
