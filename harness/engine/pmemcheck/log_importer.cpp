#include "log_importer.hpp"

#include <algorithm>
#include <fcntl.h>

namespace crashline
{

namespace
{

constexpr size_t RECORD_MAX_BYTES = 1 << 20;
constexpr size_t LOG_STACKS_MAX_BYTES = 128 << 20;
constexpr size_t REGISTRATIONS_MAX = 1 << 16;
constexpr size_t LOG_MARKERS_MAX = 1 << 22;
constexpr uint64_t SHORT_FLUSH_BYTES = 64 * LINE_BYTES;

// The value of each hexadecimal digit, and 16 for other letters. from_chars is much slower.
constexpr auto DIGIT_VALUES = [] {
    std::array<uint8_t, 256> values{};
    values.fill(16);
    for (uint8_t digit = 0; digit < 16; digit++)
        values["0123456789abcdef"[digit]] = values["0123456789ABCDEF"[digit]] = digit;
    return values;
}();

// Takes `;0x...` off the front.
std::optional<uint64_t> try_field(std::string_view &rest)
{
    constexpr size_t FIRST = 3;
    if (rest.size() <= FIRST || rest[0] != ';' || rest[1] != '0' || rest[2] != 'x')
        return std::nullopt;
    uint64_t value = 0;
    size_t end = FIRST;
    for (; end < rest.size() && DIGIT_VALUES[static_cast<uint8_t>(rest[end])] < 16; end++)
        value = value << 4 | DIGIT_VALUES[static_cast<uint8_t>(rest[end])];
    if (end == FIRST || end > FIRST + 16)
        return std::nullopt;
    rest.remove_prefix(end);
    return value;
}

uint64_t take_field(std::string_view &rest)
{
    if (const auto value = try_field(rest))
        return *value;
    throw Malformed("a record lacks a hexadecimal number");
}

bool begins_like_a_record(std::string_view text)
{
    const std::array<std::string_view, 7> names = {"STORE", "FLUSH",         "FENCE",    "START",
                                                   "STOP",  "REGISTER_FILE", "DEEP_SYNC"};
    return std::ranges::any_of(names, [&](std::string_view name) {
        // FENCE_POST may be a marker; FENCENCE or FENCE0x8 is two records run together.
        return name.starts_with(text) ||
               (text.starts_with(name) && text[name.size()] != '_' && text[name.size()] != ' ');
    });
}

} // namespace

LogImporter::LogImporter(ImportSettings settings, const Heartbeat &heartbeat)
    : settings_(std::move(settings))
{
    if (settings_.image_paths.empty())
        return;
    if (settings_.image_paths.size() > CL_POOLS_MAX)
        throw Error("there are more than 64 pools, which is the limit. Use fewer files.");
    std::vector<PoolInfo> infos;
    for (const std::string &path : settings_.image_paths) {
        const uint64_t bytes = File(path, O_RDONLY, "the initial image " + path).size();
        if (bytes > POOL_MAX_BYTES)
            throw Error("the pool is larger than 1 TiB, which is the limit. Use a smaller one.");
        pools_.push_back({bytes, Mapping(nullptr, bytes / LINE_BYTES / 8 + PAGE_BYTES)});
        infos.push_back({true, bytes});
    }
    builder_.emplace(TraceBuilderSettings{.pool_paths = settings_.image_paths,
                                          .pools = infos,
                                          .trace_path = settings_.trace_path,
                                          .trace_label = settings_.trace_label},
                     heartbeat);
}

void LogImporter::feed(std::string_view text, uint64_t position)
{
    try {
        for (size_t at = 0, end = 0; (end = text.find('|', at)) != text.npos; at = end + 1) {
            const std::string_view piece = text.substr(at, end - at);
            if (unfinished_.empty()) {
                position_ = position + at;
                if (!record(piece))
                    unfinished_ = piece;
            } else if (piece == "FENCE" || piece.starts_with("STORE;") ||
                       piece.starts_with("FLUSH;") || piece.starts_with("REGISTER_FILE;") ||
                       unfinished_.size() > RECORD_MAX_BYTES) {
                check_whole();
            } else if (record(unfinished_.append("|").append(piece))) {
                unfinished_.clear();
            }
        }
    } catch (const Malformed &error) {
        throw Error(settings_.log_label + " is damaged at byte " + std::to_string(position_) +
                    ": " + error.what() +
                    ". Log again with --log-file, and with no two processes storing at once.");
    }
}

void LogImporter::check_whole() const
{
    if (!unfinished_.empty())
        throw Error(settings_.log_label + " is damaged at byte " + std::to_string(position_) +
                    ": a record breaks off. Log again with --log-file.");
}

bool LogImporter::record(std::string_view text)
{
    if (text.starts_with("STORE;"))
        return store(text.substr(5));
    if (text.starts_with("REGISTER_FILE;"))
        return register_file(text.substr(14));
    if (text.starts_with("FLUSH;")) {
        flush(text.substr(5));
    } else if (text == "FENCE") {
        logs_instructions_ = logs_instructions_ || registrations_.empty();
        // Most are from cpuid or are said twice, and complete nothing.
        if (std::exchange(has_flushed_, false)) {
            had_barrier_ = true;
            found_.fences++;
            emit({.kind = CL_FENCE, .flags = CL_SFENCE});
        }
    } else if (text.starts_with("DEEP_SYNC;")) {
        text.remove_prefix(9);
        take_field(text);
        take_field(text);
        if (!text.empty())
            throw Malformed("a record goes on past its end");
    } else {
        marker(text);
    }
    return true;
}

void LogImporter::note_first_store(Registration &registration)
{
    registration.has_stores = true;
    std::vector<std::string> &files = found_.files;
    if (std::ranges::find(files, registration.path) == files.end()) {
        files.push_back(registration.path);
        found_.mappings.push_back(registration.mapping);
    }
    if (builder_ && settings_.files.empty() && files.size() > 1)
        throw Error(settings_.log_label + " has stores to " + files[0] + " and to " + files[1] +
                    ". Give a --pool and a --file for each.");
}

bool LogImporter::store(std::string_view fields)
{
    const uint64_t address = take_field(fields);
    const uint64_t value = take_field(fields);
    const uint64_t bytes = take_field(fields);
    if (bytes == 0 || bytes > WORD_BYTES || address > UINT64_MAX - bytes)
        throw Malformed("a store has an impossible size");
    if (!fields.empty() && !fields.starts_with(";0x"))
        throw Malformed("a record goes on past its end");
    if (!fields.empty() && !fields.ends_with(')') && !fields.ends_with("???"))
        return false;

    const Ranges::Range *range = mapped_.within(address, address + 1);
    found_.stray_stores += !range;
    if (!range)
        return true;
    Registration &registration = registrations_[range->stack];
    if (!registration.has_stores)
        note_first_store(registration);
    if (!registration.pool)
        return true;
    const uint64_t offset = address - registration.base;
    found_.stores++;
    if (!builder_)
        return true;
    const Pool &pool = pools_[*registration.pool];
    if (offset >= pool.bytes || bytes > pool.bytes - offset)
        throw Error(settings_.log_label + " stores to offset " + hex(offset) + " at byte " +
                    std::to_string(position_) + ", but the initial image has only " +
                    std::to_string(pool.bytes) +
                    " bytes. Give the pool as it was before the run, at its full size.");
    found_.may_lack_offset = found_.may_lack_offset || registration.is_doubtful;
    for (const uint64_t line : {offset / LINE_BYTES, (offset + bytes - 1) / LINE_BYTES})
        pool.dirty.data()[line / 8] |= 1U << line % 8;
    emit({.kind = CL_STORE,
          .stack = fields.empty() ? 0 : stack_number(fields),
          .offset = pool_start(*registration.pool) + offset,
          .payload = {reinterpret_cast<const uint8_t *>(&value), bytes}});
    return true;
}

uint32_t LogImporter::stack_number(std::string_view frames)
{
    if (const auto known = stack_numbers_.find(frames); known != stack_numbers_.end())
        return known->second;
    // A store that was run together with a frame would otherwise vanish into it.
    if (frames.find("STORE;0x") != frames.npos || frames.find("FLUSH;0x") != frames.npos)
        throw Malformed("two records are run together");
    stack_bytes_ += frames.size() + 64;
    if (stack_bytes_ > LOG_STACKS_MAX_BYTES)
        throw Error(settings_.log_label + " has more than 128 MiB of distinct stacks, which is the "
                                          "limit. Log with a lower stack depth.");
    found_.stacks.emplace_back(frames);
    return stack_numbers_[found_.stacks.back()] = found_.stacks.size();
}

bool LogImporter::register_file(std::string_view fields)
{
    size_t split = fields.size();
    for (int i = 0; i < 3 && split != fields.npos; i++)
        split = split == 0 ? fields.npos : fields.rfind(';', split - 1);
    if (split == fields.npos)
        return false;
    std::string_view rest = fields.substr(split);
    const auto address = try_field(rest);
    const auto bytes = try_field(rest);
    const auto offset = try_field(rest);
    if (!address || !bytes || !offset || !rest.empty())
        return false;
    const std::string path(fields.substr(0, split));
    if (*bytes > UINT64_MAX - *address || *offset > POOL_MAX_BYTES || path.empty() ||
        path.find('\0') != path.npos)
        throw Malformed("a file has an impossible name or range");

    const std::vector<std::string> &files = settings_.files;
    const size_t number = std::ranges::find(files, path) - files.begin();
    const auto pool = files.empty() || number < files.size() ? std::optional(number) : std::nullopt;
    const bool is_doubtful =
        *offset == 0 && number < pools_.size() && *bytes + PAGE_BYTES <= pools_[number].bytes;
    const auto [entry, is_new] = registration_numbers_.try_emplace(
        {path, *address - *offset, is_doubtful}, registrations_.size());
    if (is_new && registrations_.size() == REGISTRATIONS_MAX)
        throw Error(settings_.log_label + " maps files at more than 65,536 places, which is the "
                                          "limit. Log a smaller workload.");
    if (is_new)
        registrations_.push_back({path, *address - *offset, is_doubtful, pool});
    registrations_[entry->second].mapping = {*address, *bytes};
    mapped_.add({*address, *address + *bytes, entry->second});
    return true;
}

void LogImporter::flush(std::string_view fields)
{
    const uint64_t address = take_field(fields);
    const uint64_t bytes = take_field(fields);
    if (!fields.empty())
        throw Malformed("a record goes on past its end");
    if (bytes > UINT64_MAX - address)
        throw Malformed("a flush has an impossible size");
    // An instruction is logged with its operand as it was, and the size of the one line it flushes.
    // A claim of as many bytes looks the same, but reaches the next line: assume the lesser.
    const bool is_instruction = logs_instructions_ && bytes == LINE_BYTES;
    const uint64_t end = address + (is_instruction ? 1 : bytes);
    found_.ambiguous_flushes +=
        is_instruction && address % LINE_BYTES != 0 && is_dirty(address + LINE_BYTES - 1);
    uint64_t at = address;
    while (const Ranges::Range *range = builder_ ? mapped_.within(at, end) : nullptr) {
        const Registration &registration = registrations_[range->stack];
        const bool is_another = settings_.files.empty() && !found_.files.empty() &&
                                found_.files[0] != registration.path;
        const uint64_t start = std::max(at, range->start) - registration.base;
        at = std::min(end, range->end);
        if (const auto pool = registration.pool; pool && !is_another)
            flush_lines(*pool, start, std::min(at - registration.base, pools_[*pool].bytes));
    }
}

bool LogImporter::is_dirty(uint64_t address) const
{
    const Ranges::Range *range = builder_ ? mapped_.within(address, address + 1) : nullptr;
    if (!range)
        return false;
    const Registration &registration = registrations_[range->stack];
    const uint64_t offset = address - registration.base;
    const uint64_t line = offset / LINE_BYTES;
    return registration.pool && offset < pools_[*registration.pool].bytes &&
           (pools_[*registration.pool].dirty.data()[line / 8] >> line % 8 & 1) != 0;
}

// A long range comes from msync. Its clean lines are left out, as there may be millions.
void LogImporter::flush_lines(size_t pool, uint64_t start, uint64_t end)
{
    const bool is_long = start < end && end - start > SHORT_FLUSH_BYTES;
    for (uint64_t line = start / LINE_BYTES; start < end && line * LINE_BYTES < end; line++) {
        uint8_t &bits = pools_[pool].dirty.data()[line / 8];
        if (is_long && !(bits >> line % 8 & 1)) {
            line |= bits == 0 ? 7 : 0;
            continue;
        }
        bits &= ~(1U << line % 8);
        has_flushed_ = true;
        found_.flushes++;
        emit({.kind = CL_FLUSH, .flags = CL_CLWB, .offset = pool_start(pool) + line * LINE_BYTES});
    }
}

// Any text may be one, so what a damaged record would look like must be refused.
void LogImporter::marker(std::string_view text)
{
    const bool is_boundary = text.ends_with(".BEGIN") || text.ends_with(".END");
    const bool has_controls = std::ranges::any_of(
        text, [](char letter) { return static_cast<uint8_t>(letter) < ' ' && letter != '\t'; });
    if (has_controls || text.find(";0x") != text.npos || text.size() > CL_PAYLOAD_MAX_BYTES ||
        (!is_boundary && (begins_like_a_record(text) || text.ends_with("FENCE"))))
        throw Malformed("this is neither a record nor a marker");
    if (!settings_.markers_are_operations) {
        emit({.kind = CL_MARKER, .flags = CL_MARK_TEXT, .payload = bytes_of(text)});
    } else if (is_boundary) {
        if (found_.markers.size() == LOG_MARKERS_MAX)
            throw Error(settings_.log_label + " has more than 4,194,304 markers, which is the "
                                              "limit. Log without PMREORDER_EMIT_LOG.");
        found_.markers.push_back({std::string(text), std::exchange(had_barrier_, false)});
        emit({.kind = CL_MARKER, .flags = CL_MARK_BEGIN, .payload = bytes_of(text)});
        emit({.kind = CL_MARKER, .flags = CL_MARK_END});
    }
}

void LogImporter::emit(Event &&event)
{
    event.thread = 1;
    if (builder_)
        builder_->add(event, {});
}

} // namespace crashline
