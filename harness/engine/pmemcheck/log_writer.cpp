#include "log_writer.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <fcntl.h>

namespace crashline
{

namespace
{

constexpr size_t LOG_BLOCK_BYTES = 1 << 20;

} // namespace

StoreLogWriter::StoreLogWriter(const std::string &scratch_path, bool with_stacks,
                               bool ignores_instructions, bool clflush_needs_fence,
                               bool aligns_claims)
    : file_(scratch_path, O_RDWR | O_CREAT | O_TRUNC, "a scratch copy of the store log"),
      with_stacks_(with_stacks), ignores_instructions_(ignores_instructions),
      clflush_needs_fence_(clflush_needs_fence), aligns_claims_(aligns_claims)
{
}

void StoreLogWriter::take(const Event &event, ThreadInfo)
{
    const uint64_t address = event.offset + base_;
    const bool is_claim = event.kind == CL_ANNOTATION;
    if (event.kind == CL_BASE) {
        base_ = event.offset;
    } else if (event.kind == CL_STORE) {
        put_store(event);
    } else if (event.kind == CL_FLUSH && !ignores_instructions_) {
        put_flush(address, LINE_BYTES);
        if (event.flags == CL_CLFLUSH && !clflush_needs_fence_)
            block_ += "|FENCE";
    } else if (event.kind == CL_SYNC && event.flags == CL_MSYNC) {
        put_flush(address, event.payload_word(0));
        block_ += "|FENCE";
    } else if (is_claim && event.flags == CL_CLAIMED_FLUSH) {
        put_claimed_flush(address, event.payload_word(0));
    } else if ((event.kind == CL_FENCE && !ignores_instructions_) ||
               (is_claim && event.flags == CL_CLAIMED_FENCE)) {
        block_ += "|FENCE";
    } else if (event.kind == CL_LOG_RECORD ||
               (event.kind == CL_MARKER && event.flags == CL_MARK_TEXT)) {
        block_.append("|").append(text_of(event.payload));
    }
    if (block_.size() >= LOG_BLOCK_BYTES)
        spill();
}

void StoreLogWriter::put_number(uint64_t value)
{
    std::array<char, 16> digits{};
    block_.append(";0x").append(digits.begin(),
                                std::to_chars(digits.begin(), digits.end(), value, 16).ptr);
}

void StoreLogWriter::put_store(const Event &event)
{
    const uint64_t address = event.offset + base_;
    for (size_t done = 0, bytes = 0; done < event.payload.size(); done += bytes) {
        // pmreorder never tears a record, so none may cross a cache line.
        bytes = std::bit_floor(std::min(
            {event.payload.size() - done, WORD_BYTES, LINE_BYTES - (address + done) % LINE_BYTES}));
        uint64_t value = 0;
        std::memcpy(&value, &event.payload[done], bytes);
        block_ += "|STORE";
        put_number(address + done);
        put_number(value);
        put_number(bytes);
        if (with_stacks_)
            block_.append(1, '\0').append(reinterpret_cast<const char *>(&event.stack), 4);
    }
    if ((event.flags & CL_STORE_NON_TEMPORAL) && !ignores_instructions_)
        put_flush(address, event.payload.size());
}

void StoreLogWriter::put_claimed_flush(uint64_t address, uint64_t bytes)
{
    if (aligns_claims_)
        put_flush(line_of(address), line_of(address + bytes + LINE_BYTES - 1) - line_of(address));
    else
        put_flush(address, bytes);
}

void StoreLogWriter::put_flush(uint64_t address, uint64_t bytes)
{
    // With a line's size it would be read as an instruction, which covers one line.
    const uint64_t head = bytes == LINE_BYTES ? -address % LINE_BYTES : 0;
    for (const auto &[start, length] : {std::pair(address, head), {address + head, bytes - head}}) {
        if (length == 0)
            continue;
        block_ += "|FLUSH";
        put_number(start);
        put_number(length);
    }
}

void StoreLogWriter::spill()
{
    file_.write_at(spilled_bytes_, bytes_of(block_));
    spilled_bytes_ += block_.size();
    block_sizes_.push_back(block_.size());
    block_.clear();
}

void StoreLogWriter::replay(const std::vector<std::string> &frames,
                            const std::function<void(std::string_view)> &write)
{
    spill();
    uint64_t position = 0;
    for (const size_t size : block_sizes_) {
        std::vector<uint8_t> block(size);
        position += file_.read_at(position, block);
        std::string_view rest = text_of(block);
        std::string text;
        for (size_t at = 0; (at = rest.find('\0')) != rest.npos; rest.remove_prefix(at + 5)) {
            const auto stack = Decoder(bytes_of(rest.substr(at + 1))).fixed<uint32_t>();
            text.append(rest.substr(0, at)).append(stack == 0 ? "" : frames.at(stack - 1));
        }
        write(text.append(rest));
    }
}

} // namespace crashline
