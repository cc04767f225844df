#include "xprt/tcp/record.h"

#include <fmt/core.h>

#include <algorithm>

namespace xprt::tcp {

namespace {

constexpr size_t kMarkSize = 4;
// A large record is likely to be followed by another, whose data should not land in the staging area.
constexpr size_t kLookAhead = 512;

}  // namespace

std::array<std::span<uint8_t>, 2> RecordReader::spaces() {
    std::memmove(staging_.data(), staging_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
    const std::span<uint8_t> free = std::span(staging_).subspan(end_);
    return {record_.bytes().subspan(size_, missing_),
            missing_ > kStagingSize ? free.first(kLookAhead) : free};
}

void RecordReader::filled(size_t size) {
    const size_t direct = std::min(size, missing_);
    size_ += direct;
    missing_ -= direct;
    end_ += size - direct;
}

base::Result<bool> RecordReader::start_fragment() {
    Decoder decoder(staged());
    const auto mark = decoder.get<uint32_t>();
    if (!decoder.ok()) return false;
    const size_t length = mark & ~kLastFragment;
    if (length > max_record_ - size_) {
        return base::fail(EMSGSIZE, fmt::format("the server sent a record of more than {} bytes, or does not "
                                                "speak RPC",
                                                max_record_));
    }
    if (size_ == 0 && length >= rpc::Prefix::kSize) {
        const auto prefix = rpc::peek(decoder.rest());
        if (!prefix) return false;
        record_ = memory_for_(*prefix, (mark & kLastFragment) != 0 ? length : max_record_);
    }
    begin_ += kMarkSize;
    missing_ = length;
    last_ = (mark & kLastFragment) != 0;
    if (size_ + length > record_.size()) {
        // Doubling keeps the cost linear, however small the fragments are.
        const Buffer larger = Buffer::on_heap(std::clamp(size_ * 2, size_ + length, max_record_));
        std::copy_n(record_.data(), size_, larger.data());
        record_ = larger;
    }
    return true;
}

base::Result<std::optional<Buffer>> RecordReader::next() {
    for (;;) {
        const size_t moved = std::min(missing_, staged().size());
        std::copy_n(staged().data(), moved, record_.data() + size_);
        begin_ += moved;
        filled(moved);
        if (missing_ > 0) return std::nullopt;
        if (std::exchange(last_, false)) return std::exchange(record_, {}).slice(0, std::exchange(size_, 0));
        const auto started = start_fragment();
        if (!started) return base::fail(started);
        if (!*started) return std::nullopt;
    }
}

}  // namespace xprt::tcp
