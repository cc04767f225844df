#pragma once

#include "nfs/cache/node.h"

namespace nfs {

// What is found out about the export when it is mounted. It does not change afterwards.
struct Export {
    NodeRef root;
    std::string path;  // at the server, without symbolic links
    FsInfo info;
    uint32_t minor_version = 0;
    uint32_t max_operations = 0;  // in a COMPOUND
    uint32_t rsize = 0;
    uint32_t wsize = 0;
    Bitmap attributes = kStatAttrs;  // the full set

    // Distinct across the file systems within the export, and the same on every mount of it.
    [[nodiscard]] uint64_t inode_number(const Stat& stat) const {
        if (stat.fsid == root->stat().fsid) return stat.fileid;
        constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
        uint64_t mixed = 0;
        for (const uint64_t half : {stat.fsid.major_id, stat.fsid.minor_id, uint64_t{1}}) {
            mixed = (mixed ^ (mixed >> 32) ^ half) * kGoldenRatio;
        }
        return stat.fileid ^ ((mixed >> 1) | (uint64_t{1} << 62));
    }
};

}  // namespace nfs
