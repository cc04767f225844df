#include <fcntl.h>
#include <getopt.h>
#include <sched.h>

#include <charconv>
#include <filesystem>
#include <map>

#include "base/descriptor.h"
#include "base/text.h"
#include "fuse/cli/admin.h"
#include "fuse/cli/doctor.h"
#include "fuse/daemon/daemon.h"
#include "fuse/options/site_options.h"
#include "fuse/options/values.h"

namespace fuse {

namespace {

constexpr std::string_view kMountUsage = "rdma-fuse SERVER:/PATH MOUNTPOINT [-o OPTIONS] [-f] [-s] [-v]";
constexpr std::string_view kStatusUsage = "rdma-fuse status MOUNTPOINT [--json]";
constexpr std::string_view kStatsUsage = "rdma-fuse stats MOUNTPOINT [INTERVAL] [--format=FORMAT]";
constexpr std::string_view kDoctorUsage = "rdma-fuse doctor SERVER:/PATH [-o OPTIONS]";

constexpr std::string_view kHelp = R"(Usage: {}
       {}
       {}
       {}

Mounts an NFS 4.1 or 4.2 export over RDMA, from user space. Unmount it with umount.

  -f, --foreground        stay in the foreground, and log to stderr
  -s                      pass over unknown options
  -v, --verbose           say what was mounted
  -h, --help; -V, --version
  status                  show the server, the options in force and each connection
  stats                   show throughput, latency and cache hits, again every INTERVAL seconds;
                          FORMAT is text, json, prometheus or mountstats
  doctor                  check each step that a mount needs, and say how to fix the first that fails

{})";

// Thrown when --help or --version has been answered.
struct Answered {};

// The words after a command, as getopt_long reads them.
class Arguments {
public:
    struct Syntax {
        std::string_view usage;
        std::string letters;
        std::vector<option> words;
        size_t least = 1, most = 1;  // operands
    };

    Arguments(std::span<char*> argv, Syntax syntax) {
        syntax.letters = "-:hV" + syntax.letters;
        syntax.words.insert(
            syntax.words.end(),
            {{"help", no_argument, nullptr, 'h'}, {"version", no_argument, nullptr, 'V'}, {}});
        const int argc = static_cast<int>(argv.size());
        for (int key = 0; key != -1;) {
            const int word = optind;
            key = getopt_long(argc, argv.data(), syntax.letters.c_str(), syntax.words.data(), nullptr);
            if (key == 'h' || key == 'V') answer(key);
            if (key == '?' || key == ':') {
                throw Failure(Exit::usage, "{} {}; usage: {}", base::printable(argv[word]),
                              key == ':' ? "needs a value" : "is not understood", syntax.usage);
            }
            if (key == 1) operands.emplace_back(optarg);
            if (key == 'o') options.append(optarg).append(",");
            flags_[key] = optarg ? optarg : "";
        }
        operands.insert(operands.end(), argv.begin() + optind, argv.end());
        if (operands.size() < syntax.least || operands.size() > syntax.most)
            throw Failure(Exit::usage, "usage: {} (see --help)", syntax.usage);
        if (has('s')) options += "sloppy";
    }

    [[nodiscard]] bool has(int key) const { return flags_.contains(key); }
    [[nodiscard]] const std::string& value(int key) const { return flags_.at(key); }

    std::vector<std::string> operands;
    std::string options;  // every -o

private:
    [[noreturn]] static void answer(int key) {
        if (key == 'V') {
            fmt::print("rdma-fuse {}\n", RDMA_FUSE_VERSION);
        } else {
            fmt::print(kHelp, kMountUsage, kStatusUsage, kStatsUsage, kDoctorUsage, options_help());
        }
        throw Answered();
    }

