#include "fuse/options/site_options.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <fstream>
#include <map>

#include "base/text.h"
#include "fuse/options/failure.h"

namespace fuse {

namespace {

// Without the blanks, quotes and brackets around it.
std::string bare(const std::string& text) {
    return boost::trim_copy_if(
        text, [](char c) { return std::string_view(" \t\r\"'[]").find(c) != std::string_view::npos; });
}

// Empty if there is nothing to say.
std::string as_option(std::string name, const std::string& value) {
    static const std::map<std::string, std::string> kNames{
        {"background", "bg"}, {"foreground", "fg"}, {"defaultproto", "proto"}};
    static const std::map<std::string, std::string> kOpposites{
        {"bg", "fg"}, {"fg", "bg"},      {"hard", "soft"},  {"soft", "hard"}, {"ro", "rw"},
        {"rw", "ro"}, {"sync", "async"}, {"async", "sync"}, {"sloppy", ""}};
    if (name == "defaultvers") return value == "4.1" ? "vers=4.1" : "";  // where negotiation starts
    if (kNames.contains(name)) name = kNames.at(name);
    const std::string lower = boost::to_lower_copy(value);
    if (lower == "true") return name;
    if (lower != "false") return name + "=" + (name.ends_with("context") ? '"' + value + '"' : lower);
    if (kOpposites.contains(name)) return kOpposites.at(name);
    return name.starts_with("no") ? name.substr(2) : "no" + name;
}

std::vector<std::filesystem::path> files_of(const std::filesystem::path& file) {
    std::vector<std::filesystem::path> files;
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(file.string() + ".d", absent)) {
        if (entry.path().extension() == ".conf") files.push_back(entry);
    }
    std::ranges::sort(files);
    files.insert(files.begin(), file);
    return files;
}

}  // namespace

std::string site_options(std::string_view server, std::string_view mountpoint,
                         const std::filesystem::path& file) {
    // From the weakest to the strongest. Defaultproto and Defaultvers are weaker than any.
    const std::array<std::string, 3> sections{"nfsmount_global_options ",
                                              boost::to_lower_copy(fmt::format("server {}", server)),
                                              boost::to_lower_copy(fmt::format("mountpoint {}", mountpoint))};
    std::multimap<ptrdiff_t, std::string> options;
    for (const std::filesystem::path& path : files_of(file)) {
        std::ifstream lines(path);
        const auto* section = sections.end();
        for (std::string line; std::getline(lines, line);) {
            line = boost::trim_copy(line.substr(0, line.find_first_of("#;")));
            if (line.starts_with('[')) {
                line = boost::to_lower_copy(bare(line));
                const size_t end = std::min(line.find_first_of(" \t\""), line.size());
                section = std::ranges::find(sections, line.substr(0, end) + " " + bare(line.substr(end)));
            } else if (section != sections.end() && !line.empty()) {
                const size_t equals = line.find('=');
                if (equals == std::string::npos) {
                    throw Failure(Exit::usage, "{}: '{}' is not of the form NAME=VALUE",
                                  base::printable(path.native()), base::printable(line));
                }
                const std::string name = boost::to_lower_copy(bare(line.substr(0, equals)));
                options.emplace(name.starts_with("default") ? -1 : section - sections.begin(),
                                as_option(name, bare(line.substr(equals + 1))));
            }
        }
    }
    std::vector<std::string> list;
    for (const auto& [strength, option] : options) {
        if (!option.empty()) list.push_back(option);
    }
    return fmt::to_string(fmt::join(list, ","));
}

Options parse_over_site_options(std::string_view source, std::string_view mountpoint, const std::string& list,
                                Invoker invoker) {
    const std::string site = site_options(parse_source(source).server, mountpoint);
    try {
        return parse_options(source, site + "," + list, invoker);
    } catch (const Failure& failure) {
        if (site.empty()) throw;
        throw Failure(failure.exit(), "{} ({} adds {})", failure.what(), kSiteFile, base::printable(site));
    }
}

}  // namespace fuse
