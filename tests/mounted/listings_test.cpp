// Listings whose cookies the server withdraws.

#include <dirent.h>

#include <algorithm>

#include "tests/mounted/fixture.h"

namespace mounted {
namespace {

// The export /verified refuses a cookie once its directory has changed.
class GaneshaListings : public Mounted {
protected:
    void SetUp() override {
        Mounted::SetUp();
        const std::string path = folder_in("verified");
        on_disk = server().disk / path.substr(1);
        for (int number = 1000; number < 3000; ++number) {
            names.push_back(std::to_string(number) + std::string(200, 'x'));
            write_file(on_disk / names.back(), "");
        }
        await_clock_tick(on_disk);
        fresh = &mount_path(path);
    }

    // Reads the directory, and at every hundredth entry removes that and drops what the kernel has cached.
    void expect_each_name_once() {
        Names seen;
        Stats cost = cost_of(*fresh, [&] {
            const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(fresh->path().c_str()), closedir);
            ASSERT_TRUE(directory);
            while (const dirent* entry = readdir(directory.get())) {
                if (entry->d_name[0] == '.') continue;
                seen.emplace_back(entry->d_name);
                if (seen.size() % 100 != 0) continue;
                EXPECT_OK(unlinkat(dirfd(directory.get()), entry->d_name, 0));
                EXPECT_EQ(posix_fadvise(dirfd(directory.get()), 0, 0, POSIX_FADV_DONTNEED), 0);
            }
        });
        std::sort(seen.begin(), seen.end());
        EXPECT_TRUE(seen == names) << seen.size() << " entries";
        EXPECT_LE(cost.calls["READDIR"], 16U);
        EXPECT_TRUE(list(fresh->path()) == list(on_disk));
    }

    Path on_disk;
    Names names;
    const Mount* fresh = nullptr;
};

TEST_F(GaneshaListings, GoOnWhileTheDirectoryChanges) {
    expect_each_name_once();
}

TEST_F(GaneshaListings, GoOnFromWhereTheKernelsCopyWasDropped) {
    ASSERT_TRUE(list(fresh->path()) == names);
    expect_each_name_once();
}

}  // namespace
}  // namespace mounted
