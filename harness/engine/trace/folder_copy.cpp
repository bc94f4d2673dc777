#include "folder_copy.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace crashline
{

namespace
{

constexpr uint64_t UNKNOWN_MODE = UINT64_MAX;

void must(int result, const std::string &path)
{
    if (result < 0)
        fail_with_errno("write " + path);
}

// No copy is set-user-ID, and we must be able to change what a folder holds.
mode_t shown_mode(uint64_t mode, bool is_folder)
{
    return (mode & ACCESSPERMS) | (is_folder ? S_IRWXU : 0);
}

// A page of zeros becomes a hole, as in a pool's image. `page` is within the file.
void copy_page(const File &file, uint64_t page, Bytes contents)
{
    if (!is_zero(contents) || fallocate(file.fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                        static_cast<off_t>(page * PAGE_BYTES), PAGE_BYTES) != 0)
        file.write_at(page * PAGE_BYTES, contents);
}

} // namespace

FolderCopy::FolderCopy(const FileTree &tree, const std::string &path,
                       std::vector<std::string> pool_names, const std::string &spare_path,
                       OnNewCopy on_new_copy)
    : tree_(tree), path_(path), root_(path), spare_(spare_path), pool_names_(std::move(pool_names)),
      on_new_copy_(std::move(on_new_copy)), copies_(tree.files.size() + tree.pools),
      shown_(tree.names.size(), NO_FILE)
{
    for (uint32_t pool = 0; pool < tree.pools; pool++) {
        if (!is_single_file(pool)) {
            missing_names_.push_back(pool);
            continue;
        }
        must(mknodat(root_.fd(), pool_names_[pool].c_str(), S_IFREG | S_IRUSR | S_IWUSR, 0), path);
        note_new_copy(copy_of_name(pool), root_, pool);
    }
}

bool FolderCopy::is_single_file(uint32_t name) const
{
    return name < tree_.pools && !tree_.is_folder(tree_.names[name].file);
}

bool FolderCopy::is_tracked(const FileTree &tree, size_t copy, bool tracks_all)
{
    return copy >= tree.files.size() || (tree.files[copy].type == CL_REGULAR_FILE &&
                                         (tracks_all || tree.files[copy].is_written));
}

size_t FolderCopy::copy_of_name(uint32_t name) const
{
    return is_single_file(name) ? tree_.files.size() + name : shown_[name];
}

const std::string &FolderCopy::text_of_name(uint32_t name) const
{
    return name < tree_.pools ? pool_names_[name] : tree_.names[name].text;
}

std::optional<Folder> FolderCopy::open_folder(uint32_t file) const
{
    if (copies_[file].names.empty())
        return std::nullopt;
    const uint32_t name = copies_[file].names[0];
    if (name < tree_.pools)
        return root_.enter(text_of_name(name));
    const std::optional<Folder> outer = open_folder(tree_.names[name].folder);
    return outer ? outer->enter(text_of_name(name)) : std::nullopt;
}

Folder FolderCopy::folder_of(uint32_t name) const
{
    if (name < tree_.pools)
        return Folder(path_);
    std::optional<Folder> folder = open_folder(tree_.names[name].folder);
    if (!folder)
        throw Error("a folder of the crash image in " + path_ +
                    " has gone. Keep other programs away from it.");
    return std::move(*folder);
}

void FolderCopy::note_new_copy(size_t number, const Folder &folder, uint32_t name)
{
    const std::string &text = text_of_name(name);
    const Descriptor made(openat(folder.fd(), text.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    struct stat status{};
    must(fstat(made.get(), &status), folder.path_of(text));
    copies_[number] = {shown_[name], {name}, status.st_dev, status.st_ino, 0, UNKNOWN_MODE};
    distrust_contents(number);
    if (on_new_copy_)
        on_new_copy_(number, made.get());
}

bool FolderCopy::pools_are_in_place() const
{
    for (uint32_t pool = 0; pool < tree_.pools; pool++) {
        const auto status = (absent_ & pool_bit(pool) ? spare_ : root_).status(pool_names_[pool]);
        if (!status || status->st_ino != copies_[copy_of_name(pool)].inode)
            return false;
    }
    return true;
}

void FolderCopy::distrust_contents(size_t copy)
{
    copies_[copy].is_stale = true;
    copies_[copy].mode = UNKNOWN_MODE;
    stale_copies_.insert(copy);
}

void FolderCopy::discard_entry(uint32_t folder, const std::string &text)
{
    if (const std::optional<Folder> real = open_folder(folder))
        real->remove(text);
    if (const auto name = tree_.find_name(folder, text); name && shown_[*name] != NO_FILE) {
        forget(*name);
        missing_names_.push_back(*name);
    }
}

void FolderCopy::discard_beside_pools()
{
    for (const std::string &text : root_.names()) {
        const size_t pool = std::ranges::find(pool_names_, text) - pool_names_.begin();
        if (pool == tree_.pools || (absent_ & pool_bit(pool)))
            root_.remove(text);
        else
            copies_[copy_of_name(pool)].mode = UNKNOWN_MODE;
    }
}

void FolderCopy::discard_all()
{
    for (uint32_t pool = 0; pool < tree_.pools; pool++) {
        distrust_contents(copy_of_name(pool));
        if (is_single_file(pool))
            continue;
        const uint32_t file = shown_[pool];
        must(fchmodat(root_.fd(), pool_names_[pool].c_str(), S_IRWXU, 0), path_);
        for (const std::string &text : open_folder(file).value().names())
            discard_entry(file, text);
        for (const uint32_t name : tree_.placed(file).entries)
            discard_entry(file, tree_.names[name].text);
    }
}

// The real name has gone, with all beneath it.
void FolderCopy::forget(uint32_t name)
{
    const uint32_t file = std::exchange(shown_[name], NO_FILE);
    if (file == NO_FILE)
        return;
    std::erase(copies_[file].names, name);
    distrust_contents(file);
    for (const uint32_t entry : tree_.placed(file).entries)
        forget(entry);
}

void FolderCopy::make(const Folder &folder, uint32_t name, const FolderState &state, size_t depth)
{
    const uint32_t file = state.file_of(name);
    // Only an image that has been altered gives a folder two names.
    if (file == NO_FILE || (tree_.is_folder(file) && !copies_[file].names.empty()))
        return;
    if (depth > FOLDER_DEPTH_MAX)
        throw Error("the folders are more than 256 deep, which is the limit. Use fewer levels.");
    const FileEntry &entry = tree_.files[file];
    const std::string &text = text_of_name(name);
    shown_[name] = file;
    if (std::vector<uint32_t> &names = copies_[file].names; !names.empty()) {
        must(linkat(folder_of(names[0]).fd(), text_of_name(names[0]).c_str(), folder.fd(),
                    text.c_str(), 0),
             folder.path_of(text));
        names.push_back(name);
        return;
    }
    if (entry.type == CL_SYMBOLIC_LINK)
        must(symlinkat(entry.target.c_str(), folder.fd(), text.c_str()), folder.path_of(text));
    else if (entry.type == CL_FOLDER)
        must(mkdirat(folder.fd(), text.c_str(), S_IRWXU), folder.path_of(text));
    else
        must(mknodat(folder.fd(), text.c_str(), S_IFREG | S_IRUSR | S_IWUSR, 0),
             folder.path_of(text));
    note_new_copy(file, folder, name);
    if (const auto inner = entry.type == CL_FOLDER ? folder.enter(text) : std::nullopt)
        for (const uint32_t within : tree_.placed(file).entries)
            make(*inner, within, state, depth + 1);
}

void FolderCopy::show_names(const FolderState &state)
{
    for (const uint32_t name : tree_.changing_names()) {
        const uint32_t file = state.file_of(name);
        if (name < tree_.pools || file == shown_[name])
            continue;
        if (shown_[name] != NO_FILE) {
            folder_of(name).remove(text_of_name(name));
            forget(name);
        }
        missing_names_.push_back(name);
    }
    for (const uint32_t name : std::exchange(missing_names_, {})) {
        const uint32_t folder = tree_.names[name].folder;
        if (shown_[name] == NO_FILE && (folder == NO_FILE || !copies_[folder].names.empty()))
            make(folder_of(name), name, state, 0);
    }
    for (uint32_t pool = 0; pool < tree_.pools; pool++)
        if (is_single_file(pool))
            show_single_file(pool, state.file_of(pool));
}

void FolderCopy::set_present(uint32_t pool, bool is_present)
{
    if (is_present == !(absent_ & pool_bit(pool)))
        return;
    const char *name = pool_names_[pool].c_str();
    must(renameat((is_present ? spare_ : root_).fd(), name, (is_present ? root_ : spare_).fd(),
                  name),
         root_.path_of(name));
    absent_ ^= pool_bit(pool);
}

void FolderCopy::show_absent_pools()
{
    for (uint32_t pool = 0; pool < tree_.pools; pool++)
        set_present(pool, true);
}

void FolderCopy::show_single_file(uint32_t pool, uint32_t file)
{
    set_present(pool, file != NO_FILE);
    if (std::exchange(shown_[pool], file) != file) {
        copies_[copy_of_name(pool)].file = file;
        distrust_contents(copy_of_name(pool));
    }
}

File FolderCopy::open_to_write(const Copy &copy) const
{
    const Folder folder = folder_of(copy.names[0]);
    const std::string &text = text_of_name(copy.names[0]);
    const auto status = folder.status(text);
    if (!status || status->st_ino != copy.inode)
        throw Error(folder.path_of(text) + " has been replaced. Keep other programs away from it.");
    if (!(status->st_mode & S_IWUSR))
        must(fchmodat(folder.fd(), text.c_str(), S_IWUSR, 0), folder.path_of(text));
    return {text, O_WRONLY | O_NOFOLLOW, "a crash image", folder.fd()};
}

// `changed_pages` are numbered within the file.
void FolderCopy::update(Copy &copy, const FolderState &state, const Image &image,
                        std::span<const uint64_t> changed_pages)
{
    const bool is_stale = std::exchange(copy.is_stale, false);
    if (copy.names.empty() || copy.file == NO_FILE)
        return;
    const FileEntry &entry = tree_.files[copy.file];
    const uint64_t bytes = state.size_of(copy.file);
    const mode_t mode = shown_mode(state.mode_of(copy.file), entry.type == CL_FOLDER);
    if (entry.type == CL_FOLDER && copy.mode != mode) {
        const Folder folder = folder_of(copy.names[0]);
        if (const std::string &text = text_of_name(copy.names[0]); folder.enter(text))
            must(fchmodat(folder.fd(), text.c_str(), mode, 0), folder.path_of(text));
        copy.mode = mode;
    }
    if (entry.type != CL_REGULAR_FILE ||
        (!is_stale && copy.bytes == bytes && copy.mode == mode && changed_pages.empty()))
        return;

    const File real = open_to_write(copy);
    const uint64_t start = tree_.placed(copy.file).start;
    const PoolImage &pool = image.pools()[pool_of(start)];
    const uint64_t kept = is_stale ? 0 : std::min(copy.bytes, bytes);
    if (is_stale)
        real.resize(0);
    real.resize(bytes);
    const auto contents = [&](uint64_t page) {
        return pool.page_bytes(within_pool(start) / PAGE_BYTES + page)
            .first(std::min(PAGE_BYTES, bytes - page * PAGE_BYTES));
    };
    for (const uint64_t page : changed_pages)
        if (page * PAGE_BYTES < kept)
            copy_page(real, page, contents(page));
    if (kept % PAGE_BYTES != 0)
        copy_page(real, kept / PAGE_BYTES, contents(kept / PAGE_BYTES));
    pool.each_data_run(
        within_pool(start) + whole_pages(kept), within_pool(start) + bytes,
        [&](uint64_t offset, Bytes run) { real.write_at(offset - within_pool(start), run); });
    must(fchmod(real.fd(), mode), real.label());
    copy.bytes = bytes;
    copy.mode = mode;
}

void FolderCopy::show_contents(const FolderState &state, Image &image)
{
    std::map<uint32_t, std::vector<uint64_t>> pages; // by file
    for (size_t pool = 0; pool < tree_.pools; pool++) {
        for (const uint64_t page : image.pools()[pool].take_changed_pages()) {
            const uint64_t offset = pool_start(pool) + page * PAGE_BYTES;
            if (const uint32_t file = tree_.file_at(offset); file != NO_FILE)
                pages[file].push_back((offset - tree_.placed(file).start) / PAGE_BYTES);
        }
    }
    for (uint32_t pool = 0; pool < tree_.pools; pool++)
        if (is_single_file(pool) && shown_[pool] != NO_FILE)
            update(copies_[copy_of_name(pool)], state, image, pages[shown_[pool]]);
    for (const auto &[file, changed] : pages)
        update(copies_[file], state, image, changed);
    for (const size_t copy : std::exchange(stale_copies_, {}))
        update(copies_[copy], state, image, {});
    for (const uint32_t file : tree_.changing_files())
        update(copies_[file], state, image, {});
}

void FolderCopy::show(Image &image)
{
    const FolderState state(tree_, image);
    show_names(state);
    show_contents(state, image);
}

} // namespace crashline
