#include "nfs/proto/types.h"

#include <algorithm>

namespace nfs {

namespace {

struct Meaning {
    uint32_t status;
    std::string_view name;
    int error;
};

// Any other status is EIO.
constexpr auto kMeanings = std::to_array<Meaning>({
    {1, "PERM", EPERM},
    {2, "NOENT", ENOENT},
    {5, "IO", EIO},
    {6, "NXIO", ENXIO},
    {13, "ACCESS", EACCES},
    {17, "EXIST", EEXIST},
    {18, "XDEV", EXDEV},
    {20, "NOTDIR", ENOTDIR},
    {21, "ISDIR", EISDIR},
    {22, "INVAL", EINVAL},
    {27, "FBIG", EFBIG},
    {28, "NOSPC", ENOSPC},
    {30, "ROFS", EROFS},
    {31, "MLINK", EMLINK},
    {63, "NAMETOOLONG", ENAMETOOLONG},
    {66, "NOTEMPTY", ENOTEMPTY},
    {69, "DQUOT", EDQUOT},
    {70, "STALE", ESTALE},
    {10001, "BADHANDLE", ESTALE},
    {10003, "BAD_COOKIE", EINVAL},
    {10004, "NOTSUPP", EOPNOTSUPP},
    {10006, "SERVERFAULT", EREMOTEIO},
    {10007, "BADTYPE", EPERM},
    {10008, "DELAY", EIO},
    {10010, "DENIED", EAGAIN},
    {10011, "EXPIRED", EIO},
    {10012, "LOCKED", EAGAIN},
    {10013, "GRACE", EIO},
    {10014, "FHEXPIRED", ESTALE},
    {10015, "SHARE_DENIED", EACCES},
    {10016, "WRONGSEC", EACCES},
    {10019, "MOVED", EREMOTE},
    {10021, "MINOR_VERS_MISMATCH", EPROTONOSUPPORT},
    {10022, "STALE_CLIENTID", EIO},
    {10025, "BAD_STATEID", EIO},
    {10027, "NOT_SAME", EIO},
    {10028, "LOCK_RANGE", EINVAL},
    {10029, "SYMLINK", ELOOP},
    {10032, "ATTRNOTSUPP", EOPNOTSUPP},
    {10033, "NO_GRACE", EIO},
    {10038, "OPENMODE", EBADF},
    {10039, "BADOWNER", EINVAL},
    {10040, "BADCHAR", EINVAL},
    {10041, "BADNAME", EINVAL},
    {10042, "BAD_RANGE", EINVAL},
    {10043, "LOCK_NOTSUPP", ENOLCK},
    {10044, "OP_ILLEGAL", EOPNOTSUPP},
    {10045, "DEADLOCK", EDEADLK},
    {10046, "FILE_OPEN", EBUSY},
    {10052, "BADSESSION", EIO},
    {10067, "REP_TOO_BIG_TO_CACHE", EIO},
    {10074, "CLIENTID_BUSY", EBUSY},
    {10083, "WRONG_TYPE", EINVAL},
    {10090, "UNION_NOTSUPP", EOPNOTSUPP},
    {10095, "NOXATTR", ENODATA},
    {10096, "XATTR2BIG", E2BIG},
});

const Meaning* meaning_of(Status status) {
    const auto* found = std::find_if(kMeanings.begin(), kMeanings.end(), [status](const Meaning& meaning) {
        return meaning.status == static_cast<uint32_t>(status);
    });
    return found == kMeanings.end() ? nullptr : found;
}

}  // namespace

tl::unexpected<base::Error> fail(Status status) {
    const Meaning* meaning = meaning_of(status);
    base::Error error{meaning != nullptr ? meaning->error : EIO, {}, static_cast<uint32_t>(status)};
    if (error.code == EIO) error.message = "the server answered " + name_of(status);
    return tl::unexpected(std::move(error));
}

std::string name_of(Status status) {
    if (status == Status::ok) return "NFS4_OK";
    const Meaning* meaning = meaning_of(status);
    return meaning != nullptr ? "NFS4ERR_" + std::string(meaning->name)
                              : "NFS status " + std::to_string(static_cast<uint32_t>(status));
}

}  // namespace nfs
