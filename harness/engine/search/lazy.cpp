// The lazy strategy: one oracle run for each class of states that agree in all that it reads.
#include <unordered_set>

#include "classes.hpp"
#include "strategy.hpp"

namespace crashline
{

namespace
{

constexpr size_t RUNS_PER_POINT_AT_ONCE = 64;
constexpr uint64_t SETS_PER_RUN = 16;

// The search of one crash point, and what is left of its budget.
struct PointSearch {
    PointResult &result;
    Classes classes;
    uint64_t runs_left;
    uint64_t failures_left;
};

// The runs that several crash points wait for, without repeats.
struct Questions {
    std::vector<Oracle::Question> list;
    std::unordered_set<Hash, HashHasher> asked;
};

// Settles the open sets whose answer is known, and adds questions for some of the others.
void advance(PointSearch &search, Questions &questions, Oracle &oracle, OutcomeSink &sink)
{
    Classes &classes = search.classes;
    std::vector<const Classes::Set *> waiting;
    while (!classes.open.empty() && waiting.size() < RUNS_PER_POINT_AT_ONCE &&
           search.failures_left > 0) {
        const Classes::Set *set = classes.open.front();
        classes.open.pop_front();
        Crash crash = classes.member(set);
        Reads reads(std::in_place);
        const Oracle::Knowledge known = oracle.look_up(crash, &*reads);
        if (known.outcome == NO_OUTCOME) {
            waiting.push_back(set);
            if (search.runs_left > 0 && questions.asked.insert(known.question).second) {
                search.runs_left--;
                questions.list.push_back({std::move(crash), known.track});
            }
            continue;
        }

        if (!known.by_reads)
            reads.reset();
        if (!sink.add_class(search.result, crash, known, reads))
            search.failures_left--;
        classes.settle(set, reads ? &*reads : nullptr);
    }
    classes.open.insert(classes.open.begin(), waiting.begin(), waiting.end());
}

// A point that may prove too large keeps a quarter of its runs for the eager strategy, which begins
// with the most telling states.
class Lazy final : public Strategy
{
public:
    Lazy(uint64_t max_states, uint64_t seed)
        : max_states_(max_states), reserve_(max_states / 4), eager_(eager_strategy(reserve_, seed))
    {
    }

    void search(PointResults results, Oracle &oracle, OutcomeSink &sink) const override
    {
        std::deque<PointSearch> searches;
        for (PointResult *result : results) {
            const bool is_large = result->point.state_count() > max_states_;
            searches.push_back({*result, Classes(result->point, SETS_PER_RUN * max_states_),
                                is_large ? max_states_ - reserve_ : UINT64_MAX,
                                is_large ? result->failures_wanted : UINT64_MAX});
        }
        for (;;) {
            Questions questions;
            for (PointSearch &search : searches)
                if (questions.list.size() < STATES_AT_ONCE)
                    advance(search, questions, oracle, sink);
            if (questions.list.empty() || oracle.stop() != Stop::NOT_STOPPED)
                break;
            oracle.ask(questions.list);
        }

        std::vector<PointResult *> unfinished;
        for (PointSearch &search : searches) {
            PointResult &result = search.result;
            if (result.covered < search.classes.covered())
                result.covered = search.classes.covered();
            if (search.classes.finish())
                result.exhaustive = true;
            if (!result.exhaustive && search.failures_left > 0 && reserve_ > 0)
                unfinished.push_back(&result);
        }
        eager_->search(unfinished, oracle, sink);
    }

private:
    uint64_t max_states_, reserve_;
    std::unique_ptr<Strategy> eager_;
};

} // namespace

std::unique_ptr<Strategy> lazy_strategy(uint64_t max_states, uint64_t seed)
{
    return std::make_unique<Lazy>(max_states, seed);
}

} // namespace crashline
