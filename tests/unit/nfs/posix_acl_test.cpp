#include "nfs/ops/posix_acl.h"

#include <gtest/gtest.h>

#include <random>

namespace nfs {
namespace {

using Who = Ace::Who;
using Named = std::map<uint32_t, uint32_t>;
constexpr Ace::Type kAllow = Ace::Type::allow, kDeny = Ace::Type::deny;

TEST(PosixAcl, GrantsAndDenialsCarryOver) {
    const std::vector<Ace> acl{{kDeny, Who::user, 0, Ace::kRead, 5},
                               {kAllow, Who::user, 0, Ace::kRead | Ace::kWrite, 6},
                               {kAllow, Who::group, 0, Ace::kExecute, 7},
                               {kAllow, Who::everyone, 0, Ace::kRead}};
    EXPECT_EQ(access_acl(acl, 0644), (PosixAcl{6, 4, 4, 7, {{5, 0}, {6, 6}}, {{7, 5}}}));
    EXPECT_EQ(default_acl(acl), std::nullopt);
}

TEST(PosixAcl, WhatCannotBeExpressedDeniesMore) {
    // The user may be in the denied group, and anyone may be the user whose name is unknown.
    const std::vector<Ace> acl{{kDeny, Who::group, 0, Ace::kWrite, 7},
                               {kDeny, Who::user, 0, Ace::kExecute, std::nullopt, "stranger@elsewhere"},
                               {kAllow, Who::user, 0, Ace::kRead | Ace::kWrite, 6},
                               {kAllow, Who::everyone, 0, Ace::kRead | Ace::kExecute}};
    const PosixAcl posix = access_acl(acl, 0755);
    EXPECT_EQ(posix.users, (Named{{6, rights::kRead}}));
    EXPECT_EQ(posix.other, rights::kRead);
}

TEST(PosixAcl, SettingOneHalfKeepsTheOther) {
    const Stat directory{.type = FileType::directory, .mode = 0750};
    const std::vector<Ace> acl{
        {kAllow, Who::user, Ace::kInherit, Ace::kRead, std::nullopt, "guest@elsewhere"},
        {Ace::Type::audit, Who::everyone, 0x10, Ace::kWrite}};
    for (const AclKind kind : {AclKind::access, AclKind::inherited}) {
        const std::vector<Ace> changed = with_posix_acl(acl, directory, kind, std::nullopt);
        const auto guest = std::ranges::find(changed, acl[0].name, &Ace::name);
        ASSERT_NE(guest, changed.end());
        EXPECT_EQ(guest->applies(), kind == AclKind::inherited);
        EXPECT_EQ(guest->is_passed_on(), kind == AclKind::access);
        EXPECT_EQ(changed.back().type, Ace::Type::audit);
    }
}

// What is masked is not stored, so these ACLs mask nothing.
TEST(PosixAcl, WhatIsSetReadsBack) {
    std::mt19937 random(1);
    const auto any_acl = [&random] {
        PosixAcl acl = PosixAcl::of_mode(random());
        for (uint32_t left = random() % 5; left > 0; --left) {
            const uint32_t bits = random() % 8;
            (random() % 2 == 0 ? acl.users : acl.groups)[left] = bits;
            acl.mask = acl.mask.value_or(acl.group) | bits;
        }
        return acl;
    };
    for (int round = 0; round < 2000; ++round) {
        const PosixAcl access = any_acl(), inherited = any_acl();
        const Stat stat{.type = FileType::directory,
                        .mode = access.owner << 6 | access.mask.value_or(access.group) << 3 | access.other};
        const std::vector<Ace> first = with_posix_acl({}, stat, AclKind::inherited, inherited);
        const std::vector<Ace> both = with_posix_acl(first, stat, AclKind::access, access);
        ASSERT_EQ(access_acl(both, stat.mode), access) << round;
        ASSERT_EQ(default_acl(both), inherited) << round;
    }
}

}  // namespace
}  // namespace nfs
