// Attributes (RFC 8881, section 5), access checks and extended attributes (RFC 8276).

#include "tests/sim/server/execution.h"

namespace sim {

namespace {

enum Attribute : size_t {
    kSupported = 0,
    kType = 1,
    kChange = 3,
    kSize = 4,
    kFsid = 8,
    kLeaseTime = 10,
    kReadError = 11,
    kAcl = 12,
    kHandle = 19,
    kFileId = 20,
    kMaxFileSize = 27,
    kMaxName = 29,
    kMaxRead = 30,
    kMaxWrite = 31,
    kMode = 33,
    kLinks = 35,
    kOwner = 36,
    kGroup = 37,
    kDevice = 41,
    kSpaceUsed = 45,
    kAccessTime = 47,
    kSetAccessTime = 48,
    kMetadataTime = 52,
    kModifyTime = 53,
    kSetModifyTime = 54,
    kModeUmask = 81,
    kXattrSupport = 82,
};

void put_bitmap(xprt::Encoder& out, const std::bitset<96>& bits) {
    out(3U);
    for (const size_t shift : {0, 32, 64})
        out(static_cast<uint32_t>(((bits >> shift) & std::bitset<96>(UINT32_MAX)).to_ulong()));
}

// False if the attribute is not supported, or cannot be read.
bool put_attribute(xprt::Encoder& out, size_t attribute, const Inode& inode, const Traits& traits) {
    switch (attribute) {
        case kType: out(inode.type); break;
        case kChange: out(inode.change); break;
        case kSize:
        case kSpaceUsed: out(uint64_t{inode.data.size()}); break;
        case kFsid: out(uint64_t{1}, uint64_t{1}); break;
        case kLeaseTime: out(static_cast<uint32_t>(Server::kLease.count())); break;
        case kReadError: out(Status::ok); break;
        case kAcl: out(0U); break;
        case kHandle: out(handle_of(inode.number)); break;
        case kFileId: out(inode.number); break;
        case kMaxFileSize: out(uint64_t{1} << 30); break;
        case kMaxName: out(255U); break;
        case kMaxRead:
        case kMaxWrite: out(uint64_t{traits.max_io}); break;
        case kMode: out(inode.mode.get()); break;
        case kLinks: out(inode.is_directory() ? 2 * inode.links : inode.links); break;
        case kOwner: out(std::to_string(inode.uid)); break;
        case kGroup: out(std::to_string(inode.gid)); break;
        case kDevice: out(0U, 0U); break;
        case kAccessTime: out(nfs::Timestamp{}); break;
        case kMetadataTime: out(inode.ctime); break;
        case kModifyTime: out(inode.mtime); break;
        case kXattrSupport: out(traits.minor_version >= 2); break;
        default: return false;
    }
    return true;
}

std::bitset<96> supported(const Inode& any, const Traits& traits) {
    std::bitset<96> bits;
    xprt::Encoder unused;
    for (size_t each = 0; each < bits.size(); ++each) bits[each] = put_attribute(unused, each, any, traits);
    bits[kModeUmask] = bits[kXattrSupport] = traits.minor_version >= 2;
    return bits.set(kSupported).set(kSetAccessTime).set(kSetModifyTime);
}

}  // namespace

Execution::Bitmap Execution::take_bitmap() {
    Bitmap bits;
    const uint32_t words = in_.count();
    for (size_t word = 0; word < words; ++word) bits |= Bitmap(in_.get<uint32_t>()) << (32 * word);
    return bits;
}

Execution::Settable Execution::take_settable() {
    const Bitmap given = take_bitmap();
    xprt::Decoder values(as_bytes(in_.opaque()));
    Settable set;
    if (given[kSize]) set.size = values.get<uint64_t>();
    if (given[kMode]) set.mode = values.get<uint32_t>();
    if (given[kOwner]) set.uid = std::stoul(values.get<std::string>());
    if (given[kGroup]) set.gid = std::stoul(values.get<std::string>());
    set.times = given[kSetAccessTime] || given[kSetModifyTime];
    if (given[kSetAccessTime] && values.get<bool>()) values.fixed(12);
    if (given[kSetModifyTime] && values.get<bool>()) set.mtime = values.get<nfs::Timestamp>();
    if (given[kModeUmask]) {
        const auto mode = values.get<uint32_t>();
        set.mode = mode & ~values.get<uint32_t>();
    }
    if (!values.ok() || !values.rest().empty()) in_.fail();
    return set;
}

bool Execution::refuses_acl(const Inode& inode, const Bitmap& wanted) const {
    return wanted[kAcl] && traits_.guards_acls && (inode.number + who_.uid + traits_.slots) % 3 == 0;
}

void Execution::put_attributes(const Inode& inode, Bitmap wanted) {
    xprt::Encoder values;
    if (wanted[kSupported]) put_bitmap(values, supported(inode, traits_));
    for (size_t each = kType; each <= kXattrSupport; ++each) {
        if (wanted[each] && !put_attribute(values, each, inode, traits_)) wanted.reset(each);
    }
    put_bitmap(out_, wanted);
    out_(as_text(values.bytes()));
}

Status Execution::getattr() {
    const Bitmap wanted = take_bitmap();
    if (refuses_acl(*current_, wanted)) return Status::access;
    put_attributes(*current_, wanted);
    return Status::ok;
}

Status Execution::setattr() {
    const auto stateid = in_.get<nfs::Stateid>();
    const Settable set = take_settable();
    Inode& inode = *current_;
    out_(0U);  // the attributes that were set, which even a failure has
    const bool owns = who_.uid == 0 || who_.uid == inode.uid;
    if (((set.mode || set.gid || set.mtime) && !owns) || (set.uid && who_.uid != 0)) return Status::perm;
    if (set.times && !owns && !may(inode, kMayWrite)) return Status::access;
    if (set.size) {
        if (inode.type != FileType::regular) return Status::inval;
        const Status status = check_io(stateid, inode, nfs::share::kWrite);
        if (status != Status::ok) return status;
    }
    if (const Status status = prepare_change(inode.number); status != Status::ok) return status;

    if (set.size) disk_.resize(inode, *set.size);
    if (set.mode) inode.mode.set(*set.mode);
    inode.uid = set.uid.value_or(inode.uid);
    inode.gid = set.gid.value_or(inode.gid);
    disk_.touch(inode, set.times);
    inode.mtime = set.mtime.value_or(inode.mtime);
    return Status::ok;
}

Status Execution::access() {
    using namespace nfs::access;
    const bool directory = current_->is_directory();
    const uint32_t known = in_.get<uint32_t>() & kAll & ~(directory ? kExecute : kLookup | kDelete);
    uint32_t allowed = 0;
    if (may(*current_, kMayRead)) allowed |= kRead;
    if (may(*current_, kMaySearch)) allowed |= kLookup | kExecute;
    if (may(*current_, directory ? kMayWrite | kMaySearch : kMayWrite))
        allowed |= kModify | kExtend | kDelete;
    out_(known, known & allowed);
    return Status::ok;
}

Status Execution::getxattr() {
    const auto found = current_->xattrs.find(in_.opaque());
    if (!may(*current_, kMayRead)) return Status::access;
    if (found == current_->xattrs.end()) return error::kNoXattr;
    out_(found->second);
    return Status::ok;
}

Status Execution::setxattr() {
    constexpr uint32_t kCreate = 1, kReplace = 2;
    const auto option = in_.get<uint32_t>();
    const std::string name(in_.opaque());
    const std::string_view value = in_.opaque();
    if (!may(*current_, kMayWrite)) return Status::access;
    if (option == kCreate && current_->xattrs.contains(name)) return Status::exist;
    if (option == kReplace && !current_->xattrs.contains(name)) return error::kNoXattr;
    if (const Status status = prepare_change(current_->number); status != Status::ok) return status;

    const uint64_t before = current_->change;
    current_->xattrs[name] = value;
    disk_.touch(*current_, false);
    put_change_info(*current_, before);
    return Status::ok;
}

Status Execution::listxattrs() {
    in_.fixed(12);  // they always fit one reply
    if (!may(*current_, kMayRead)) return Status::access;
    out_(uint64_t{0}, static_cast<uint32_t>(current_->xattrs.size()));
    for (const auto& [name, value] : current_->xattrs) out_(name);
    out_(true);
    return Status::ok;
}

Status Execution::removexattr() {
    const auto found = current_->xattrs.find(in_.opaque());
    if (!may(*current_, kMayWrite)) return Status::access;
    if (found == current_->xattrs.end()) return error::kNoXattr;
    if (const Status status = prepare_change(current_->number); status != Status::ok) return status;

    const uint64_t before = current_->change;
    current_->xattrs.erase(found);
    disk_.touch(*current_, false);
    put_change_info(*current_, before);
    return Status::ok;
}

}  // namespace sim
