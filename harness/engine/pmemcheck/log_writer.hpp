// Writes a recording as pmemcheck's store log, for pmreorder.
#pragma once

#include "trace.hpp"

namespace crashline
{

// Stacks are known only after the run, so the records wait in a scratch file until then.
class StoreLogWriter final : public Listener
{
public:
    StoreLogWriter(const std::string &scratch_path, bool with_stacks, bool ignores_instructions,
                   bool clflush_needs_fence, bool aligns_claims);

    void take(const Event &event, ThreadInfo thread) override;
    // Hands over the records in blocks, with `frames[stack - 1]` after each store.
    void replay(const std::vector<std::string> &frames,
                const std::function<void(std::string_view)> &write);

private:
    void put_store(const Event &event);
    void put_claimed_flush(uint64_t address, uint64_t bytes);
    void put_flush(uint64_t address, uint64_t bytes);
    void put_number(uint64_t value);
    void spill();

    File file_;
    bool with_stacks_, ignores_instructions_, clflush_needs_fence_, aligns_claims_;
    std::string block_;
    std::vector<size_t> block_sizes_;
    uint64_t spilled_bytes_ = 0;
    uint64_t base_ = 0;
};

} // namespace crashline
