#include "nfs/proto/attributes.h"

#include <algorithm>
#include <bit>
#include <charconv>

namespace nfs {

namespace {

std::optional<uint32_t> as_number(std::string_view text) {
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
    return number;
}

void decode_owner(xprt::Decoder& xdr, uint32_t& id, std::string& name) {
    const std::string_view text = xdr.opaque(kMaxOpaque);
    const std::optional<uint32_t> number = as_number(text);
    id = number.value_or(kNobody);
    if (!number) name = text;
}

void decode_time(xprt::Decoder& xdr, Timestamp& time) {
    xdr(time);
    if (time.nanoseconds >= 1'000'000'000) xdr.fail();
}

constexpr uint32_t kIdentifierGroup = 0x40;
constexpr std::array<std::string_view, 3> kSpecialWho{"OWNER@", "GROUP@", "EVERYONE@"};  // as in Ace::Who

Ace decode_ace(xprt::Decoder& xdr) {
    Ace ace;
    xdr(ace.type, ace.flags, ace.mask);
    const std::string_view who = xdr.opaque(kMaxOpaque);
    const bool is_group = (ace.flags & kIdentifierGroup) != 0;
    ace.flags &= ~kIdentifierGroup;
    ace.who = static_cast<Ace::Who>(std::ranges::find(kSpecialWho, who) - kSpecialWho.begin());
    if (!ace.is_named()) return ace;
    ace.who = is_group ? Ace::Who::group : Ace::Who::user;
    ace.id = as_number(who);
    if (!ace.id) ace.name = who;
    return ace;
}

// Most ACLs only repeat the mode, and take no memory.
std::vector<Ace> decode_acl(xprt::Decoder& xdr, std::string_view& raw) {
    xprt::Decoder again = xdr;
    const xprt::Bytes start = xdr.rest();
    bool says_more = false;
    for (uint32_t left = xdr.count(16); left > 0; --left) {
        const Ace ace = decode_ace(xdr);
        says_more |= ace.is_named() || ace.is_passed_on() || !ace.decides();
    }
    raw = {reinterpret_cast<const char*>(start.data()), start.size() - xdr.rest().size()};
    std::vector<Ace> acl;
    for (uint32_t left = says_more ? again.count(16) : 0; left > 0; --left) acl.push_back(decode_ace(again));
    return acl;
}

void decode_one(Attr attr, xprt::Decoder& xdr, Attributes& out, FsInfo& info, std::string_view& raw_acl) {
    Stat& stat = out.stat;
    switch (attr) {
        case Attr::supported_attrs: info.supported = Bitmap::decode(xdr); break;
        case Attr::type:
            xdr(stat.type);
            if (stat.type == FileType::none || stat.type > FileType::fifo) xdr.fail();
            break;
        case Attr::change: xdr(stat.change); break;
        case Attr::size:
            xdr(stat.size);
            if (stat.size > INT64_MAX) xdr.fail();
            break;
        case Attr::fsid: xdr(stat.fsid); break;
        case Attr::lease_time: xdr(info.lease_seconds); break;
        case Attr::rdattr_error: xdr.fixed(4); break;  // the entry then lacks the other attributes
        case Attr::acl: out.acl = decode_acl(xdr, raw_acl); break;
        case Attr::filehandle: out.handle = xdr.opaque(kMaxFileHandle); break;
        case Attr::fileid: xdr(stat.fileid); break;
        case Attr::files_avail: xdr(info.files_avail); break;
        case Attr::files_free: xdr(info.files_free); break;
        case Attr::files_total: xdr(info.files_total); break;
        case Attr::maxfilesize: xdr(info.max_file_size); break;
        case Attr::maxname: xdr(info.max_name); break;
        case Attr::maxread: xdr(info.max_read); break;
        case Attr::maxwrite: xdr(info.max_write); break;
        case Attr::mode: stat.mode = xdr.get<uint32_t>() & 07777; break;
        case Attr::numlinks: xdr(stat.links); break;
        case Attr::owner: decode_owner(xdr, stat.uid, out.owner_name); break;
        case Attr::owner_group: decode_owner(xdr, stat.gid, out.group_name); break;
        case Attr::rawdev: xdr(stat.device_major, stat.device_minor); break;
        case Attr::space_avail: xdr(info.space_avail); break;
        case Attr::space_free: xdr(info.space_free); break;
        case Attr::space_total: xdr(info.space_total); break;
        case Attr::space_used: xdr(stat.space_used); break;
        case Attr::time_access: decode_time(xdr, stat.atime); break;
        case Attr::time_metadata: decode_time(xdr, stat.ctime); break;
        case Attr::time_modify: decode_time(xdr, stat.mtime); break;
        default: xdr.fail();
    }
}

}  // namespace

void Bitmap::encode(xprt::Encoder& xdr) const {
    const uint32_t used = words[2] != 0 ? 3 : 2;
    xdr(used);
    for (uint32_t i = 0; i < used; ++i) xdr(words[i]);
}

Bitmap Bitmap::decode(xprt::Decoder& xdr) {
    Bitmap bitmap;
    const uint32_t count = xdr.count();
    for (uint32_t i = 0; i < count; ++i) {
        const auto word = xdr.get<uint32_t>();
        if (i < bitmap.words.size()) bitmap.words[i] = word;
    }
    return bitmap;
}

uint32_t Ace::rights() const {
    return ((mask & kRead) != 0 ? rights::kRead : 0) | ((mask & kWrite) != 0 ? rights::kWrite : 0) |
           ((mask & kExecute) != 0 ? rights::kExecute : 0);
}

uint32_t Ace::mask_of(uint32_t bits, FileType type) {
    const uint32_t write = kWrite | kAppend | (type == FileType::directory ? kDeleteChild : 0);
    return ((bits & rights::kRead) != 0 ? kRead : 0) | ((bits & rights::kWrite) != 0 ? write : 0) |
           ((bits & rights::kExecute) != 0 ? kExecute : 0);
}

std::string encode_acl(std::span<const Ace> acl) {
    xprt::Encoder xdr;
    xdr(static_cast<uint32_t>(acl.size()));
    for (const Ace& ace : acl) {
        const bool is_group = ace.who == Ace::Who::group || ace.who == Ace::Who::owning_group;
        std::string who = ace.is_named() ? ace.name : std::string(kSpecialWho[static_cast<size_t>(ace.who)]);
        if (who.empty()) who = std::to_string(ace.id.value_or(kNobody));
        xdr(ace.type, ace.flags | (is_group ? kIdentifierGroup : 0), ace.mask, who);
    }
    return {reinterpret_cast<const char*>(xdr.bytes().data()), xdr.size()};
}

bool Attributes::has_names() const {
    return !owner_name.empty() || !group_name.empty() ||
           std::any_of(acl.begin(), acl.end(), [](const Ace& ace) { return !ace.name.empty(); });
}

// A listing has this run for each entry, so it is compiled as one piece.
[[gnu::flatten]] void decode_attributes(xprt::Decoder& xdr, Attributes& attributes, FsInfo& info,
                                        std::string_view& raw_acl) {
    attributes.present = Bitmap::decode(xdr);
    xprt::Decoder values(xdr.fixed(xdr.get<uint32_t>()));
    for (uint32_t index = 0; index < attributes.present.words.size(); ++index) {
        for (uint32_t word = attributes.present.words[index]; word != 0; word &= word - 1) {
            decode_one(static_cast<Attr>(index * 32 + std::countr_zero(word)), values, attributes, info,
                       raw_acl);
        }
    }
    if (!values.ok()) xdr.fail();
}

void NewAttributes::encode(xprt::Encoder& xdr) const {
    Bitmap present;
    xprt::Encoder values;
    const auto add = [&](Attr attr, const auto&... value) {
        present.set(attr);
        values(value...);
    };
    const auto add_time = [&](Attr attr, const std::optional<NewTime>& time) {
        if (!time) return;
        add(attr, time->value.has_value());
        if (time->value) values(*time->value);
    };
    if (size) add(Attr::size, *size);
    if (acl) {
        present.set(Attr::acl);
        values.fixed(acl->data(), acl->size());
    }
    if (mode && !umask) add(Attr::mode, *mode);
    if (owner) add(Attr::owner, *owner);
    if (group) add(Attr::owner_group, *group);
    add_time(Attr::time_access_set, atime);
    add_time(Attr::time_modify_set, mtime);
    if (mode && umask) add(Attr::mode_umask, *mode, *umask);

    present.encode(xdr);
    xdr(static_cast<uint32_t>(values.size()));
    xdr.fixed(values.bytes().data(), values.size());
}

}  // namespace nfs
