#pragma once

#include "nfs/cache/export.h"
#include "nfs/cache/nodes.h"
#include "nfs/state/id_map.h"

namespace nfs {

// Sets up the session, and finds the export and its limits. An error says what to do about it.
Outcome<Export> mount_export(const Config& config, Client& client, IdMap& id_map, Nodes& nodes);

// Whether the server refuses every change in a directory, whoever asks: it is read-only, or gone.
base::Task<bool> refuses_changes(Client& client, FileHandle directory);

}  // namespace nfs
