#include "stack_table.hpp"

#include "codec.hpp"

namespace crashline
{

uint32_t StackTable::number_of(std::string_view encoded)
{
    const std::scoped_lock lock(mutex_);
    const auto [entry, is_new] = numbers_.try_emplace(std::string(encoded), numbers_.size() + 1);
    if (is_new)
        encoded_.push_back(entry->first);
    return entry->second;
}

uint32_t StackTable::size() const
{
    const std::scoped_lock lock(mutex_);
    return encoded_.size();
}

std::vector<RawFrame> StackTable::stack(uint32_t number) const
{
    const std::scoped_lock lock(mutex_);
    Decoder decoder(bytes_of(encoded_.at(number - 1)));
    const auto text = [&] {
        std::string result;
        while (const uint8_t letter = decoder.byte())
            result += static_cast<char>(letter);
        return result;
    };
    std::vector<RawFrame> frames;
    while (!decoder.done())
        frames.push_back({decoder.fixed<uint64_t>(), text(), text()});
    return frames;
}

} // namespace crashline
