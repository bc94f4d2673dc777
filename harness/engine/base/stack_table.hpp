// The call stacks of recorded events.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace crashline
{

struct RawFrame {
    uint64_t address; // within the object
    std::string object, function;
};

// Numbers distinct stacks from 1, whichever process or worker reports them.
class StackTable
{
public:
    uint32_t number_of(std::string_view encoded);
    [[nodiscard]] uint32_t size() const;
    [[nodiscard]] std::vector<RawFrame> stack(uint32_t number) const;

private:
    mutable std::mutex mutex_;
    std::map<std::string, uint32_t, std::less<>> numbers_;
    std::vector<std::string_view> encoded_; // the keys of `numbers_`, in order
};

} // namespace crashline
