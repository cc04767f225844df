#include "tests/faults/proxied.h"

namespace faults {

Ganesha::Ganesha() {
    // The tests put files straight into the export, so the server must not cache listings.
    write_file(state_.path() / "more",
               "MDCACHE { Dir_Chunk = 0; }\nEXPORT_DEFAULTS { Attr_Expiration_Time = 0; }\n");
    restart();
}

void Ganesha::restart() {
    const Path log = state_.path() / "log";
    process_.reset();
    write_file(log, "");
    process_.emplace(Command{"env", "GANESHA_STATE=" + state_.path().string(),
                             Path(FAULTS_DIR) / "../lab/ganesha", folder(), std::to_string(port_),
                             state_.path() / "more"});
    const auto serving = [&] { return read_file(log).find("NFS SERVER INITIALIZED") != std::string::npos; };
    if (!eventually([&] { return serving() || !process_->running(); }) || !serving()) {
        throw std::runtime_error("Ganesha did not start:\n" + process_->output() + read_file(log));
    }
}

Ganesha& ProxiedTest::ganesha() {
    static Ganesha server;
    return server;
}

std::string ProxiedTest::source() const {
    return "127.0.0.1:/export/" + own_.path().filename().string();
}

std::string ProxiedTest::transport() const {
    // Thousands of reconnections would use up the reserved ports.
    return "proto=tcp,noresvport,port=" + std::to_string(proxy_.port());
}

void ProxiedTest::mount(const std::string& options, std::chrono::seconds limit) {
    attach(source(), own_.path(), transport() + "," + options, limit);
}

void ProxiedTest::expect_usable() {
    static size_t count = 0;
    const std::string name = "usable" + std::to_string(++count);
    const std::string data = pattern(100 * KiB, count);
    write_file(at(name), data);
    EXPECT_EQ(difference(read_file(folder_ / name), data), "");
    EXPECT_EQ(difference(File(at(name), O_RDONLY | O_DIRECT).read_all(), data), "");
}

}  // namespace faults
