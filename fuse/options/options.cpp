#include "fuse/options/options.h"

#include <fmt/format.h>
#include <libmount.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <thread>

#include "base/text.h"
#include "fuse/options/failure.h"
#include "fuse/options/option_table.h"
#include "fuse/options/values.h"

namespace fuse {

namespace {

using base::printable;

// One way to write an option.
struct Spelling {
    std::string name;
    std::string_view form;
    const Option* option = nullptr;
    bool takes_value = false;
    bool on = true;
};

std::vector<Spelling> all_spellings() {
    std::vector<Spelling> spellings;
    for (const Option& option : option_table()) {
        for (const std::string_view form : split(option.forms, ' ')) {
            const bool negatable = form.starts_with("[no]");
            const size_t equals = form.find('=');
            const std::string name(negatable ? form.substr(4) : form.substr(0, equals));
            spellings.push_back({name, form, &option, equals != std::string_view::npos});
            if (negatable) spellings.push_back({"no" + name, form, &option, false, false});
        }
    }
    return spellings;
}

// Edits from one word to the other, where swapping two neighbours is one edit.
size_t edit_distance(std::string_view a, std::string_view b) {
    std::vector<size_t> older(b.size() + 1), old(b.size() + 1), row(b.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (size_t i = 1; i <= a.size(); ++i) {
        older.swap(old);
        old.swap(row);
        row[0] = i;
        for (size_t j = 1; j <= b.size(); ++j) {
            row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = std::min(row[j], older[j - 2] + 1);
        }
    }
    return row.back();
}

std::string unknown_option(std::string_view name, const std::vector<Spelling>& spellings) {
    std::string lower(name.substr(0, 64));
    for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    std::string advice = "see rdma-fuse --help";
    size_t best = lower.size() < 5 ? 2 : 3;
    for (const Spelling& spelling : spellings) {
        if (const size_t distance = edit_distance(lower, spelling.name); distance < best) {
            best = distance;
            advice = fmt::format("did you mean '{}'?", spelling.name);
        }
    }
    return fmt::format("unknown option '{}'; {}", printable(name), advice);
}

void read_list(Draft& draft, std::string list) {
    const std::vector<Spelling> spellings = all_spellings();
    // A refusal stands unless the option is given again, as when autofs appends a map's options.
    std::map<const Option*, std::string> refusals;
    std::vector<std::string> unknown;

    if (std::count(list.begin(), list.end(), '"') % 2 != 0)
        throw Failure(Exit::usage, "the options have an unmatched quote");
    char *rest = list.data(), *name_start = nullptr, *value_start = nullptr;
    size_t name_size = 0, value_size = 0;
    while (rest += std::strspn(rest, ","), *rest != '\0') {
        if (mnt_optstr_next_option(&rest, &name_start, &name_size, &value_start, &value_size) != 0)
            throw Failure(Exit::usage, "cannot read the options at '{}'", printable(rest));
        const std::string_view name(name_start, name_size), value(value_start, value_size);
        if (name.starts_with("x-") || name.starts_with("X-")) continue;

        const bool has_value = value_start != nullptr;
        const Spelling* match = nullptr;
        for (const Spelling& spelling : spellings) {
            if (spelling.name == name && (!match || spelling.takes_value == has_value)) match = &spelling;
        }
        if (!match) {
            unknown.push_back(unknown_option(name, spellings));
            continue;
        }
        if (match->takes_value ? value.empty() && match->option->apply : has_value)
            throw Failure(Exit::usage, "option {}: write it as {}", name, match->form);
        try {
            if (match->option->apply) match->option->apply(draft, {name, value, match->on});
            refusals.erase(match->option);
        } catch (const Failure& refusal) {
            refusals[match->option] = fmt::format("option {}{}{}: {}", name, has_value ? "=" : "",
                                                  printable(value), refusal.what());
        }
    }
    if (!refusals.empty()) throw Failure(Exit::usage, "{}", refusals.begin()->second);
    if (!unknown.empty() && !draft.sloppy) throw Failure(Exit::usage, "{}", unknown.front());
    for (const std::string& message : unknown) draft.warnings.push_back("ignoring " + message);
}

void settle_network(nfs::Config& config) {
    if (config.port == 0) config.port = config.protocol == xprt::Protocol::rdma ? kRdmaPort : kTcpPort;
    const int literal = family_of(config.server);
    if (config.family == AF_INET6 && literal == AF_INET)
        throw Failure(Exit::usage, "option proto: {} is not an IPv6 address; drop the 6", config.server);
    if (literal != AF_UNSPEC) config.family = literal;
}

void settle_caching(Draft& draft) {
    nfs::Config& config = draft.config;
    if (!draft.attribute_cache) config.acregmax = config.acdirmax = {};
    config.acregmin = std::min(config.acregmin, config.acregmax);
    config.acdirmin = std::min(config.acdirmin, config.acdirmax);
    config.sync |= !draft.attribute_cache || draft.wait_for_writes;
}

void settle_access(Draft& draft, Invoker invoker) {
    MountSpec& spec = draft.spec;
    spec.kernel_permissions = draft.kernel_permissions.value_or(spec.shared);
    // mount(8) names these only when they are off, and a line of fstab keeps its meaning.
    if (!invoker.mount_command || !invoker.root || !spec.kernel_permissions)
        spec.flags |= (MS_NOSUID | MS_NODEV) & ~draft.flags_given;
    if (!spec.kernel_permissions && (spec.flags & MS_NODEV) == 0)
        throw Failure(Exit::usage, "option dev: it needs permissions=kernel, or anyone could open a device");
    if (!invoker.root && (spec.flags & MS_NOSYMFOLLOW) != 0)
        throw Failure(Exit::usage, "option nosymfollow: fusermount3 cannot set it; have root mount this");
    for (const auto& [name, label] : draft.contexts) spec.labels.push_back(fmt::format("{}={}", name, label));
}

}  // namespace

Invoker Invoker::current(bool mount_command) {
    return {geteuid() == 0, std::thread::hardware_concurrency(), mount_command};
}

Source parse_source(std::string_view source) {
    const bool bracketed = source.starts_with('[');
    const size_t end = source.find(bracketed ? "]:" : ":");
    // Of a list of replicas, mount.nfs takes the first.
    const std::string_view host =
        bracketed ? source.substr(1, end - 1) : source.substr(0, std::min(end, source.find(',')));
    const size_t last_colon = source.substr(0, source.find('/')).rfind(':');
    if (!bracketed && (family_of(source.substr(0, last_colon)) == AF_INET6 || family_of(source) == AF_INET6))
        throw Failure(Exit::usage, "put the IPv6 address in brackets, as in [2001:db8::1]:/data");
    if (end == std::string_view::npos || host.empty() || host.find('/') != std::string_view::npos ||
        source.starts_with("nfs://"))
        throw Failure(Exit::usage, "'{}' is not of the form SERVER:/PATH", printable(source));

    Source parsed{std::string(host), ""};
    for (const std::string_view component : split(source.substr(end + (bracketed ? 2 : 1)), '/')) {
        if (!component.empty() && component != ".") parsed.path.append("/").append(component);
    }
    if (parsed.path.empty()) parsed.path += '/';
    return parsed;
}

Options parse_options(std::string_view source, const std::string& list, Invoker invoker) {
    Draft draft;
    draft.config.port = 0;
    draft.spec.by_root = draft.spec.shared = invoker.root;
    draft.spec.copy_threads = invoker.cpus <= 2 ? 0 : std::min(4U, invoker.cpus / 2);
    const Source parsed = parse_source(source);
    draft.spec.source = source;
    draft.config.server = parsed.server;
    draft.config.path = parsed.path;
    read_list(draft, list);
    settle_network(draft.config);
    settle_caching(draft);
    settle_access(draft, invoker);
    return std::move(static_cast<Options&>(draft));
}

std::vector<std::string> lasting_options(const Options& options) {
    static constexpr std::array kRecoveries{"hard", "soft", "softerr"};
    static constexpr std::array kLookupCaches{"all", "positive", "none"};
    static constexpr std::array kLocalLocks{"none", "flock", "posix", "all"};
    const nfs::Config& config = options.config;
    const MountSpec& spec = options.spec;
    std::vector<std::string> list;
    const auto add = [&](std::string_view name, const auto& value) {
        list.push_back(fmt::format("{}={}", name, value));
    };
    const auto toggle = [&](const std::string& name, bool on) { list.push_back(on ? name : "no" + name); };

    add("vers", config.minor_version ? fmt::format("4.{}", *config.minor_version) : "4");
    add("proto", fmt::format("{}{}", config.protocol == xprt::Protocol::rdma ? "rdma" : "tcp",
                             config.family == AF_INET6 ? "6" : ""));
    add("port", config.port);
    add("nconnect", config.nconnect);
    if (!config.remote_ports.empty()) add("remoteports", fmt::to_string(fmt::join(config.remote_ports, "~")));
    if (!config.local_ports.empty()) add("localports", fmt::to_string(fmt::join(config.local_ports, "~")));
    toggle("resvport", config.reserved_port);
    list.emplace_back(kRecoveries.at(static_cast<size_t>(config.recovery)));
    add("timeo", config.timeo.count() / 100);
    add("retrans", config.retrans);
    add("rsize", config.rsize);
    add("wsize", config.wsize);
    add("buffers", config.buffer_bytes);
    add("copy_threads", spec.copy_threads);
    list.emplace_back(config.sync ? "sync" : "async");
    add("acregmin", config.acregmin.count());
    add("acregmax", config.acregmax.count());
    add("acdirmin", config.acdirmin.count());
    add("acdirmax", config.acdirmax.count());
    toggle("cto", config.cto);
    add("lookupcache", kLookupCaches.at(static_cast<size_t>(config.lookup_cache)));
    toggle("rdirplus", config.readdir_plus);
    toggle("delegations", config.delegations);
    toggle("prefetch", config.prefetch);
    add("local_lock", kLocalLocks.at((spec.local_flock ? 1 : 0) + (spec.local_posix_locks ? 2 : 0)));
    add("sec", "sys");
    add("permissions", spec.kernel_permissions ? "kernel" : "server");
    toggle("acl", config.acl);
    if (spec.shared) list.emplace_back("allow_other");
    return list;
}

std::string options_help() {
    constexpr size_t kColumn = 24;
    std::string active = "Options (-o), with their defaults. The last of a kind wins.\n";
    std::string harmless = "\nAccepted without effect:\n";
    for (const Option& option : option_table()) {
        const std::string gap = option.forms.size() < kColumn
                                    ? std::string(kColumn - option.forms.size(), ' ')
                                    : fmt::format("\n{:{}}", "", kColumn + 2);
        (option.apply ? active : harmless) += fmt::format("  {}{}{}\n", option.forms, gap, option.help);
    }
    return active + harmless;
}

}  // namespace fuse
