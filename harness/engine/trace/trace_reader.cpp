#include <algorithm>
#include <fcntl.h>
#include <zstd.h>

#include "trace.hpp"

namespace crashline
{

namespace
{

constexpr size_t INFO_MAX_BYTES = 256 << 20;

} // namespace

void Trace::damaged(uint64_t position, const std::string &what) const
{
    throw Error(file_.label() + " is corrupt at byte " + std::to_string(position) + ": " + what +
                ". Copy or record it again.");
}

void Trace::newer(const std::string &what) const
{
    throw Error(file_.label() + " comes from a newer crashline: it has " + what +
                ". Upgrade crashline.");
}

uint64_t Trace::read_header()
{
    std::array<uint8_t, TRACE_MAGIC.size() + sizeof TRACE_VERSION> header{};
    const size_t got = file_.read_at(0, header);
    Decoder decoder(header);
    if (got < header.size() || text_of(decoder.raw(TRACE_MAGIC.size())) != TRACE_MAGIC)
        throw Error(file_.label() +
                    " is not a crashline trace. Make one with `crashline record -o TRACE`.");
    const uint32_t version = version_ = decoder.fixed<uint32_t>();
    if (version > TRACE_VERSION)
        newer("format version " + std::to_string(version) + ", and this one reads up to " +
              std::to_string(TRACE_VERSION));
    if (version == 0)
        damaged(TRACE_MAGIC.size(), "there is no format version 0");
    return header.size();
}

Trace::Trace(const std::string &path, const Heartbeat &heartbeat) : file_(path, O_RDONLY, path)
{
    uint64_t position = read_header();
    std::vector<uint8_t> stored;
    for (bool done = false; !done; position += CHUNK_HEADER_BYTES + stored.size()) {
        heartbeat();
        std::array<uint8_t, CHUNK_HEADER_BYTES> header{};
        const bool whole = file_.read_at(position, header) == header.size();
        Decoder decoder(header);
        const std::string_view tag = text_of(decoder.raw(4));
        const Chunk chunk{position, decoder.fixed<uint32_t>(), decoder.fixed<uint32_t>()};
        if (chunk.stored_bytes > CHUNK_MAX_BYTES || chunk.raw_bytes > CHUNK_MAX_BYTES)
            damaged(position, "a chunk is too large");
        stored.resize(chunk.stored_bytes);
        if (!whole || file_.read_at(position + header.size(), stored) < stored.size())
            throw Error(file_.label() + " is cut off after " + std::to_string(file_.size()) +
                        " bytes. Copy or record it again.");
        checksum_ = chunk_checksum(Bytes(header).first(12), stored, checksum_);
        if (checksum_ != decoder.fixed<uint64_t>())
            damaged(position, "a checksum does not match");
        try {
            take_chunk(tag, chunk);
        } catch (const Malformed &error) {
            damaged(position, error.what());
        }
        done = tag == "DONE";
    }
    if (position != file_.size())
        damaged(position, "there is more after its end");
    if (pools_.empty())
        damaged(position, "it names no pool");
    given_pools_ = pools_;
    try {
        if (!encoded_table_.empty())
            lay_out_files();
    } catch (const Malformed &error) {
        damaged(position, error.what());
    }
}

void Trace::lay_out_files()
{
    const std::vector<uint8_t> encoded = std::move(encoded_table_);
    Decoder decoder(encoded);
    tree_ = std::make_unique<FileTree>(FileTable::decode(decoder, pools_.size()));
    pools_.clear();
    for (const uint64_t bytes : tree_->image_bytes())
        pools_.push_back({true, bytes});
}

Extent Trace::range_of(uint64_t number) const
{
    if (!tree_ || number == tree_->pools) {
        require(number < pools_.size(), "it names a pool that is not there");
        return {pool_start(number), pool_start(number + 1)};
    }
    require(number < tree_->files.size(), "it names a file that is not there");
    const FileTree::PlacedFile &file = tree_->placed(number);
    return {file.start, file.start + file.room};
}

void Trace::take_chunk(std::string_view tag, const Chunk &chunk)
{
    if (tag == "DATA" || tag == "EVNT") {
        (tag == "DATA" ? data_ : events_).push_back(chunk);
        content_bytes_ += chunk.raw_bytes;
        return;
    }
    if (tag[0] >= 'a' && tag[0] <= 'z')
        return;
    std::vector<uint8_t> raw;
    unpack(chunk, raw);
    Decoder decoder(raw);
    if (tag == "POOL") {
        require(pools_.size() < CL_POOLS_MAX, "there are too many pools");
        const PoolInfo pool{decoder.byte() != 0, decoder.number(POOL_MAX_BYTES)};
        require(pool.existed || pool.bytes == 0, "a pool that does not exist has a size");
        pools_.push_back(pool);
    } else if (tag == "INFO") {
        require(info_.size() < INFO_MAX_BYTES, "its symbols are too large");
        info_ += text_of(raw);
    } else if (tag == "TREE" && follows_files()) {
        require(encoded_table_.size() < INFO_MAX_BYTES, "its table of files is too large");
        encoded_table_.insert(encoded_table_.end(), raw.begin(), raw.end());
    } else if (tag == "DONE") {
        event_count_ = decoder.number();
    } else {
        newer("a kind of chunk that this one does not know");
    }
}

void Trace::unpack(const Chunk &chunk, std::vector<uint8_t> &out) const
{
    std::vector<uint8_t> stored(chunk.stored_bytes);
    out.resize(chunk.raw_bytes);
    const size_t got = file_.read_at(chunk.position + CHUNK_HEADER_BYTES, stored);
    if (ZSTD_decompress(out.data(), out.size(), stored.data(), got) != out.size())
        damaged(chunk.position, "a chunk does not decompress");
}

std::string Trace::signature() const
{
    if (data_.empty())
        return {};
    std::vector<uint8_t> raw;
    unpack(data_[0], raw);
    try {
        Decoder decoder(raw);
        if (decoder.done() || decoder.number() != 0 || decoder.number() != 0)
            return {};
        return std::string(text_of(decoder.sized()).substr(0, WORD_BYTES));
    } catch (const Malformed &error) {
        damaged(data_[0].position, error.what());
    }
}

void Trace::load_initial(Image &image, const Heartbeat &heartbeat) const
{
    PoolSet existing = 0;
    for (size_t pool = 0; pool < pools_.size(); pool++) {
        image.pools()[pool].resize(0);
        image.pools()[pool].resize(pools_[pool].bytes);
        existing |= pools_[pool].existed ? pool_bit(pool) : 0;
    }
    image.set_existing(existing);
    std::vector<uint8_t> raw;
    for (const Chunk &chunk : data_) {
        heartbeat();
        unpack(chunk, raw);
        try {
            for (Decoder decoder(raw); !decoder.done();) {
                const uint64_t start = range_of(decoder.number()).start;
                PoolImage &pool = image.pools()[pool_of(start)];
                const uint64_t offset =
                    within_pool(start) + decoder.number(pool.size() - within_pool(start));
                const Bytes bytes = decoder.sized();
                require(bytes.size() <= pool.size() - offset, "data lies outside the pool");
                pool.write(offset, bytes);
            }
        } catch (const Malformed &error) {
            damaged(chunk.position, error.what());
        }
    }
}

EventReader::EventReader(const Trace &trace)
    : trace_(trace), range_(trace.range_of(0)), pools_(trace.pools())
{
}

const Event *EventReader::next()
{
    for (;;) {
        if (!decoder_.done()) {
            try {
                if (decode())
                    return &event_;
            } catch (const Malformed &error) {
                trace_.damaged(trace_.events_[chunks_read_ - 1].position, error.what());
            }
        } else if (chunks_read_ < trace_.events_.size()) {
            trace_.unpack(trace_.events_[chunks_read_++], buffer_);
            decoder_ = Decoder(buffer_);
            offset_ = 0;
        } else if (count_ != trace_.event_count()) {
            trace_.damaged(trace_.file_.size(), "its count of events is wrong");
        } else {
            return nullptr;
        }
    }
}

// Returns false for a record that only says whose the following events are.
bool EventReader::decode()
{
    event_.kind = decoder_.byte();
    event_.flags = decoder_.byte();
    event_.stack = decoder_.number(UINT32_MAX);
    event_.offset = offset_ = decoder_.difference(offset_);
    event_.payload = decoder_.sized();
    if (event_.kind == CL_THREAD) {
        switch_thread();
        return false;
    }
    if (event_.kind == KIND_POOL) {
        range_ = trace_.range_of(Decoder(event_.payload).fixed<uint32_t>());
        return false;
    }
    require(event_.thread != 0, "an event belongs to no thread");
    check_event();
    event_.offset =
        range_.start + std::min(offset_, std::max<uint64_t>(range_.end - range_.start, 1) - 1);
    event_.index = count_++;
    return true;
}

void EventReader::switch_thread()
{
    Decoder ids(event_.payload);
    event_.thread = ids.fixed<uint32_t>();
    const ThreadInfo info{ids.fixed<uint32_t>(), ids.fixed<uint32_t>()};
    require(event_.thread != 0 && event_.thread <= threads_.size() + 1,
            "threads are not numbered in order");
    if (event_.thread > threads_.size())
        threads_.push_back(info);
}

void EventReader::check_change()
{
    const FileTree *tree = trace_.tree();
    changes_ += event_.role() == CL_STORE_COUNT;
    require(tree && event_.payload.size() == WORD_BYTES && changes_ < tree->changes.size() &&
                ChangeWord::of(event_.payload_word(0)).change < tree->changes.size(),
            "an event stands for a change that is not there");
}

void EventReader::check_event()
{
    // The largest flags value of each kind, or -1 where there is no such kind.
    static constexpr std::array<int, 11> FLAGS_MAX = {-1, 15, 2, 2, 2, 2, -1, 2, 1, 0, 0};
    if (event_.kind == CL_ANNOTATION && event_.flags <= CL_TX_IGNORE)
        require(event_.payload.size() >= 16 && event_.payload_word(0) <= UINT64_MAX - event_.offset,
                "an annotation has no valid range");
    if (event_.kind == CL_LOAD)
        require(event_.payload.size() >= 8 && event_.payload_word(0) <= LINE_BYTES,
                "a load has no valid length");
    if (event_.kind >= FIRST_OPTIONAL_KIND)
        return;
    int flags = event_.flags;
    if (event_.kind == CL_STORE && trace_.follows_files() && event_.role() <= CL_STORE_CLEARED)
        flags -= event_.role();
    if (event_.kind == CL_SYNC && trace_.follows_files() && flags == CL_SYNC_ALL)
        flags = 0;
    if (event_.kind >= FLAGS_MAX.size() || flags > FLAGS_MAX[event_.kind])
        trace_.newer("a kind of event that this one does not know");

    PoolInfo &pool = pools_[pool_of(range_.start)];
    const uint64_t bytes = event_.payload.size();
    if (event_.kind == CL_STORE) {
        const uint64_t room = std::min(range_.end - range_.start, pool.bytes);
        require(bytes > 0 && event_.offset < room && bytes <= room - event_.offset,
                "a store lies outside the pool");
        if (event_.role() != 0 && event_.role() < CL_STORE_APPENDED)
            check_change();
    } else if (event_.kind == CL_SYNC) {
        require(bytes >= 8 && event_.payload_word(0) <= UINT64_MAX - event_.offset,
                "a sync has no valid length");
    } else if (event_.kind == CL_MAP || event_.kind == CL_UNMAP) {
        require(bytes >= 16, "a mapping has no address");
    } else if (event_.kind == CL_RESIZE) {
        require(!trace_.tree() &&
                    event_.offset <= (event_.flags == CL_REMOVED ? 0 : POOL_MAX_BYTES) &&
                    pool.existed == (event_.flags != CL_CREATED),
                "a change of size is impossible");
        pool = {event_.flags != CL_REMOVED, event_.offset};
    }
}

} // namespace crashline
