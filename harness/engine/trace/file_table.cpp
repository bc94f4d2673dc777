#include "file_table.hpp"

namespace crashline
{

namespace
{

constexpr uint64_t MODE_MAX = 07777;
// Past a file's largest size, so that a recovery can make it grow.
constexpr uint64_t SPARE_BYTES = 4 << 20;

// NO_FILE is written as 0.
void encode_file(Encoder &out, uint32_t file)
{
    out.number(static_cast<uint32_t>(file + 1));
}

uint32_t decode_file(Decoder &in, const FileTable &table)
{
    return in.number(table.files.size()) - 1;
}

bool is_plain_name(const std::string &text)
{
    return !text.empty() && text.size() < CL_NAME_BYTES && text != "." && text != ".." &&
           text.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
}

FileEntry decode_entry(Decoder &in, size_t pools)
{
    FileEntry file{static_cast<cl_file_type>(in.number(CL_OUTER_FOLDER)),
                   static_cast<uint32_t>(in.number(pools - 1)),
                   in.number(MODE_MAX),
                   in.number(POOL_MAX_BYTES),
                   in.number(POOL_MAX_BYTES),
                   in.number(1) != 0,
                   std::string(text_of(in.sized()))};
    require(file.bytes <= file.largest_bytes, "a file is larger than its largest size");
    require(file.target.empty() == (file.type != CL_SYMBOLIC_LINK), "a link has no valid target");
    return file;
}

// A pool's own path leads to one folder throughout, or else only to regular files.
void check_binding(const FileTable &table, Binding binding)
{
    const auto is = [&](uint32_t file, cl_file_type type) {
        return file != NO_FILE && table.files[file].type == type;
    };
    require(!is(binding.file, CL_OUTER_FOLDER), "a name leads to a folder outside the pools");
    if (binding.name < table.pools)
        require(is(table.names[binding.name].file, CL_FOLDER)
                    ? binding.file == table.names[binding.name].file
                    : binding.file == NO_FILE || is(binding.file, CL_REGULAR_FILE),
                "a pool changes its type");
}

FileChange decode_change(Decoder &in, const FileTable &table)
{
    FileChange change{static_cast<cl_change>(in.number(CL_SET_MODE))};
    if (change.kind >= CL_SET_SIZE) {
        change.file = decode_file(in, table);
        require(change.file != NO_FILE, "a change names no file");
        change.value = in.number(change.kind == CL_SET_SIZE ? table.files[change.file].largest_bytes
                                                            : MODE_MAX);
        return change;
    }
    for (uint64_t count = in.number(2); count > 0; count--) {
        const auto name = static_cast<uint32_t>(in.number(table.names.size() - 1));
        check_binding(table, change.bindings.emplace_back(name, decode_file(in, table)));
    }
    require(change.bindings.size() == 1 ||
                (change.bindings.size() == 2 && change.bindings[0].name != change.bindings[1].name),
            "a change has no valid names");
    return change;
}

} // namespace

void FileTable::encode(Encoder &out) const
{
    out.number(files.size());
    for (const FileEntry &file : files) {
        for (const uint64_t field : std::initializer_list<uint64_t>{
                 file.type, file.pool, file.mode, file.bytes, file.largest_bytes, file.is_written})
            out.number(field);
        out.sized(bytes_of(file.target));
    }
    out.number(names.size());
    for (const Name &name : names) {
        encode_file(out, name.folder);
        out.sized(bytes_of(name.text));
        encode_file(out, name.file);
    }
    out.number(changes.size() - 1);
    for (const FileChange &change : std::span(changes).subspan(1)) {
        out.number(change.kind);
        if (change.kind >= CL_SET_SIZE) {
            encode_file(out, change.file);
            out.number(change.value);
            continue;
        }
        out.number(change.bindings.size());
        for (const Binding &binding : change.bindings) {
            out.number(binding.name);
            encode_file(out, binding.file);
        }
    }
}

FileTable FileTable::decode(Decoder &in, size_t pools)
{
    require(pools > 0 && pools < CL_POOLS_MAX, "its files are in no pools, or too many");
    FileTable table{.pools = pools};
    for (uint64_t count = in.number(CL_FILES_MAX); count > 0; count--)
        table.files.push_back(decode_entry(in, pools));
    require(table.files.size() >= CL_POOLS_MAX, "it has too few files");
    for (uint64_t count = in.number(CHANGES_MAX); count > 0; count--) {
        const auto number = static_cast<uint32_t>(table.names.size());
        const Name &name = table.names.emplace_back(
            Name{decode_file(in, table), std::string(text_of(in.sized())), decode_file(in, table)});
        require(number < pools ? name.folder == NO_FILE
                               : name.folder != NO_FILE && is_plain_name(name.text) &&
                                     table.files[name.folder].type == CL_FOLDER,
                "a name is not one within a folder");
        check_binding(table, {number, name.file});
    }
    require(table.names.size() >= pools, "a pool has no name");
    for (uint64_t count = in.number(CHANGES_MAX); count > 0; count--)
        table.changes.push_back(decode_change(in, table));
    return table;
}

FileTree::FileTree(FileTable table)
    : FileTable(std::move(table)), placed_(files.size()), image_bytes_(pools),
      changes_of_name_(names.size()), successors_(changes.size())
{
    place_files();
    image_bytes_.push_back(name_change_offset(changes.size()));
    for (auto name = static_cast<uint32_t>(pools); name < names.size(); name++) {
        require(names_by_place_.try_emplace({names[name].folder, names[name].text}, name).second,
                "a folder has a name twice");
        placed_[names[name].folder].entries.push_back(name);
    }
    for (uint32_t change = 1; change < changes.size(); change++)
        index_change(change);
    find_hard_links();
    for (uint32_t file = 0; file < files.size(); file++)
        if (is_changing(file))
            changing_files_.push_back(file);
}

void FileTree::place_files()
{
    for (uint32_t number = 0; number < files.size(); number++) {
        const FileEntry &file = files[number];
        if (file.type != CL_REGULAR_FILE)
            continue;
        uint64_t &used = image_bytes_[file.pool];
        placed_[number].start = pool_start(file.pool) + used;
        placed_[number].room = whole_pages(file.largest_bytes) + SPARE_BYTES;
        files_by_start_[placed_[number].start] = number;
        used += placed_[number].room;
        require(used <= POOL_MAX_BYTES, "the files of a pool are too large");
    }
}

void FileTree::index_change(uint32_t number)
{
    const FileChange &change = changes[number];
    if (change.kind == CL_SET_MODE) {
        placed_[change.file].mode_changes.push_back(number);
    } else if (change.kind == CL_SET_SIZE) {
        placed_[change.file].size_changes.push_back(number);
        rearranged_pools_ |= pool_bit(files[change.file].pool);
    } else {
        name_changes_.push_back(number);
    }
    for (const auto [name, file] : change.bindings) {
        std::vector<uint32_t> &earlier = changes_of_name_[name];
        if (earlier.empty())
            changing_names_.push_back(name);
        else
            successors_[earlier.back()].push_back(number);
        earlier.push_back(number);
        rearranged_pools_ |= pool_bit(name < pools ? name : files[names[name].folder].pool);
    }
}

void FileTree::find_hard_links()
{
    std::vector<uint32_t> links(files.size()); // that were not made by moving another
    for (uint32_t name = 0; name < names.size(); name++) {
        if (const uint32_t file = names[name].file; file != NO_FILE) {
            placed_[file].hard_links.push_back(name);
            links[file]++;
        }
    }
    for (const FileChange &change : changes) {
        for (const auto [name, file] : change.bindings) {
            if (file != NO_FILE) {
                placed_[file].hard_links.push_back(name);
                links[file] += change.kind < CL_RENAME || change.bindings.size() == 1;
            }
        }
    }
    for (uint32_t file = 0; file < files.size(); file++)
        if (links[file] < 2)
            placed_[file].hard_links = {};
}

uint32_t FileTree::file_at(uint64_t offset) const
{
    auto next = files_by_start_.upper_bound(offset);
    if (next == files_by_start_.begin())
        return NO_FILE;
    const auto [start, file] = *--next;
    return offset - start < placed_[file].room ? file : NO_FILE;
}

std::optional<uint32_t> FileTree::find_name(uint32_t folder, std::string_view text) const
{
    const auto found = names_by_place_.find({folder, std::string(text)});
    return found == names_by_place_.end() ? std::nullopt : std::optional(found->second);
}

} // namespace crashline
