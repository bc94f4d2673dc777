// The eager strategy: one oracle run for each distinct image.
#include "selection.hpp"
#include "strategy.hpp"

namespace crashline
{

namespace
{

constexpr size_t CHOICES_AT_ONCE = 1 << 18;
constexpr uint64_t TELLING_STATES_MAX = 34;

// States of several crash points, gathered so that all cores have work.
class StateBatch
{
public:
    StateBatch(PointResults results, Oracle &oracle, OutcomeSink &sink)
        : results_(results), oracle_(oracle), sink_(sink), answered_(results.size())
    {
    }

    // `owner` is the point's position in the results. Returns false once the oracle has stopped.
    bool add(size_t owner, Crash &&crash)
    {
        choices_ += crash.choices.size();
        crashes_.push_back(std::move(crash));
        owners_.push_back(owner);
        if (crashes_.size() >= STATES_AT_ONCE || choices_ >= CHOICES_AT_ONCE)
            ask();
        return oracle_.stop() == Stop::NOT_STOPPED;
    }

    void ask()
    {
        const std::vector<OutcomeId> outcomes = oracle_.answer(crashes_);
        for (size_t i = 0; i < crashes_.size(); i++) {
            if (outcomes[i] == NO_OUTCOME)
                continue;
            answered_[owners_[i]]++;
            sink_.add_state(*results_[owners_[i]], crashes_[i], outcomes[i]);
        }
        crashes_.clear();
        owners_.clear();
        choices_ = 0;
    }

    [[nodiscard]] uint64_t answered(size_t owner) const { return answered_[owner]; }

private:
    PointResults results_;
    Oracle &oracle_;
    OutcomeSink &sink_;
    std::vector<Crash> crashes_;
    std::vector<size_t> owners_;
    std::vector<uint64_t> answered_;
    size_t choices_ = 0;
};

class Eager final : public Strategy
{
public:
    using Limit = std::function<uint64_t(const CrashPoint &)>;

    Eager(Limit limit, uint64_t seed, Select *select)
        : limit_(std::move(limit)), seed_(seed), select_(select)
    {
    }

    void search(PointResults results, Oracle &oracle, OutcomeSink &sink) const override
    {
        StateBatch batch(results, oracle, sink);
        for (size_t i = 0; i < results.size() && oracle.stop() == Stop::NOT_STOPPED; i++)
            select_(results[i]->point, limit_(results[i]->point), seed_,
                    [&](Crash &&crash) { return batch.add(i, std::move(crash)); });
        batch.ask();

        for (size_t i = 0; i < results.size(); i++) {
            PointResult &result = *results[i];
            if (result.covered < batch.answered(i))
                result.covered = batch.answered(i);
            if (result.point.complete() && result.point.state_count() == batch.answered(i))
                result.exhaustive = true;
        }
    }

private:
    Limit limit_;
    uint64_t seed_;
    Select *select_;
};

} // namespace

std::unique_ptr<Strategy> eager_strategy(uint64_t max_states, uint64_t seed, Select *select)
{
    return std::make_unique<Eager>([=](const CrashPoint &) { return max_states; }, seed, select);
}

std::unique_ptr<Strategy> telling_strategy(uint64_t max_states, uint64_t seed, Select *select)
{
    const uint64_t most = std::clamp(max_states, EXTREME_STATES, TELLING_STATES_MAX);
    const auto limit = [=](const CrashPoint &point) {
        return std::min(most, EXTREME_STATES + 2 * newest_store_by_stack(point).size());
    };
    return std::make_unique<Eager>(limit, seed, select);
}

} // namespace crashline
