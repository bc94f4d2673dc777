#include "tracker.hpp"

#include <algorithm>
#include <bit>

namespace crashline
{

namespace
{

// Where Valgrind puts a program, and where its libraries, heap, stacks and mappings.
constexpr uint64_t PROGRAM_START = 0x108000;
constexpr uint64_t MAPPINGS_START = 0x4000000;
constexpr uint64_t MAPPINGS_END = 1ULL << 47;

// Offsets in a pool are often as low as the program, so its range is exact.
std::function<bool(uint64_t)> address_test(const cl_tracking &tracking)
{
    return [program_end = tracking.program_end,
            used = std::to_array(tracking.used_regions)](uint64_t value) {
        return (value >= PROGRAM_START && value <= program_end) ||
               (value >= MAPPINGS_START && value < MAPPINGS_END &&
                used.at(cl_address_region(value)));
    };
}

} // namespace

Tracker::Tracker(const std::string &path, uint32_t mode, const std::vector<uint64_t> &pool_bytes)
    : session_(path, CL_MODE_TRACK | mode, pool_bytes)
{
    session_.reserve(&session_.tracking(), offsetof(cl_tracking, touches));
    for (const cl_pool &pool : std::span(session_->pools, pool_bytes.size()))
        table_starts_.push_back(pool.table_start);
}

void Tracker::follow(const FileTree &tree, const FolderCopy &copy, bool tracks_all)
{
    std::vector<cl_pool> files;
    const auto add = [&](size_t number) {
        const FolderCopy::Copy &real = copy.copies()[number];
        if (real.names.empty() || real.file == NO_FILE)
            return;
        if (real.names[0] < tree.pools)
            session_->pool_places[real.names[0]].file = static_cast<int32_t>(files.size());
        const FileTree::PlacedFile &placed = tree.placed(real.file);
        files.push_back({.exists = 1,
                         .type = static_cast<uint16_t>(tree.files[real.file].type),
                         .mode = static_cast<uint16_t>(real.mode),
                         .device = real.device,
                         .inode = real.inode,
                         .bytes = real.bytes,
                         .table_start = table_starts_[pool_of(placed.start)] +
                                        within_pool(placed.start) / PAGE_BYTES,
                         .table_pages = placed.room / PAGE_BYTES,
                         .image_start = placed.start});
    };
    std::ranges::fill(session_->pool_places, cl_pool_place{-1, -1});
    for (const uint32_t file : tree.changing_files())
        if (!tracks_all && tree.files[file].is_written)
            add(file);
    for (size_t number = tracks_all ? 0 : tree.files.size(); number < copy.copies().size();
         number++)
        add(number);
    session_.follow_files(files);
    session_.tracking().lookups = {};
}

uint32_t &Tracker::table_entry(uint64_t offset) const
{
    const uint64_t page = table_starts_[pool_of(offset)] + within_pool(offset) / PAGE_BYTES;
    return reinterpret_cast<uint32_t *>(&session_.tracking() + 1)[page];
}

void Tracker::catch_up(const WatchedBytes &watched)
{
    cl_tracking &tracking = session_.tracking();
    for (; entries_applied_ < watched.entries().size(); entries_applied_++) {
        const auto [line, bytes] = watched.entries()[entries_applied_];
        uint32_t &entry = table_entry(line);
        if (entry == 0 && slots_used_ < CL_SLOTS_MAX) {
            session_.reserve(&tracking.slots[slots_used_], sizeof(cl_slot));
            entry = ++slots_used_;
        } else if (entry == 0) {
            entry = CL_SLOT_NONE;
        }
        for (size_t word = 0; word < LINE_WORDS && entry != CL_SLOT_NONE; word++)
            tracking.slots[entry - 1].watched[line % PAGE_BYTES / WORD_BYTES + word] |=
                static_cast<uint8_t>(bytes >> word * WORD_BYTES);
    }
    // A run touches a byte at most once, and usually a word at once.
    const uint64_t likely = std::min<uint64_t>(watched.count() / 4, CL_TOUCHES_MAX);
    if (likely > touches_reserved_)
        session_.reserve(tracking.touches, sizeof(uint64_t) * (touches_reserved_ = likely));
}

// A fork server has begun a path of its own, and never ends it.
void Tracker::begin_code_path()
{
    session_.tracking().code_path = 0;
    session_.tracking().open_code_paths = 0;
}

bool Tracker::began_by_reading(const WatchedBytes &watched) const
{
    const cl_tracking &tracking = session_.tracking();
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < std::min<uint32_t>(tracking.first_call_touches, CL_TOUCHES_MAX); i++)
        bytes += std::popcount(tracking.touches[i] & 0xff);
    return bytes >= watched.count();
}

// A process that was killed may have made a store that it had no time to list.
std::optional<std::vector<uint64_t>> Tracker::take_written_pages()
{
    cl_tracking &tracking = session_.tracking();
    const uint32_t count = std::exchange(tracking.written_page_count, 0);
    if (std::exchange(tracking.has_unlisted_writes, 0) || tracking.open_code_paths != 0 ||
        tracking.unfollowed || session_->refused)
        return std::nullopt;
    return std::vector(tracking.written_pages, tracking.written_pages + count);
}

TrackedReads Tracker::take_reads(const WatchedBytes &watched)
{
    cl_tracking &tracking = session_.tracking();
    TrackedReads result{.written_pages = take_written_pages(),
                        .holes_read = std::exchange(tracking.holes_read, 0),
                        .block_counts_read = std::exchange(tracking.block_counts_read, 0),
                        .opens = std::exchange(tracking.opens, 0),
                        .complete = std::exchange(tracking.unfollowed, 0) == 0,
                        .began_by_reading_everything = began_by_reading(watched),
                        .path = tracking.open_code_paths == 0 ? tracking.code_path : UNKNOWN_PATH,
                        .is_address = address_test(tracking)};
    for (uint32_t i = 0; i < std::min<uint32_t>(tracking.touch_count, CL_TOUCHES_MAX); i++) {
        const uint64_t touch = std::exchange(tracking.touches[i], 0);
        if (touch == 0) // its process was killed before the access
            continue;
        const Read read{touch >> CL_TOUCH_WORD_SHIFT, static_cast<uint8_t>(touch)};
        cl_slot &slot = tracking.slots[table_entry(read.offset()) - 1];
        slot.read[read.word % CL_WORDS_PER_PAGE] = slot.written[read.word % CL_WORDS_PER_PAGE] = 0;
        if (!(touch & CL_TOUCH_WRITE))
            result.reads.push_back(read);
    }
    if (tracking.touch_count > CL_TOUCHES_MAX) {
        for (cl_slot &slot : std::span(tracking.slots, slots_used_)) {
            std::ranges::fill(slot.read, 0);
            std::ranges::fill(slot.written, 0);
        }
    }
    std::ranges::fill(tracking.used_regions, 0);
    tracking.touch_count = tracking.first_call_touches = 0;
    return result;
}

} // namespace crashline
