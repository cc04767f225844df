// Real programs on a generated source tree and a generated Python package.

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tests/bench/files.h"
#include "tests/bench/workload.h"

namespace bench {
namespace {

constexpr size_t kFilesPerDir = 16;

// Runs a script in `dir`. $BENCH_TMP is local, and the same in every step.
std::function<void(Dir)> shell(const std::string& script) {
    return [script](Dir dir) {
        setenv("DIR", dir.c_str(), 1);
        // NOLINTNEXTLINE(cert-env33-c)
        if (std::system(("set -e; cd \"$DIR\"; " + script).c_str()) != 0) {
            throw std::runtime_error("failed: " + script);
        }
    };
}

// Sizes run from 256 bytes to 32 KiB, as in C sources.
size_t source_size(size_t file) {
    return (size_t{256} << file % 7) * (100 + file % 100) / 100;
}

std::string source_dir(Dir top, size_t file) {
    return fmt::format("{}/tree/d{}/d{}", top, file / kFilesPerDir / 5, file / kFilesPerDir % 5);
}

void write_sources(Dir top, size_t files) {
    for (size_t i = 0; i < files; ++i) {
        if (i % kFilesPerDir == 0) std::filesystem::create_directories(source_dir(top, i));
        write_file(numbered(source_dir(top, i), i), i, source_size(i));
    }
}

void write_package(Dir top, size_t modules) {
    std::filesystem::create_directory(top + "/package");
    std::ofstream root(top + "/package/__init__.py");
    root << "total = 0\n";
    for (size_t i = 0; i < modules; ++i) {
        const size_t part = i / kFilesPerDir;
        const std::string dir = fmt::format("{}/package/p{}", top, part);
        if (std::filesystem::create_directory(dir)) std::ofstream(dir + "/__init__.py") << '\n';
        std::ofstream(fmt::format("{}/m{}.py", dir, i))
            << fmt::format("'''{:x>{}}'''\ndef value():\n    return {}\n", "", source_size(i), i);
        root << fmt::format("from .p{0} import m{1}\ntotal += m{1}.value()\n", part, i);
    }
}

Workload program(std::string name, std::string title, size_t files, const std::string& script) {
    return {.name = std::move(name),
            .title = std::move(title),
            .unit = "file",
            .run =
                [=](Dir dir) {
                    shell(script)(dir);
                    return static_cast<double>(files);
                },
            .group = "programs"};
}

Workload tar_extract(size_t files) {
    Workload work = program("tar-x", "`tar x`", files, "tar xf \"$BENCH_TMP/sources.tar\"");
    work.plan = [=] {
        const std::string local = std::getenv("BENCH_TMP");
        if (std::filesystem::exists(local + "/sources.tar")) return;
        write_sources(local, files);
        shell("tar cf sources.tar --remove-files tree")(local);
    };
    work.check = [=](Dir dir) {
        for (size_t i = 0; i < files; ++i) check_file(numbered(source_dir(dir, i), i), i, source_size(i));
    };
    return work;
}

// The script's output must be what it is on the server.
Workload reader(std::string name, std::string title, size_t files, const std::string& script) {
    Workload work = program(std::move(name), std::move(title), files,
                            fmt::format("test \"$({} | cksum)\" = \"$(cat expected)\"", script));
    work.dataset = work.name;
    work.prepare = [=](Dir dir) {
        write_sources(dir, files);
        shell(script + " | cksum >expected")(dir);
    };
    return work;
}

Workload git_status(size_t files) {
    // Naming the repository lets another user read it. The index is made on the server, where inode
    // numbers may differ, and is newer than every file, or git would read them all.
    const std::string git = "cd tree; export GIT_DIR=.git GIT_CONFIG_GLOBAL=/dev/null HOME=/nonexistent; ";
    Workload work = program("git-status", "`git status`", files,
                            git + "changes=$(git --no-optional-locks status -s); test -z \"$changes\"");
    work.dataset = work.name;
    work.prepare = [=](Dir dir) {
        write_sources(dir, files);
        shell(git +
              "find . -type f -exec touch -d 2020-01-01 {} +; git init -q -b main --template=;"
              "git config core.checkStat minimal; git config core.trustctime false;"
              "git -c core.compression=0 -c core.bigFileThreshold=1 add .;"
              "git -c user.name=bench -c user.email=bench@example.org commit -qm sources")(dir);
    };
    return work;
}

Workload remove_tree(size_t files) {
    Workload work = program("rm-rf", "`rm -rf`", files, "rm -rf tree");
    work.prepare = [=](Dir dir) { write_sources(dir, files); };
    work.warm = shell("du -s tree >/dev/null");
    work.check = shell("test ! -e tree");
    return work;
}

Workload python_import(size_t modules) {
    Workload work = program("python", "Python importing a package", modules,
                            fmt::format("/usr/bin/python3 -BSc 'import package; assert package.total == {}'",
                                        modules * (modules - 1) / 2));
    work.dataset = work.name;
    work.prepare = [=](Dir dir) {
        write_package(dir, modules);
        shell("/usr/bin/python3 -Sc 'import package'")(dir);
    };
    return work;
}

}  // namespace

void add_programs(Workloads& all) {
    for (Workload warm :
         {tar_extract(scaled(240)),
          reader("tar-c", "`tar c`", scaled(400), "tar c --sort=name --numeric-owner tree"),
          git_status(scaled(1200)), reader("grep", "`grep -r`", scaled(400), "grep -rc abc tree | sort"),
          remove_tree(scaled(640)), python_import(scaled(160))}) {
        Workload cold = warm;
        cold.name += "-cold";
        cold.title += ", cold";
        cold.warm = nullptr;
        warm.name += "-warm";
        warm.title += ", warm";
        if (!warm.warm) warm.warm = warm.run;
        all.insert(all.end(), {cold, warm});
    }
}

}  // namespace bench
