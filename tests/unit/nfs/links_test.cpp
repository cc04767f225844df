#include "nfs/state/links.h"

#include <gtest/gtest.h>

namespace nfs {
namespace {

using namespace std::chrono_literals;

class SilentConnection final : public xprt::Connection {
public:
    base::Task<base::Result<xprt::Reply>> call(const xprt::Call& /*call*/) override {
        co_return base::fail(ECONNRESET);
    }
    void close() override { connected_ = false; }
    [[nodiscard]] bool connected() const override { return connected_; }
    [[nodiscard]] xprt::ConnectionInfo info() const override { return {}; }

private:
    bool connected_ = true;
};

// A fabric on which connecting takes `delay_`.
class SlowFabric : public testing::Test {
protected:
    using Connected = base::Result<std::shared_ptr<xprt::Connection>>;

    Config configure() {
        Config config{.server = "192.0.2.1"};
        config.transport.connect = [this](const xprt::ConnectOptions& options, xprt::Pool&) {
            return connect(options);
        };
        return config;
    }

    base::Task<Connected> connect(xprt::ConnectOptions options) {
        base::Condition stopped;
        const std::stop_callback waker(options.stop, [&stopped] { stopped.notify_all(); });
        const base::Duration limit = std::min(delay_, options.timeout);
        co_await stopped.wait_for(limit);
        if (options.stop.stop_requested() || options.timeout < delay_) co_return base::fail(ETIMEDOUT);
        co_return std::make_shared<SilentConnection>();
    }

    // Loses the connection, and tells whether there is another after `wait`.
    bool reconnects_within(base::Duration wait) {
        links_.admit(links_.anchor());
        links_.anchor().disconnect("lost");
        tasks_.spawn(links_.reconnect(links_.anchor()));
        loop_.run(base::sleep(wait));
        return links_.anchor().connected();
    }

    void TearDown() override {
        const base::Time closed = base::now();
        links_.close();
        loop_.run(tasks_.join());
        loop_.run(links_.join());
        EXPECT_LT(base::now() - closed, 1ms) << "an attempt holds up the unmount";
    }

    base::Loop loop_{base::Loop::Timing::manual};
    base::Duration delay_{};
    const Config config_ = configure();
    xprt::Pool pool_{{}};
    Links links_{config_, pool_, nullptr};
    base::TaskGroup tasks_;
};

TEST_F(SlowFabric, MountingOutlastsTwoLostRequests) {
    delay_ = 12s;
    EXPECT_TRUE(loop_.run(links_.connect(links_.anchor())));
}

TEST_F(SlowFabric, ReconnectingOutlastsASlowSubnetManager) {
    ASSERT_TRUE(loop_.run(links_.connect(links_.anchor())));
    delay_ = 40s;
    EXPECT_TRUE(reconnects_within(41s));
}

TEST_F(SlowFabric, APatientAttemptDoesNotDelayTheNext) {
    ASSERT_TRUE(loop_.run(links_.connect(links_.anchor())));
    delay_ = 1h;
    EXPECT_FALSE(reconnects_within(20s));
    delay_ = 1ms;
    loop_.run(base::sleep(1s));
    EXPECT_TRUE(links_.anchor().connected());
}

}  // namespace
}  // namespace nfs