    std::map<int, std::string> flags_;
};

// mount(8) and umount(8) pass -N the path of a mount namespace.
void enter_namespace(const Arguments& arguments) {
    if (!arguments.has('N')) return;
    const base::Descriptor space(open(arguments.value('N').c_str(), O_RDONLY | O_CLOEXEC));
    if (!space || setns(space.get(), CLONE_NEWNS) < 0) {
        const std::string reason = error_text(errno);
        throw Failure(Exit::system, "cannot enter {}: {}", base::printable(arguments.value('N')), reason);
    }
}

Exit mount(const Arguments& arguments, Launch launch, bool fake) {
    const Invoker invoker = Invoker::current(launch.by_mount_command);
    Options options =
        parse_over_site_options(arguments.operands[0], arguments.operands[1], arguments.options, invoker);
    for (const std::string& warning : options.warnings) say(warning);
    enter_namespace(arguments);
    options.spec.mountpoint = resolve_path(arguments.operands[1]);
    launch.verbose = arguments.has('v');
    if (fake) {
        if (launch.verbose) say("the options are valid; nothing was mounted");
    } else if (options.remount) {
        remount(options.spec.mountpoint, arguments.options, invoker);
    } else {
        return mount_and_serve(options, launch);
    }
    return Exit::success;
}

Exit mount_command(std::span<char*> argv) {
    const std::vector<option> words{{"foreground", no_argument, nullptr, 'f'},
                                    {"verbose", no_argument, nullptr, 'v'}};
    const Arguments arguments(argv, {kMountUsage, "o:fsv", words, 2, 2});
    return mount(arguments, {.foreground = arguments.has('f')}, false);
}

Exit mount_helper(std::span<char*> argv) {
    const Arguments arguments(argv,
                              {"mount.rdma-fuse SERVER:/PATH MOUNTPOINT [-sfnv] [-N NAMESPACE] [-o OPTIONS]",
                               "o:sfnvt:N:",
                               {},
                               2,
                               2});
    return mount(arguments, {.by_mount_command = true}, arguments.has('f'));
}

Exit umount_helper(std::span<char*> argv) {
    const Arguments arguments(argv, {"umount.rdma-fuse MOUNTPOINT [-flnrv] [-N NAMESPACE]", "flnrvt:N:"});
    enter_namespace(arguments);
    unmount(
        arguments.operands[0],
        {.force = arguments.has('f'), .lazy = arguments.has('l'), .read_only_if_busy = arguments.has('r')});
    return Exit::success;
}

Exit status_command(std::span<char*> argv) {
    const Arguments arguments(argv, {kStatusUsage, "", {{"json", no_argument, nullptr, 'j'}}});
    show_status(arguments.operands[0], arguments.has('j'));
    return Exit::success;
}

std::chrono::milliseconds parse_interval(std::string_view text) {
    double seconds = 0;
    if (std::from_chars(text.begin(), text.end(), seconds).ptr == text.end() && seconds >= 0.1 &&
        seconds <= 86400)
        return std::chrono::milliseconds(static_cast<int64_t>(seconds * 1000));
    throw Failure(Exit::usage, "the interval '{}' is not from 0.1 to 86400 seconds", base::printable(text));
}

StatsFormat parse_format(std::string_view text) try {
    return static_cast<StatsFormat>(parse_choice(text, {"text", "json", "prometheus", "mountstats"}));
} catch (const Failure& failure) {
    throw Failure(Exit::usage, "--format={}: {}", base::printable(text), failure.what());
}

Exit stats_command(std::span<char*> argv) {
    const Arguments arguments(argv, {kStatsUsage, "", {{"format", required_argument, nullptr, 'F'}}, 1, 2});
    std::optional<std::chrono::milliseconds> interval;
    if (arguments.operands.size() > 1) interval = parse_interval(arguments.operands[1]);
    show_stats(arguments.operands[0], parse_format(arguments.has('F') ? arguments.value('F') : "text"),
               interval);
    return Exit::success;
}

Exit doctor_command(std::span<char*> argv) {
    const Arguments arguments(argv, {kDoctorUsage, "o:"});
    return doctor(parse_over_site_options(arguments.operands[0], "", arguments.options, Invoker::current()));
}

// The helpers are links to this program.
Exit dispatch(std::span<char*> argv) {
    const std::string program = std::filesystem::path(argv[0]).filename();
    if (program.starts_with("mount.")) return mount_helper(argv);
    if (program.starts_with("umount.")) return umount_helper(argv);
    const std::string_view command = argv.size() > 1 ? argv[1] : "";
    if (command == "status") return status_command(argv.subspan(1));
    if (command == "stats") return stats_command(argv.subspan(1));
    if (command == "doctor") return doctor_command(argv.subspan(1));
    return mount_command(argv);
}

// A closed standard stream would lend its number to a socket or to /dev/fuse.
void occupy_standard_streams() {
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        if (fcntl(stream, F_GETFD) < 0) checked(open("/dev/null", O_RDWR), "/dev/null");
    }
}

}  // namespace

}  // namespace fuse

int main(int argc, char** argv) {
    try {
        fuse::occupy_standard_streams();
        return static_cast<int>(fuse::dispatch({argv, static_cast<size_t>(argc)}));
    } catch (const fuse::Answered&) {
        return 0;
    } catch (const fuse::Failure& failure) {
        fuse::say(failure.what());
        return static_cast<int>(failure.exit());
    } catch (const std::exception& error) {
        fuse::say(base::printable(error.what()));
        return static_cast<int>(fuse::Exit::system);
    }
}
