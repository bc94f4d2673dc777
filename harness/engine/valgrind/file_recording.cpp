#include "file_recording.hpp"

#include <fcntl.h>

namespace crashline
{

namespace
{

constexpr uint64_t HELD_MAX_BYTES = 256 << 20;

template <class T> Bytes bytes_of_value(const T &value)
{
    return {reinterpret_cast<const uint8_t *>(&value), sizeof value};
}

// Another record of the same call.
ThreadRecord like(const ThreadRecord &record, uint8_t kind, uint8_t flags, uint64_t offset,
                  Bytes payload)
{
    return {record.thread, {kind, flags, 0, record.head.stack, offset}, payload};
}

[[noreturn]] void does_not_add_up(const std::string &difference)
{
    throw Error("the recorded stores do not add up to the final pool: " + difference +
                ". Something that cannot be recorded wrote there, such as a process outside the "
                "workload. Keep such writers away from the pool.");
}

} // namespace

FileRecording::FileRecording(const Session &session, std::vector<std::string> pool_paths,
                             const std::string &scratch_path, Heartbeat heartbeat)
    : pool_paths_(std::move(pool_paths)), heartbeat_(std::move(heartbeat)),
      on_disk_(session->mode & CL_MODE_DISK), scan_(scan_pools(pool_paths_, heartbeat_)),
      contents_(scratch_path), files_(table_.files.size())
{
    std::vector<cl_pool> files;
    for (uint32_t file = 0; file < files_.size(); file++) {
        const FileEntry &entry = table_.files[file];
        files_[file].bytes = entry.bytes;
        files.push_back({.exists = scan_.files[file].inode != 0,
                         .type = static_cast<uint16_t>(entry.type),
                         .mode = static_cast<uint16_t>(entry.mode),
                         .device = scan_.files[file].device,
                         .inode = scan_.files[file].inode,
                         .bytes = entry.bytes});
    }
    session.follow_files(files);
    for (uint32_t number = 0; number < table_.names.size(); number++) {
        const Name &name = table_.names[number];
        named_.push_back(name.file);
        if (name.file != NO_FILE)
            files_[name.file].name = number;
        if (number >= table_.pools)
            names_[{name.folder, name.text}] = number;
        else
            session->pool_places[number] = {static_cast<int32_t>(name.file),
                                            static_cast<int32_t>(scan_.outer_folders[number])};
    }
}

void FileRecording::read_initial_data(const std::function<void(uint64_t, Bytes)> &visit)
{
    for (uint32_t file = 0; file < files_.size(); file++) {
        if (files_[file].bytes == 0)
            continue;
        const std::string &path = scan_.files[file].path;
        each_data_page(File(path, O_RDONLY, path), files_[file].bytes, heartbeat_,
                       [&](uint64_t offset, Bytes page) {
                           contents_.write(pool_start(file) + offset, page);
                           visit(pool_start(file) + offset, page);
                       });
    }
}

void FileRecording::take(const ThreadRecord &record, const Pass &pass)
{
    const cl_record &head = record.head;
    moment_++;
    if (head.kind == CL_SYNC_BEGINS)
        sync_moments_[record.thread] = moment_;
    if (head.kind == CL_NEW_FILE)
        add_file(record);
    else if (head.kind == CL_NAMES)
        change_names(record, pass);
    else if (head.kind == CL_SYNC && head.flags == CL_SYNC_ALL)
        sync_all(record, pass);
    else if (!record.is_of_file())
        pass(record);
    else if (const uint32_t file = pool_of(head.offset); is_held(file))
        hold(file, record);
    else
        take_of_file(file, record, pass);
}

void FileRecording::take_of_file(uint32_t file, const ThreadRecord &record, const Pass &pass)
{
    switch (record.head.kind) {
    case CL_STORE:
        return store(file, record, pass);
    case CL_RESIZE:
        return resize(file, record, pass);
    case CL_SYNC:
        return sync(file, record, pass);
    case CL_NEW_MODE:
        return add_change({CL_SET_MODE, {}, file, within_pool(record.head.offset)}, {}, record,
                          pass);
    default:
        return pass(record);
    }
}

void FileRecording::add_file(const ThreadRecord &record)
{
    const size_t file = pool_of(record.head.offset);
    files_.resize(file + 1);
    table_.files.resize(file + 1);
    table_.files[file] = {.type = static_cast<cl_file_type>(record.head.flags),
                          .mode = within_pool(record.head.offset),
                          .target = std::string(text_of(record.payload))};
}

// No crash state shows a file before it has a name, so its records may as well come just then. On
// persistent memory they cannot, since they would be parted from their fences.
bool FileRecording::is_held(uint32_t file) const
{
    return on_disk_ && table_.files.at(file).type == CL_REGULAR_FILE &&
           files_[file].name == NO_FILE;
}

void FileRecording::hold(uint32_t file, const ThreadRecord &record)
{
    std::vector<Held> &held = files_[file].held;
    const uint64_t bytes = sizeof(Held) + record.payload.size();
    if (held_bytes_ + bytes > HELD_MAX_BYTES) {
        Followed &largest = *std::ranges::max_element(files_, {}, &Followed::held_bytes);
        held_bytes_ -= largest.held_bytes;
        largest = {.has_lost_records = true};
    }
    if (files_[file].has_lost_records)
        return;
    held_bytes_ += bytes;
    files_[file].held_bytes += bytes;
    if (record.head.kind == CL_SYNC && record.head.flags != CL_SYNC_WRITE) {
        const uint64_t began = sync_moments_[record.thread];
        held.insert(std::ranges::upper_bound(held, began, {}, &Held::moment),
                    {record.thread, began, {.kind = CL_SYNC_BEGINS}, {}});
    }
    held.push_back(
        {record.thread, moment_, record.head, {record.payload.begin(), record.payload.end()}});
}

void FileRecording::release(uint32_t file, const Pass &pass)
{
    if (files_[file].has_lost_records)
        throw Error(
            "the workload wrote more than 256 MiB beside the pools before it renamed a file "
            "to one, which is the limit. Give --pool a folder that holds both names.");
    for (const Held &held : std::exchange(files_[file].held, {}))
        take({held.thread, held.head, held.payload}, pass);
    held_bytes_ -= std::exchange(files_[file].held_bytes, 0);
}

uint32_t FileRecording::number_of_name(const cl_binding &binding)
{
    if (binding.pool >= 0)
        return binding.pool;
    const auto [found, is_new] =
        names_.try_emplace({binding.folder, binding.name}, table_.names.size());
    if (is_new) {
        table_.names.push_back({found->first.first, found->first.second});
        named_.push_back(NO_FILE);
    }
    return found->second;
}

void FileRecording::change_names(const ThreadRecord &record, const Pass &pass)
{
    FileChange change{static_cast<cl_change>(record.head.flags)};
    std::vector<uint32_t> folders;
    for (Decoder decoder(record.payload); !decoder.done();) {
        const auto binding = decoder.fixed<cl_binding>();
        const auto [name, file] =
            change.bindings.emplace_back(number_of_name(binding), binding.file);
        folders.push_back(binding.folder);
        named_[name] = file;
        if (file != NO_FILE && std::exchange(files_[file].name, name) == NO_FILE) {
            table_.files[file].pool =
                name < table_.pools ? name : table_.files[binding.folder].pool;
            release(file, pass);
        }
    }
    if (change.bindings[0].file == NO_FILE)
        std::ranges::reverse(change.bindings);
    add_change(std::move(change), {folders.front(), folders.back()}, record, pass);
}

// A sync of either file of `synced_by` makes the change durable.
void FileRecording::add_change(FileChange change, std::array<uint32_t, 2> synced_by,
                               const ThreadRecord &record, const Pass &pass)
{
    const uint64_t number = table_.changes.size();
    if (number > CHANGES_MAX || table_.pools == CL_POOLS_MAX)
        throw Error("the workload changes names and sizes more than 16,777,215 times, or in more "
                    "than 63 pools, which are the limits. Use a smaller workload, or fewer pools.");
    const auto put = [&](uint8_t flags, uint64_t offset, uint64_t word) {
        pass(like(record, CL_STORE, CL_STORE_KERNEL | flags, pool_start(table_.pools) + offset,
                  bytes_of_value(word)));
    };
    const uint64_t word = ChangeWord{static_cast<uint32_t>(number), synced_by}.packed();
    if (change.kind == CL_SET_SIZE)
        put(CL_STORE_SIZE, size_offset(change.file), word);
    else if (change.kind != CL_SET_MODE)
        put(CL_STORE_NAME, name_change_offset(number), word);
    put(CL_STORE_COUNT | (change.kind == CL_SET_MODE ? 0 : CL_STORE_JOINED), COUNT_OFFSET, number);
    table_.changes.push_back(std::move(change));
}

// Stores zeros over what was cut off the file, up to `end`.
void FileRecording::clear(uint32_t file, uint64_t end, uint8_t role, const ThreadRecord &record,
                          const Pass &pass)
{
    static constexpr std::array<uint8_t, PAGE_BYTES> ZEROS{};
    Extent &cut_off = files_[file].cut_off;
    end = std::clamp(end, cut_off.start, cut_off.end);
    uint8_t flags = CL_STORE_KERNEL | role;
    for (const Extent &part : contents_.data_in(
             pool_start(file) + std::exchange(cut_off.start, end), pool_start(file) + end)) {
        const Bytes zeros = Bytes(ZEROS).first(part.end - part.start);
        contents_.write(part.start, zeros);
        table_.files[file].is_written = true;
        pass(like(record, CL_STORE, flags, part.start, zeros));
        flags |= CL_STORE_JOINED;
    }
}

void FileRecording::store(uint32_t file, const ThreadRecord &record, const Pass &pass)
{
    const uint64_t start = within_pool(record.head.offset);
    const uint64_t end = start + record.payload.size();
    // No zeros may come between the pieces of a long write, which are joined.
    clear(file, record.payload.size() < CL_PAYLOAD_MAX_BYTES ? end : UINT64_MAX, 0, record, pass);
    contents_.write(record.head.offset, record.payload);
    FileEntry &entry = table_.files[file];
    entry.is_written = true;
    entry.largest_bytes = std::max(entry.largest_bytes, end);

    const uint64_t within = std::clamp(files_[file].bytes, start, end) - start;
    if (within > 0)
        pass({record.thread, record.head, record.payload.first(within)});
    if (within < record.payload.size())
        pass(like(record, CL_STORE,
                  record.head.flags | CL_STORE_APPENDED | (within > 0 ? CL_STORE_JOINED : 0),
                  record.head.offset + within, record.payload.subspan(within)));
}

void FileRecording::resize(uint32_t file, const ThreadRecord &record, const Pass &pass)
{
    Followed &followed = files_[file];
    const uint64_t bytes = within_pool(record.head.offset);
    clear(file, bytes, 0, record, pass);
    add_change({CL_SET_SIZE, {}, file, bytes}, {file, file}, record, pass);
    table_.files[file].largest_bytes = std::max(table_.files[file].largest_bytes, bytes);
    if (const uint64_t before = std::exchange(followed.bytes, bytes); bytes < before) {
        followed.cut_off = {bytes, std::max(before, followed.cut_off.end)};
        followed.cut_at = moment_;
    }
    if (!on_disk_) // P11
        clear(file, UINT64_MAX, CL_STORE_CLEARED, record, pass);
}

void FileRecording::clear_after_sync(uint32_t file, const ThreadRecord &record, const Pass &pass)
{
    if (record.head.flags == CL_SYNC_WRITE || files_[file].cut_at < sync_moments_[record.thread])
        clear(file, UINT64_MAX, CL_STORE_CLEARED, record, pass);
}

void FileRecording::sync(uint32_t file, const ThreadRecord &record, const Pass &pass)
{
    const FileEntry &entry = table_.files[file];
    const uint64_t end = whole_pages(entry.largest_bytes);
    uint64_t bytes = end - std::min(end, within_pool(record.head.offset));
    if (record.head.flags != CL_FSYNC)
        bytes = std::min(bytes, Decoder(record.payload).fixed<uint64_t>());
    const std::array<uint64_t, 3> words{bytes, 0, file};
    pass(like(record, CL_SYNC, record.head.flags,
              entry.type == CL_REGULAR_FILE ? record.head.offset : 0, bytes_of_value(words)));
    clear_after_sync(file, record, pass);
}

void FileRecording::sync_all(const ThreadRecord &record, const Pass &pass)
{
    pass(record);
    for (uint32_t file = 0; file < files_.size(); file++) {
        if (!files_[file].held.empty())
            hold(file, like(record, CL_SYNC, CL_FSYNC, pool_start(file), record.payload));
        clear_after_sync(file, record, pass);
    }
}

std::string FileRecording::path_of_name(uint32_t name) const
{
    std::string rest;
    for (size_t depth = 0; name >= table_.pools && depth <= FOLDER_DEPTH_MAX; depth++) {
        rest.insert(0, "/" + table_.names[name].text);
        name = files_[table_.names[name].folder].name;
    }
    return name < table_.pools ? pool_paths_[name] + rest : "";
}

std::string FileRecording::path_of(uint32_t file) const
{
    const uint32_t name = files_.at(file).name;
    return name != NO_FILE && named_[name] == file ? path_of_name(name) : "";
}

void FileRecording::verify_file(uint32_t ours, const FolderScan &found, uint32_t theirs) const
{
    const std::string &path = found.files[theirs].path;
    const FileEntry &entry = found.table.files[theirs];
    if (ours == NO_FILE || table_.files[ours].type != entry.type ||
        table_.files[ours].target != entry.target)
        does_not_add_up("no recorded call made " + path);
    if (entry.type != CL_REGULAR_FILE)
        return;
    const auto offset =
        entry.bytes == files_[ours].bytes
            ? contents_.first_difference(ours, File(path, O_RDONLY, path), heartbeat_)
            : std::min(entry.bytes, files_[ours].bytes);
    if (offset)
        does_not_add_up("they first differ at offset " + std::to_string(*offset) + " (" +
                        hex(*offset) + ") of " + path);
}

void FileRecording::verify() const
{
    const FolderScan found = scan_pools(pool_paths_, heartbeat_);
    std::vector<uint32_t> our_files(found.files.size(), NO_FILE); // by their numbers in the scan
    std::vector<bool> is_seen(named_.size());
    std::vector<bool> is_reached(files_.size());
    for (uint32_t number = 0; number < found.table.names.size(); number++) {
        const Name &theirs = found.table.names[number];
        if (theirs.file == NO_FILE)
            continue;
        uint32_t ours = NO_FILE;
        const auto known = number < table_.pools
                               ? names_.end()
                               : names_.find({our_files[theirs.folder], theirs.text});
        if (number < table_.pools || known != names_.end()) {
            const uint32_t name = number < table_.pools ? number : known->second;
            ours = named_[name];
            is_seen[name] = true;
        }
        verify_file(ours, found, theirs.file);
        our_files[theirs.file] = ours;
        is_reached[ours] = true;
    }
    for (uint32_t name = 0; name < named_.size(); name++)
        if (named_[name] != NO_FILE && !is_seen[name] &&
            (name < table_.pools || is_reached[table_.names[name].folder]))
            does_not_add_up("no recorded call removed " + path_of_name(name));
}

std::optional<FileTable> FileRecording::table() const
{
    const auto is_folder = [](const FileEntry &file) { return file.type == CL_FOLDER; };
    if (table_.changes.size() == 1 && std::ranges::none_of(table_.files, is_folder))
        return std::nullopt;
    try {
        return FileTree(table_);
    } catch (const Malformed &) {
        throw Error(
            "the files of a pool are larger than 1 TiB, with 4 MiB added for each, which is "
            "the limit. Use fewer or smaller ones.");
    }
}

} // namespace crashline
